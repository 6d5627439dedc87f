"""What the guard needs to know of a template: which text it writes, and which it takes out of a string."""

import ast
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import nodes
from transformers.utils import chat_template_utils

_CUTS_AT_TEXT = {"split", "rsplit", "partition", "rpartition", "removeprefix", "removesuffix", "endswith"}
_CUTS_CHARACTERS = {"strip", "lstrip", "rstrip", "trim"}


@dataclass(frozen=True)
class TemplateText:
    literals: frozenset[str]  # its text between tags, and its string constants
    attributes: frozenset[str] = frozenset()  # the names that it looks up with a dot
    edits: frozenset[tuple[str, str]] = frozenset()  # a text that it may take out, and what it puts there

    @classmethod
    def of_jinja(cls, source: str) -> "TemplateText":
        tree = chat_template_utils._compile_jinja_template("").environment.parse(source)
        texts = (node.data for node in tree.find_all(nodes.TemplateData))
        constants = (node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str))
        calls = tree.find_all((nodes.Call, nodes.Filter))
        return cls(
            frozenset((*texts, *constants)),
            frozenset(node.attr for node in tree.find_all(nodes.Getattr)),
            frozenset(edit for call in calls for edit in _edits_in(call)),
        )

    @classmethod
    def of_python(cls, source: str) -> "TemplateText":
        """For a module that formats chats in place of a template."""
        values = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
        return cls(frozenset(value for value in values if isinstance(value, str)))

    def writes(self, text: str) -> bool:
        return any(text in literal for literal in self.literals)

    def writes_around(self, token: str, word: str) -> bool:
        """Whether it may build the token around the word, as in `'<|' + role + '|>'`."""
        before, found, after = token.partition(word)
        return (
            bool(before and found and after)
            and any(literal.endswith(before) for literal in self.literals)
            and any(literal.startswith(after) for literal in self.literals)
        )


def _edits_in(call: Any) -> Iterator[tuple[str, str]]:
    name = call.name if isinstance(call, nodes.Filter) else getattr(call.node, "attr", None)
    old, new, *_ = *map(_constant, call.args), "", ""
    if name == "replace" and old:
        yield old, new
    elif name in _CUTS_AT_TEXT and old:
        yield old, ""
    elif name in _CUTS_CHARACTERS:  # the finder always allows for white space at either end
        yield from ((character, "") for character in old if not character.isspace())
    elif name in ("split", "splitlines") and not call.args:
        yield from ((space, "") for space in _white_space())


def _constant(node: nodes.Node) -> str:
    return node.value if isinstance(node, nodes.Const) and isinstance(node.value, str) else ""


@cache
def _white_space() -> list[str]:
    return [character for character in map(chr, range(sys.maxunicode + 1)) if character.isspace()]
