"""What all statements with a body share: opening its scope, and writing it."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jinja2 import nodes

from vllm_fasttok.chat.compile.output import Output
from vllm_fasttok.chat.compile.scopes import Scope

CHECK_DEADLINE = "if deadline and clock() > deadline: give_up()"


class Bodies(Output):
    @abstractmethod
    def body(self, body: Sequence[nodes.Node]) -> None: ...

    @abstractmethod
    def target(self, node: nodes.Node) -> str: ...

    def inner_scope(self, node: nodes.Node, **branch: str) -> Scope:
        scope = Scope(self.scope)
        scope.symbols.analyze_node(node, **branch)
        return scope

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        yield
        self.scope = outer

    def open_scope(self) -> None:
        for line in self.scope.declare(self.names):
            self.line(line)

    def scoped_body(self, scope: Scope, body: Sequence[nodes.Node]) -> None:
        with self.within(scope):
            self.open_scope()
            self.body(body)


def names_in(node: nodes.Node) -> Iterator[str]:
    return (name.name for name in (node, *node.find_all(nodes.Name)) if isinstance(name, nodes.Name))
