"""Loops. Where it can, `loop` becomes an index and a list; otherwise it is Jinja's LoopContext."""

from jinja2 import nodes

from vllm_fasttok.chat.compile.bodies import CHECK_DEADLINE, Bodies, names_in
from vllm_fasttok.chat.compile.scopes import Scope, Variable
from vllm_fasttok.chat.compile.survey import LAZY_FILTERS, WHOLE_LOOP
from vllm_fasttok.chat.errors import Unsupported

# The code for each attribute of `loop`. The first need only an index, and the others all the items in a list.
_COUNTED = {"index0": "{index}", "index": "({index} + 1)", "first": "({index} == 0)"}
_LISTED = {
    "last": "({index} == {last})",
    "length": "({last} + 1)",
    "revindex": "({last} - {index} + 1)",
    "revindex0": "({last} - {index})",
    "previtem": "({items}[{index} - 1] if {index} else UNDEFINED)",
    "nextitem": "({items}[{index} + 1] if {index} < {last} else UNDEFINED)",
}
_LOOP_ATTRIBUTES = _COUNTED | _LISTED


class Loops(Bodies):
    def for_loop(self, node: nodes.For) -> None:
        if node.recursive:
            raise Unsupported("a recursive loop")
        used = self.survey.loop_attributes[id(node)]
        if WHOLE_LOOP in used and node.test and self.scope.parent:  # it might outlive the names in its test
            raise Unsupported("an inner filtered loop as a value")
        scope = Scope(self.scope)
        if used:
            scope.symbols.declare_parameter("loop")
        scope.symbols.analyze_node(node, for_branch="body")
        opening = scope.declare(self.names)
        with self.within(scope):
            target = self.target(node.target)
        can_list = self._can_list_items(node)
        items = self.value(self.fold(node.iter)).text
        if node.test:
            items = f"{self._loop_filter(node, node.test)}({items})"

        if not used:
            header = f"for {target} in {items}:"
        elif used <= _COUNTED.keys() or (used <= _LOOP_ATTRIBUTES.keys() and can_list):
            header = self._counting_header(scope["loop"], used, target, items)
        else:
            loop = scope["loop"]
            loop.attributes = {name: f"{loop.code}.{name}" for name in _LOOP_ATTRIBUTES}
            header = f"for {target}, {loop.code} in LoopContext({items}, undefined):"

        needs_else = self.names.new("needs_else")
        if node.else_:
            self.line(f"{needs_else} = True")
        with self.block(header), self.within(scope):
            for line in (CHECK_DEADLINE, *opening):
                self.line(line)
            self.body(node.body)
            if node.else_:  # as in Jinja, `break` and `continue` skip this
                self.line(f"{needs_else} = False")
        if node.else_:
            with self.block(f"if {needs_else}:"):
                self.scoped_body(self.inner_scope(node, for_branch="else"), node.else_)

    def _counting_header(self, loop: Variable, used: set[str], target: str, items: str) -> str:
        names = {name: self.names.new(name) for name in ("index", "items", "last")}
        loop.attributes = {name: _LOOP_ATTRIBUTES[name].format(**names) for name in used}
        if used & _LISTED.keys():
            self.line(f"{names['items']} = list({items})")
            self.line(f"{names['last']} = len({names['items']}) - 1")
            items = names["items"]
        return f"for {names['index']}, {target} in enumerate({items}):"

    def _can_list_items(self, node: nodes.For) -> bool:
        """Jinja takes each item when it is needed. Taking all at once is the same if that changes no state,
        and reads none that the body could change."""
        if self.survey.keeps_iterators:
            return False
        is_lazy = node.test or (isinstance(node.iter, nodes.Filter) and node.iter.name in LAZY_FILTERS)
        if is_lazy and self.survey.has_stateful_values:
            return False
        stateful_names = {"loop", *self.survey.macros, *self.survey.private_namespaces}
        return not node.test or stateful_names.isdisjoint(names_in(node.test))

    def _loop_filter(self, node: nodes.For, test: nodes.Node) -> str:
        function = self.names.new("passing")
        with self.block(f"def {function}(items):"), self.within(self.inner_scope(node, for_branch="test")):
            self.open_scope()
            target = self.target(node.target)
            with self.block(f"for {target} in items:"):
                self.line(CHECK_DEADLINE)
                self.line(f"if {self.condition(self.fold(test))}: yield {target}")
        return function
