"""Jinja's expressions as Python's.

A shortcut reads `(fast if type(t := operand) is expected else Jinja's operation)`. One variable `t` serves
them all, because each reads it before it evaluates anything else.
"""

import cmath
import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from jinja2 import nodes
from jinja2.compiler import operators
from jinja2.optimizer import Optimizer

from vllm_fasttok.chat.compile.scopes import Names, Scope
from vllm_fasttok.chat.compile.survey import Survey
from vllm_fasttok.chat.errors import Unsupported
from vllm_fasttok.chat.runtime import DICT_ATTRIBUTES, Runtime

# Methods that the sandbox allows on an exact type, and whose cost is linear.
_STR_METHODS = (
    "capitalize count endswith find index isalnum isalpha isdigit islower isspace isupper lower lstrip "
    "partition removeprefix removesuffix rfind rpartition rsplit rstrip split splitlines startswith strip "
    "title upper"
)
_METHODS = dict.fromkeys(_STR_METHODS.split(), "str") | dict.fromkeys(
    ("get", "items", "keys", "values"), "dict"
)
_PRODUCT_METHODS = ("join", "replace")  # of str; the size of their result is a product of two sizes
_QUICK_GLOBALS = ("dict", "namespace", "raise_exception", "range", "strftime_now")


class Code(NamedTuple):
    text: str
    kind: type | None = None  # the value's exact type, where it is certain

    def __str__(self) -> str:
        return self.text


def bound(operand: Code) -> tuple[str, str]:
    """The code for an operand's first use, and for those that follow at once."""
    return (operand.text, operand.text) if operand.text.isidentifier() else (f"(t := {operand})", "t")


def as_str(value: Code) -> Code:
    return value if value.kind is str else Code(f"str({value})", str)


def untimed(value: Code) -> Code:
    """For an operation whose cost nothing bounds, and which no deadline could interrupt."""
    return Code(f"(give_up() if deadline else {value})", value.kind)


class _Folder(Optimizer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node, *args, **kwargs)
        if isinstance(node, nodes.Const) and not _is_finite(node.value):
            raise Unsupported("an infinite constant")  # Jinja's code spells it `inf`, and then fails
        return node


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return all(map(_is_finite, value))
    return not isinstance(value, float | complex) or cmath.isfinite(value)


