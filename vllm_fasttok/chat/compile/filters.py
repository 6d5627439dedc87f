"""Filters and tests: the common ones inline, and the others as direct calls of Jinja's functions."""

from functools import partial
from typing import Any

from jinja2 import nodes
from jinja2.utils import _PassArg

from vllm_fasttok.chat.compile.expressions import Code, Expressions, as_str, bound, untimed
from vllm_fasttok.chat.compile.survey import mapped_filter
from vllm_fasttok.chat.runtime import DICT_ATTRIBUTES, UNDEFINED, json_style

_STR_METHODS = {"capitalize": "capitalize", "lower": "lower", "trim": "strip", "upper": "upper"}
# Filters whose cost grows with their input and no faster, but for sorting.
_QUICK_FILTERS = {
    *("abs", "attr", "capitalize", "count", "d", "default", "dictsort", "e", "escape", "first", "float"),
    *("int", "items", "last", "length", "list", "lower", "max", "min", "reject", "rejectattr", "reverse"),
    *("safe", "select", "selectattr", "sort", "string", "title", "trim", "unique", "upper"),
}
_IDENTITY_TESTS = {
    "defined": "is not UNDEFINED",
    "undefined": "is UNDEFINED",
    "none": "is None",
    "true": "is True",
    "false": "is False",
}
# The type of a plain value decides these, so the verdict on one sample holds for its type.
_TYPE_TESTS = ("boolean", "callable", "float", "integer", "iterable", "mapping", "number", "sequence")
_SAMPLES: tuple[Any, ...] = ("", [], (), {}, 0, 0.0, False, None, UNDEFINED)
_EQUALITY_TESTS = {"==": True, "eq": True, "equalto": True, "!=": False, "ne": False}


