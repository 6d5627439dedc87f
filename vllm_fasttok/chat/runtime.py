"""What generated code calls.

Generated code has to equal Jinja only where it succeeds: after any error stock renders the chat again, and
raises its own. So one object, UNDEFINED, stands for every undefined value, whose only differences are in
their errors; and code that meets a case in which it might differ calls `give_up`.
"""

import copy
import operator
import time
from collections.abc import Iterable, Iterator
from functools import cached_property, partial, reduce
from typing import Any, NoReturn

from jinja2.filters import do_dictsort, do_indent, do_items
from jinja2.runtime import LoopContext, Macro, Undefined
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace, missing
from markupsafe import Markup

from vllm_fasttok.chat.errors import LeftToStock
from vllm_fasttok.core._glue import write_json

UNDEFINED = Undefined()
DICT_ATTRIBUTES = frozenset(dir(dict))
# Types without string keys, on which any name but these is undefined.
_ATTRIBUTES = {kind: frozenset(dir(kind)) for kind in (str, list, tuple, int, float, bool, type(None))}
_LARGEST_QUICK_PRODUCT = 1 << 16
_WIDEST_INDENT = 64
_JINJAS_KEYWORDS = ("_block_vars", "_loop_vars", "self")

JsonStyle = tuple[bool, str | None, str, str, bool]


class Runtime:
    """transformers' sandbox, with shortcuts for exact types in front of its operations."""

    def __init__(self, stock: ImmutableSandboxedEnvironment) -> None:
        self.stock = stock
        self.sandbox = copy.copy(stock)
        self.sandbox.undefined = lambda *_, **__: UNDEFINED  # type: ignore[assignment]
        self.sandbox.filters = stock.filters | {"indent": _indent}
        self.sandbox.tests = stock.tests | {"sameas": _same_as}
        self._sandbox_getitem = self.sandbox.getitem
        self.sandbox.getitem = self.get_item  # type: ignore[assignment]  # for filters, such as sort
        self.context = self.sandbox.context_class(self.sandbox, {}, None, {})
        self._namespace_type = stock.globals["namespace"]

    def get_attribute(self, owner: Any, name: str) -> Any:
        kind = type(owner)
        if kind in _ATTRIBUTES:
            if name not in _ATTRIBUTES[kind]:
                return UNDEFINED
        elif kind is self._namespace_type and name[:1] != "_":
            return object.__getattribute__(owner, "_Namespace__attrs").get(name, UNDEFINED)
        return self.sandbox.getattr(owner, name)

    def get_item(self, owner: Any, key: Any) -> Any:
        if type(key) is str:
            if type(owner) is dict:
                if key in owner or key not in DICT_ATTRIBUTES:
                    return owner.get(key, UNDEFINED)
            elif type(owner) in _ATTRIBUTES and key not in _ATTRIBUTES[type(owner)]:
                return UNDEFINED
            return self._sandbox_getitem(owner, key)
        try:
            return owner[key]
        except (TypeError, LookupError):
            return self._sandbox_getitem(owner, key)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.sandbox.call(self.context, function, *args, **kwargs)

    def select(self, items: Any, key: str, other: Any, wanted: bool) -> Iterator[Any]:
        """selectattr and rejectattr by equality, for a key that is no attribute of dict."""
        for item in items or ():
            value = item.get(key, UNDEFINED) if type(item) is dict else self.get_item(item, key)
            if (value == other) is wanted:
                yield item

    def pluck(self, items: Any, key: str) -> Iterator[Any]:
        for item in items or ():
            yield self.get_item(item, key)

    def to_json(self, value: Any, /, *args: Any, **kwargs: Any) -> str:
        style = json_style(*args, **kwargs)
        return write_json(value, style) or self.stock.filters["tojson"](value, *args, **kwargs)

    @cached_property
    def names(self) -> dict[str, Any]:
        """The globals of generated code, which has no other builtins."""
        runtime = self

        class Sandboxed:
            """Stands in for a value of an unexpected type, and calls its methods as the sandbox does."""

            def __init__(self, owner: Any) -> None:
                self._owner = owner

            def __getattr__(self, name: str) -> Any:
                return partial(runtime.call, runtime.sandbox.getattr(self._owner, name))

        by_own_name: Any = (
            *(bool, dict, enumerate, frozenset, int, isinstance, len, list, map, range, set, str, type),
            *(LoopContext, Markup, Namespace, Sandboxed, write_json),
            *(self.call, self.get_attribute, self.get_item, self.pluck, self.select, self.to_json),
            *(add_up, give_up, keywords, multiply, not_a_class, pairs, remainder, sorted_pairs),
        )
        return {value.__name__: value for value in by_own_name} | {
            "__builtins__": {},
            "UNDEFINED": UNDEFINED,
            "MISSING": missing,
            "undefined": self.sandbox.undefined,
            "new_macro": partial(Macro, self.sandbox),
            "clock": time.monotonic,
            "join": "".join,
        }


def give_up() -> NoReturn:
    raise LeftToStock("chat template: a value that only Jinja handles")


def is_ordinary_keyword(name: Any) -> bool:
    """Jinja's calls have keywords of their own, and its code lets Python normalise those outside ASCII."""
    return type(name) is str and name.isascii() and "__" not in name and name not in _JINJAS_KEYWORDS


def keywords(mapping: Any) -> Any:
    return mapping if type(mapping) is dict and all(map(is_ordinary_keyword, mapping)) else give_up()


def add_up(terms: Iterable[Any]) -> Any:
    return reduce(operator.add, terms)


def multiply(left: Any, right: Any, deadline: float | None) -> Any:
    if deadline:
        sizes = [side if isinstance(side, int | float) else len(side) for side in (left, right)]
        if abs(sizes[0] * sizes[1]) > _LARGEST_QUICK_PRODUCT:
            give_up()
    return left * right


def remainder(left: Any, right: Any, deadline: float | None) -> Any:
    if deadline and not isinstance(left, int | float):  # a format can ask for any width
        give_up()
    return left % right


def not_a_class(value: Any) -> Any:
    """The sandbox lets a class's methods change their argument, as in `dict.update(message, ...)`."""
    return give_up() if isinstance(value, type) else value


def pairs(value: Any) -> Iterable[Any]:
    return value.items() if type(value) is dict else do_items(value)


def sorted_pairs(value: Any) -> list[Any]:
    if type(value) is dict and {*map(type, value)} <= {str}:
        return [(key, value[key]) for key in sorted(value, key=str.lower)]
    return do_dictsort(value)


def json_style(
    ensure_ascii: Any = False, indent: Any = None, separators: Any = None, sort_keys: Any = False
) -> JsonStyle | None:
    """The options of transformers' tojson as `write_json` takes them, or None if they are unusual."""
    if type(indent) is int and indent <= _WIDEST_INDENT:
        indent = " " * indent
    if separators is None:
        separators = (", " if indent is None else ",", ": ")
    is_usual = type(ensure_ascii) is type(sort_keys) is bool and type(separators) in (list, tuple)
    if not is_usual or len(separators) != 2:
        return None
    return ensure_ascii, indent, separators[0], separators[1], sort_keys


def _indent(text: Any, /, *args: Any, **kwargs: Any) -> str:
    """Jinja's filter appends to a list before it fails, and the list may be the caller's."""
    return do_indent(text, *args, **kwargs) if isinstance(text, str) else give_up()


def _same_as(value: Any, other: Any) -> bool:
    """Other objects' identities depend on transformers' copies, and on how many undefined values exist."""
    if value is None or other is None or type(value) is bool or type(other) is bool:
        return value is other
    give_up()
