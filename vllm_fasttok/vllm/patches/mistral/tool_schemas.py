"""mistral_common runs jsonschema on each tool of each request, to see that its schema is one of Draft 7.

A schema made of the usual keywords, each with a value of the usual kind, is known to be valid.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from vllm_fasttok.vllm.patches.uses import uses

_DEEPEST = 16  # far from the depth at which jsonschema runs out of stack
_TYPES = frozenset({"array", "boolean", "integer", "null", "number", "object", "string"})
_DRAFTS = ("http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema")


def _are_distinct_texts(value: Any) -> bool:
    return type(value) is list and all(type(each) is str for each in value) and len({*value}) == len(value)


def _names_types(value: Any) -> bool:
    if type(value) is str:
        return value in _TYPES
    return _are_distinct_texts(value) and bool(value) and _TYPES.issuperset(value)


# The keywords that hold no schema, each with its check.
_CHECKS: dict[str, Callable[[Any], bool]] = {
    "type": _names_types,
    "required": _are_distinct_texts,
    "enum": lambda value: _are_distinct_texts(value) and bool(value),
    "examples": lambda value: type(value) is list,
    "$schema": lambda value: value in _DRAFTS,
    **dict.fromkeys(("default", "const"), lambda value: True),
    **dict.fromkeys(("title", "description", "format"), lambda value: type(value) is str),
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        lambda value: type(value) in (int, float),
    ),
    **dict.fromkeys(
        ("minLength", "maxLength", "minItems", "maxItems"), lambda value: type(value) is int and value >= 0
    ),
}


def passing_plain_schemas(stock: Callable[..., None]) -> Callable[..., None]:
    """For validate_json_schema_by_draft7."""

    @wraps(stock)
    def validate(value: Any) -> None:
        if not is_plain(value):
            return stock(value)
        uses["tool-schemas"] += 1

    return validate


def is_plain(schema: Any, depth: int = 0) -> bool:
    """True only of a valid schema."""
    if type(schema) is not dict or depth > _DEEPEST:
        return type(schema) is bool
    for keyword, value in schema.items():
        if check := _CHECKS.get(keyword):
            is_valid = check(value)
        elif keyword in ("items", "additionalProperties"):
            is_valid = is_plain(value, depth + 1)
        elif keyword == "properties" and type(value) is dict:
            is_valid = all(is_plain(each, depth + 1) for each in value.values())
        elif keyword in ("anyOf", "oneOf", "allOf") and type(value) is list and value:
            is_valid = all(is_plain(each, depth + 1) for each in value)
        else:
            is_valid = False
        if not is_valid:
            return False
    return True