class Expressions(ABC):
    def __init__(self, runtime: Runtime, survey: Survey) -> None:
        self.runtime, self.survey = runtime, survey
        self.names, self.scope = Names(), Scope()
        self.constants: dict[str, Any] = {}
        self._folder = _Folder(runtime.stock)

    @abstractmethod
    def filter(self, node: nodes.Filter) -> Code: ...

    @abstractmethod
    def test(self, node: nodes.Test) -> Code: ...

    def fold(self, node: nodes.Node) -> nodes.Expr:
        """Jinja's folding of constants, which has effects of its own. It changes the node, and may drop
        names, so as in Jinja it comes after the analysis of the node's scope."""
        return self._folder.visit(node)

    def constant(self, value: Any) -> str:
        name = self.names.new("constant")
        self.constants[name] = value
        return name

    def value(self, node: nodes.Node, absent: str = "UNDEFINED") -> Code:
        """Where None would act as an undefined value does, `absent` is "None", which is quicker to test."""
        match node:
            case nodes.Const():
                return Code(repr(node.value), type(node.value))
            case nodes.Name():
                return self._name(node)
            case nodes.Getattr():
                return self._attribute(node, absent)
            case nodes.Getitem():
                return self._item(node, absent)
            case nodes.Compare():
                return self._comparison(node)
            case nodes.Not():
                return Code(f"(not {self.condition(node.node)})", bool)
            case nodes.BinExpr():
                return self._binary(node)
            case nodes.UnaryExpr():
                return Code(f"({node.operator}{self.value(node.node)})")
            case nodes.Concat():
                return Code(
                    f"join(({', '.join(as_str(self.value(part)).text for part in node.nodes)},))", str
                )
            case nodes.CondExpr():
                first = self.value(node.expr1, absent)
                second = self.value(node.expr2, absent) if node.expr2 else Code(absent)
                kind = first.kind if first.kind is second.kind else None
                return Code(f"({first} if {self.condition(node.test)} else {second})", kind)
            case nodes.List():
                return Code(f"[{''.join(f'{self.value(item)}, ' for item in node.items)}]", list)
            case nodes.Tuple():
                return Code(f"({''.join(f'{self.value(item)}, ' for item in node.items)})", tuple)
            case nodes.Dict():
                pairs = (f"{self.value(pair.key)}: {self.value(pair.value)}" for pair in node.items)
                return Code(f"{{{', '.join(pairs)}}}", dict)
            case nodes.Filter():
                return self.filter(node)
            case nodes.Test():
                return self.test(node)
            case nodes.Call():
                return self._call(node)
        raise Unsupported(type(node).__name__)

    def condition(self, node: nodes.Node) -> str:
        if isinstance(node, nodes.And | nodes.Or):
            return f"({self.condition(node.left)} {node.operator} {self.condition(node.right)})"
        return self.value(node, absent="None").text

    def arguments(self, node: nodes.Call | nodes.Filter | nodes.Test) -> list[str]:
        """In the order in which Jinja's code evaluates them."""
        arguments = [self.value(argument).text for argument in node.args]
        if node.dyn_args:
            arguments.append(f"*{self.value(node.dyn_args)}")
        if node.kwargs:
            arguments.append(f"**{{{', '.join(f'{k.key!r}: {self.value(k.value)}' for k in node.kwargs)}}}")
        if node.dyn_kwargs:
            arguments.append(f"**keywords({self.value(node.dyn_kwargs)})")
        return arguments

    def is_private_namespace(self, node: nodes.Node) -> bool:
        return isinstance(node, nodes.Name) and node.name in self.survey.private_namespaces

    def _name(self, node: nodes.Name) -> Code:
        variable = self.scope[node.name]
        code = variable.code
        if variable.may_be_missing:
            code = f"(UNDEFINED if {code} is MISSING else {code})"
        if isinstance(self.runtime.stock.globals.get(node.name), type):
            code = f"not_a_class({code})"
        return Code(code)

    def _attribute(self, node: nodes.Getattr, absent: str) -> Code:
        if self.is_private_namespace(node.node):
            return Code(f"{self.value(node.node)}[{node.attr!r}]")
        if isinstance(node.node, nodes.Name) and (
            code := self.scope[node.node.name].attributes.get(node.attr)
        ):
            return Code(
                code, None if node.attr.endswith("item") else bool if node.attr in ("first", "last") else int
            )
        return self._look_up("get_attribute", self.value(node.node), node.attr, absent)

    def _item(self, node: nodes.Getitem, absent: str) -> Code:
        owner, key = self.value(node.node), node.arg
        if isinstance(key, nodes.Slice):
            limits = (self.value(limit).text if limit else "" for limit in (key.start, key.stop, key.step))
            return Code(f"{owner}[{':'.join(limits)}]")
        if isinstance(key, nodes.Const) and type(key.value) is str:
            return self._look_up("get_item", owner, key.value, absent)
        return Code(f"get_item({owner}, {self.value(key)})")

    def _look_up(self, operation: str, owner: Code, name: str, absent: str) -> Code:
        if name in DICT_ATTRIBUTES:
            return Code(f"{operation}({owner}, {name!r})")
        # An exact dict has no attributes but its class's, so both of Jinja's operations come to the item.
        first, again = bound(owner)
        item = f"{again}.get({name!r})" if absent == "None" else f"{again}.get({name!r}, UNDEFINED)"
        return Code(f"({item} if type({first}) is dict else {operation}({again}, {name!r}))")

    def _comparison(self, node: nodes.Compare) -> Code:
        operand = node.ops[0]
        other: Any = operand.expr.value if isinstance(operand.expr, nodes.Const) else None
        is_with_strings = (operand.op in ("eq", "ne") and type(other) is str) or (
            operand.op in ("in", "notin") and type(other) in (list, tuple) and {*map(type, other)} == {str}
        )
        left = self.value(node.expr, "None" if is_with_strings else "UNDEFINED")
        rest = "".join(f" {operators[operand.op]} {self.value(operand.expr)}" for operand in node.ops)
        return Code(f"({left}{rest})", bool)

    def _binary(self, node: nodes.BinExpr) -> Code:
        left, right, operator = self.value(node.left), self.value(node.right), node.operator
        if operator == "*":
            return Code(f"multiply({left}, {right}, deadline)")
        if operator == "%" and left.kind is not int:
            return Code(f"remainder({left}, {right}, deadline)")
        keeps_kind = left.kind is right.kind and (operator, left.kind) in (("+", str), ("+", int), ("-", int))
        # A negative constant has no brackets of its own in Jinja's code either, which matters before **.
        result = Code(f"({left} {operator} {right})", left.kind if keeps_kind else None)
        return untimed(result) if operator == "**" else result

    def _call(self, node: nodes.Call) -> Code:
        callee = node.node
        if isinstance(callee, nodes.Name):
            return self._call_by_name(node, callee.name)
        if isinstance(callee, nodes.Getattr) and not self.is_private_namespace(callee.node):
            name = callee.attr
            if name == "format" and _is_simple_format(callee.node):
                return Code(f"{self.value(callee.node)}.format({', '.join(self.arguments(node))})", str)
            is_loop = isinstance(callee.node, nodes.Name) and callee.node.name == "loop"
            if (name in _METHODS or name in _PRODUCT_METHODS) and not is_loop:
                first, again = bound(self.value(callee.node))
                kind = _METHODS.get(name, "str")
                owner = f"({again} if type({first}) is {kind} else Sandboxed({again}))"
                result = Code(f"{owner}.{name}({', '.join(self.arguments(node))})")
                factor = callee.node if name == "join" else node.args[1] if len(node.args) > 1 else None
                return result if name in _METHODS or isinstance(factor, nodes.Const) else untimed(result)
        return untimed(Code(f"call({', '.join([self.value(callee).text, *self.arguments(node)])})"))

    def _call_by_name(self, node: nodes.Call, name: str) -> Code:
        variable = self.scope[name]
        if name in self.survey.private_macros:
            arguments = [self.value(argument).text for argument in node.args]
            arguments += [f"{self.names.of_parameter(k.key)}={self.value(k.value)}" for k in node.kwargs]
            return Code(f"{variable.code}({', '.join(arguments)})", str)
        if variable.is_input and name in _QUICK_GLOBALS:
            # It is the global, which the sandbox allows, or plain data, which cannot be called.
            return Code(f"{variable.code}({', '.join(self.arguments(node))})")
        callee = variable.code if variable.is_input else self.value(node.node).text
        return untimed(Code(f"call({', '.join([callee, *self.arguments(node)])})"))


def _is_simple_format(node: nodes.Node) -> bool:
    """Whether it is a string whose fields only name arguments, which leaves the sandbox nothing to check."""
    if not isinstance(node, nodes.Const) or type(node.value) is not str:
        return False
    return bool(re.fullmatch(r"(?:[^{}]|\{\{|\}\}|\{\w*\})*", node.value, re.ASCII))
