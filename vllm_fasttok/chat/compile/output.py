"""Lines of generated code, and the writing of a template's text.

Text is collected as pieces in a list, the buffer, and joined once. A sum or concatenation gives its terms as
pieces, so that a long message is copied only by that join.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from jinja2 import nodes

from vllm_fasttok.chat.compile.expressions import Code, as_str
from vllm_fasttok.chat.compile.filters import Filters
from vllm_fasttok.chat.compile.survey import Survey
from vllm_fasttok.chat.runtime import Runtime


class Output(Filters):
    def __init__(self, runtime: Runtime, survey: Survey) -> None:
        super().__init__(runtime, survey)
        self.lines: list[str] = []
        self.buffer = "text"
        self._indent = ""
        self._pieces: list[str | Code] = []  # constant text, and code, that the next line must follow

    def line(self, code: str) -> None:
        self.flush()
        self.lines.append(self._indent + code)

    def flush(self) -> None:
        pieces = [piece.text if isinstance(piece, Code) else repr(piece) for piece in self._pieces]
        self._pieces = []
        if len(pieces) > 2:
            self.line(f"{self.buffer} += ({', '.join(pieces)})")
        else:
            for piece in pieces:
                self.line(f"{self.buffer}.append({piece})")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(header)
        start = len(self.lines)
        self._indent += " "
        yield
        self.flush()
        if len(self.lines) == start:
            self.line("pass")
        self._indent = self._indent[:-1]

    @contextmanager
    def new_buffer(self) -> Iterator[str]:
        """Gives the code for the text that is written meanwhile."""
        outer, inner = self.buffer, self.names.new("buffer")
        self.line(f"{inner} = []")
        self.buffer = inner
        yield f"join({inner})"
        self.flush()
        self.buffer = outer

    def write(self, node: nodes.Node) -> None:
        match node:
            case nodes.Const():
                self.write_piece(str(node.value))
            case nodes.Concat():
                for part in node.nodes:
                    self.write(part)
            case nodes.CondExpr():
                with self.block(f"if {self.condition(node.test)}:"):
                    self.write(node.expr1)
                if node.expr2:
                    with self.block("else:"):
                        self.write(node.expr2)
            case nodes.Filter(name="safe" | "string", args=[], kwargs=[], dyn_args=None, dyn_kwargs=None) if (
                not self.survey.has_stateful_values  # a namespace can have an __html__ for `safe` to call
            ):
                assert node.node
                self.write(node.node)
            case nodes.Add():
                self._write_sum(terms_of(node))
            case _:
                self.write_piece(as_str(self.value(node)))

    def write_piece(self, piece: str | Code) -> None:
        if isinstance(piece, str) and self._pieces and isinstance(self._pieces[-1], str):
            self._pieces[-1] += piece
        elif piece:
            self._pieces.append(piece)

    def store_terms(self, terms: list[Code]) -> str:
        """Evaluates the terms into the tuple `terms`. Returns the condition that all are exact strings."""
        items: list[str] = []
        checks: list[str] = []
        for term in terms:
            if term.kind is str:
                items.append(term.text)
                continue
            name = term.text if term.text.isidentifier() else f"term{len(checks)}"
            items.append(name if name == term.text else f"({name} := {term})")
            checks.append(f"type({name}) is str")
        self.line(f"terms = ({', '.join(items)},)")
        return " and ".join(checks) or "True"

    def _write_sum(self, operands: list[nodes.Expr]) -> None:
        terms = [self.value(operand) for operand in operands]
        if all(term.kind is str for term in terms):
            for term in terms:
                self.write_piece(term)
            return
        are_strings = self.store_terms(terms)
        self.line(f"{self.buffer} += terms if {are_strings} else (str(add_up(terms)),)")


def terms_of(node: nodes.Expr) -> list[nodes.Expr]:
    """The operands of `a + b + c`."""
    terms = []
    while isinstance(node, nodes.Add):
        terms.append(node.right)
        node = node.left
    return [node, *reversed(terms)]
