"""One pass over a whole template, for the facts that shortcuts depend on."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeGuard

from jinja2 import nodes
from jinja2.compiler import find_undeclared

from vllm_fasttok.chat.errors import Unsupported
from vllm_fasttok.chat.runtime import is_ordinary_keyword

# These return iterators, which do their work when they are read, and can be read once.
LAZY_FILTERS = frozenset(
    {"batch", "items", "map", "reject", "rejectattr", "reverse", "select", "selectattr", "slice", "unique"}
)
_READING_FILTERS = LAZY_FILTERS | {"first", "join", "list", "max", "min", "sort", "sum"}
_STATEFUL_GLOBALS = frozenset({"cycler", "joiner", "namespace"})
WHOLE_LOOP = ""  # among the used attributes of `loop`: it is used as a value


class Survey:
    """Nodes are known by their id(), since they compare by value."""

    def __init__(self, tree: nodes.Template, global_names: Mapping[str, Any]) -> None:
        self.loop_attributes: defaultdict[int, set[str]] = defaultdict(set)
        self.read_at_once: set[int] = set()  # lazy filters whose iterator no variable ever holds
        self.keeps_iterators = False
        self._fields: defaultdict[str, set[str]] = defaultdict(set)
        self._bound: set[str] = set()
        self._bound_to_namespace: set[str] = set()
        self._used_whole: set[str] = set()
        self._called: set[str] = set()
        self.macros: set[str] = set()
        self._macros_with_specials: set[str] = set()
        self._walk(tree, None)

        # A private namespace is a name that holds nothing but new namespaces, and shows only their fields.
        # The namespace itself is then never a value, and a dict with all those fields can stand for it.
        ordinary = self._bound | self._used_whole | global_names.keys()
        private = self._bound_to_namespace - ordinary - self.macros - self._called
        if "namespace" in self._bound | self._bound_to_namespace | self.macros:
            private = set()
        self.private_namespaces = {name: sorted(self._fields[name]) for name in private}
        # Likewise a private macro is only ever called, by its name, and can be a bare Python function.
        self.private_macros = self.macros - ordinary - self._bound_to_namespace - self._fields.keys()
        self.private_macros -= self._macros_with_specials
        self.has_stateful_values = bool(
            self.keeps_iterators
            or self._bound_to_namespace - private
            or self.macros - self.private_macros
            or (self._used_whole | self._called) & _STATEFUL_GLOBALS
        )

    def _walk(self, node: nodes.Node, loop: nodes.For | None) -> None:
        if isinstance(node, nodes.For):
            for child in node.iter_child_nodes(exclude=("body",)):
                self._visit(child, node, loop)
            for child in node.body:
                self._visit(child, node, node)
        elif (
            isinstance(node, nodes.Assign)
            and isinstance(node.target, nodes.Name)
            and _is_new_namespace(node.node)
        ):
            self._visit_new_namespace(node.target.name, node.node, loop)
        else:
            for child in node.iter_child_nodes():
                self._visit(child, node, loop)

    def _visit(self, node: nodes.Node, parent: nodes.Node, loop: nodes.For | None) -> None:
        if isinstance(node, nodes.Name):
            self._visit_name(node, parent, loop)
        elif isinstance(node, nodes.NSRef):
            self._use_field(node.name, node.attr)
            _refuse_loop(node.name)
        elif isinstance(node, nodes.Macro):
            self._visit_macro(node)
        elif isinstance(node, nodes.Filter) and node.name in LAZY_FILTERS:
            self._visit_lazy_filter(node, parent)
        elif isinstance(node, nodes.Keyword) and not is_ordinary_keyword(node.key):
            raise Unsupported("a keyword argument's name")
        if isinstance(node, nodes.Call | nodes.Filter | nodes.Test) and _repeats_keyword(node):
            raise Unsupported("a repeated keyword argument")
        self._walk(node, loop)

    def _visit_name(self, node: nodes.Name, parent: nodes.Node, loop: nodes.For | None) -> None:
        attribute = parent.attr if isinstance(parent, nodes.Getattr) else WHOLE_LOOP
        if node.ctx != "load":
            _refuse_loop(node.name)
            self._bound.add(node.name)
        elif node.name == "self":
            raise Unsupported("self")
        elif node.name == "loop" and loop:
            self.loop_attributes[id(loop)].add(attribute)
            self.keeps_iterators |= attribute == WHOLE_LOOP
        elif attribute:
            self._use_field(node.name, attribute)
        elif (
            isinstance(parent, nodes.Call)
            and parent.node is node
            and not (parent.dyn_args or parent.dyn_kwargs)
        ):
            self._called.add(node.name)
        elif not (isinstance(parent, nodes.Test) and parent.name in ("defined", "undefined")):
            self._used_whole.add(node.name)

    def _visit_new_namespace(self, name: str, call: nodes.Call, loop: nodes.For | None) -> None:
        _refuse_loop(name)
        self._bound_to_namespace.add(name)
        for keyword in call.kwargs:
            self._use_field(name, keyword.key)
            self._visit(keyword, call, loop)

    def _visit_macro(self, node: nodes.Macro) -> None:
        _refuse_loop(node.name)
        self.macros.add(node.name)
        if special_parameters(node):
            self._macros_with_specials.add(node.name)

    def _use_field(self, name: str, field: str) -> None:
        self._fields[name].add(field)
        if field[0] == "_":  # the sandbox has rules for these
            self._used_whole.add(name)

    def _visit_lazy_filter(self, node: nodes.Filter, parent: nodes.Node) -> None:
        if (isinstance(parent, nodes.For) and parent.iter is node) or (
            isinstance(parent, nodes.Filter) and parent.node is node and parent.name in _READING_FILTERS
        ):
            self.read_at_once.add(id(node))
        else:
            self.keeps_iterators = True
        if node.name == "map" and mapped_filter(node) in (None, *LAZY_FILTERS):
            self.keeps_iterators = True


def special_parameters(node: nodes.Macro | nodes.CallBlock) -> list[str]:
    """The parameters that a body has by reading them, in the order in which Jinja passes them."""
    read = find_undeclared(node.body, ("caller", "kwargs", "varargs"))
    if "caller" in read:
        raise Unsupported("caller")
    return sorted(read - {argument.name for argument in node.args})


def mapped_filter(node: nodes.Filter) -> str | None:
    """The filter that a `map` applies: "attr" if it picks attributes, and None if only a render can tell."""
    if not node.args:
        return None if node.dyn_args else "attr"
    name = getattr(node.args[0], "value", None)
    return name if isinstance(name, str) else None


def _refuse_loop(name: str) -> None:
    if name == "loop":
        raise Unsupported("an assignment to loop")


def _is_new_namespace(call: nodes.Node) -> TypeGuard[nodes.Call]:
    return (
        isinstance(call, nodes.Call)
        and isinstance(call.node, nodes.Name)
        and call.node.name == "namespace"
        and not (call.args or call.dyn_args or call.dyn_kwargs)
        and not _repeats_keyword(call)
    )


def _repeats_keyword(node: nodes.Call | nodes.Filter | nodes.Test) -> bool:
    return len({keyword.key for keyword in node.kwargs}) < len(node.kwargs)