class Filters(Expressions):
    block_text = ""  # the code for the input of a block's filter

    def filter(self, node: nodes.Filter) -> Code:
        operand = self.value(node.node) if node.node else Code(self.block_text, str)
        if node.name not in self.runtime.sandbox.filters:
            return Code("give_up()")
        if not (node.dyn_args or node.dyn_kwargs):
            if node.name == "tojson":
                return self._to_json(node, operand)
            if inline := self._inline_filter(node, operand) or self._inline_lazy_filter(node, operand):
                return inline
        result = self._call_of(self.runtime.sandbox.filters[node.name], node, operand.text)
        is_quick = (mapped_filter(node) if node.name == "map" else node.name) in _QUICK_FILTERS
        if node.name in ("indent", "truncate"):  # quick unless the data chooses the width
            is_quick = all(isinstance(option, nodes.Const) for option in _options(node))
        return result if is_quick else untimed(result)

    def test(self, node: nodes.Test) -> Code:
        function = self.runtime.sandbox.tests.get(node.name)
        if function is None:
            return Code("give_up()")
        has_arguments = node.args or node.kwargs or node.dyn_args or node.dyn_kwargs
        if not has_arguments and (inline := self._inline_test(node, function)):
            return Code(inline, bool)
        result = self._call_of(function, node, self.value(node.node).text)
        is_remainder = node.name in ("divisibleby", "even", "odd")  # on a string, that formats
        return untimed(result) if is_remainder else result

    def _call_of(self, function: Any, node: nodes.Filter | nodes.Test, operand: str) -> Code:
        context = self.runtime.context
        passed = {
            _PassArg.context: context,
            _PassArg.eval_context: context.eval_ctx,
            _PassArg.environment: context.environment,
        }
        if wanted := _PassArg.from_obj(function):
            function = partial(function, passed[wanted])
        return Code(f"{self.constant(function)}({', '.join([operand, *self.arguments(node)])})")

    def _inline_test(self, node: nodes.Test, function: Any) -> str | None:
        name, tested = node.name, node.node
        if name in ("defined", "undefined") and isinstance(tested, nodes.Name):
            variable = self.scope[tested.name]
            if not (variable.may_be_missing or variable.attributes):  # this holds for a macro too
                return f"({variable.code} {_IDENTITY_TESTS[name]})"
        if name in _IDENTITY_TESTS:
            return f"({self.value(tested)} {_IDENTITY_TESTS[name]})"
        if name == "string":
            return f"isinstance({self.value(tested, absent='None')}, str)"
        if name in _TYPE_TESTS:
            passing = frozenset(type(sample) for sample in _SAMPLES if function(sample))
            failing = frozenset(map(type, _SAMPLES)) - passing
            first, again = bound(self.value(tested))
            others = f"type({again}) not in {self.constant(failing)} and {self.constant(function)}({again})"
            return f"(type({first}) in {self.constant(passing)} or {others})"
        return None

    def _inline_filter(self, node: nodes.Filter, operand: Code) -> Code | None:
        if node.kwargs:
            return None
        name, (first, again) = node.name, bound(operand)
        match name, node.args:
            case "length" | "count", []:
                return Code(f"len({operand})", int)
            case "list", []:
                return Code(f"list({operand})", list)
            case "dictsort", []:
                return Code(f"sorted_pairs({operand})", list)
            case _, [] if name == "string" or name in _STR_METHODS:
                method = f".{_STR_METHODS[name]}()" if name in _STR_METHODS else ""
                if operand.kind is str:
                    return Code(f"{operand}{method}", str)
                general = self._call_of(self.runtime.sandbox.filters[name], node, again)
                return Code(f"({again}{method} if type({first}) is str else {general})")
            case "default" | "d", [nodes.Const() as default]:
                return Code(f"({self.value(default)} if {first} is UNDEFINED else {again})")
            case "default" | "d", [nodes.Const() as default, nodes.Const(value=True)]:
                return Code(f"({operand} or {self.value(default)})")
            case "join", [] | [nodes.Const()]:
                separator = str(node.args[0].value) if node.args else ""  # type: ignore[attr-defined]
                return Code(f"{separator!r}.join(map(str, {operand}))", str)
            case "replace", [nodes.Const() as old, nodes.Const() as new]:
                return Code(f"{as_str(operand)}.replace({str(old.value)!r}, {str(new.value)!r})", str)
        return None

    def _inline_lazy_filter(self, node: nodes.Filter, operand: Code) -> Code | None:
        """These return other types of iterator than Jinja's, which cannot show if they are read at once."""
        if id(node) not in self.survey.read_at_once:
            return None
        match node.name, node.args, node.kwargs:
            case "items", [], []:
                return Code(f"pairs({operand})")
            case "map", [], [nodes.Keyword(key="attribute", value=nodes.Const(value=key))] if _is_key(key):
                return Code(f"pluck({operand}, {key!r})")
            case (
                "selectattr" | "rejectattr",
                [nodes.Const(value=key), nodes.Const(value=str(test)), other],
                [],
            ) if _is_key(key) and test in _EQUALITY_TESTS:
                wanted = _EQUALITY_TESTS[test] == (node.name == "selectattr")
                return Code(f"select({operand}, {key!r}, {self.value(other)}, {wanted})")
        return None

    def _to_json(self, node: nodes.Filter, operand: Code) -> Code:
        general = self._call_of(self.runtime.to_json, node, operand.text)._replace(kind=str)
        args = [option.value for option in node.args if isinstance(option, nodes.Const)]
        kwargs = {str(k.key): k.value.value for k in node.kwargs if isinstance(k.value, nodes.Const)}
        if (len(args), len(kwargs)) != (len(node.args), len(node.kwargs)):
            return untimed(general)
        try:
            style = json_style(*args, **kwargs)
        except TypeError:
            return general
        first, again = bound(operand)
        stock = untimed(self._call_of(self.runtime.stock.filters["tojson"], node, again))
        return Code(f"(write_json({first}, {self.constant(style)}) or {stock})", str)


def _options(node: nodes.Filter) -> list[nodes.Node]:
    unpacked = [option for option in (node.dyn_args, node.dyn_kwargs) if option]
    return [*node.args, *(keyword.value for keyword in node.kwargs), *unpacked]


def _is_key(attribute: Any) -> bool:
    """Whether a filter's attribute is one step, to an item of a dict."""
    return type(attribute) is str and attribute.isidentifier() and attribute not in DICT_ATTRIBUTES
