"""Takes a regex apart, as far as split patterns need: alternatives of classes with repeat counts."""

import re
from itertools import product
from math import prod
from typing import NamedTuple, TypeVar

from vllm_fasttok.core.compile.char_sets import CharSet
from vllm_fasttok.core.compile.regex.classes import parse_class, unknown_pattern
from vllm_fasttok.core.errors import Unsupported

T = TypeVar("T")

CLASS = r"(?:\\[pP]\{\w+\}|\\.|\[(?:[^][\\]|\\.)+\]|[^][\\()|?*+{}^$])"
"""Finds the text of a class that has no class inside it."""

_LISTED = "'s|'t|'re|'ve|'m|'ll|'d"
CONTRACTIONS = {
    _LISTED: False,
    f"(?:{_LISTED})": False,
    "'(?:[sdmt]|ll|ve|re)": False,
    "'(?:s|t|re|ve|m|ll|d)": False,
    f"(?i:{_LISTED})": True,
    "'(?i:[sdmt]|ll|ve|re)": True,
    "'(?i:s|t|re|ve|m|ll|d)": True,
    "(?i:'(?:[sdmt]|ll|ve|re))": True,
}
"""Ways to write the English contractions, and whether each matches in any case."""

TEXT_STARTS = (r"\A", r"(?<!\n)^", "(?<!\n)^")
"""Patterns that match the empty text at the very start, and nowhere else."""

_LINE_ENDS = {"\r": r"\r", "\n": r"\n"}
_ESCAPES = {r"\r": "\r", r"\n": "\n", r"\t": "\t"}
_LETTER = re.compile(r"\\[rnt]|\\[^a-zA-Z0-9]|\[[\w'’]{1,4}\]|[^][\\()|?*+{}^$.]")
_MAX_LITERALS = 16
_PLAIN_GROUP = re.compile(r"\((\?:|(?![?*]))")  # the opening of one that only groups
_REPEAT = re.compile(r"(?:([?*+])|\{(\d{1,4})(,\d{0,4})?\})(\+?)")
_SIGNS = {"?": (0, 1), "*": (0, 0), "+": (1, 0)}


class Atom(NamedTuple):
    """A class with its repeat count, such as [0-9]{1,3}."""

    members: CharSet
    least: int
    most: int  # 0 for any number
    possessive: bool


def require(condition: T | None) -> T:
    """Refuses the pattern unless the condition holds. The caller names the pattern."""
    if not condition:
        raise Unsupported
    return condition


def alternatives(pattern: str, *, open_groups: bool = False) -> list[str]:
    """The top-level alternatives, with line ends written as escapes. With `open_groups`, one that is just a
    group gives the alternatives inside it."""
    pattern = re.sub(r"(?s)\\.|[\r\n]", lambda found: _LINE_ENDS.get(found[0][-1], found[0]), pattern) + "|"
    found = []
    start = 0  # of the current alternative
    first_group_end = 0  # of its first top-level group
    group_depth = bracket_depth = 0
    for token in re.finditer(r"\\.|[][()|]", pattern):
        bracket_depth += (token[0] == "[") - (token[0] == "]")
        if not bracket_depth:
            group_depth += (token[0] == "(") - (token[0] == ")")
        if group_depth or bracket_depth:
            continue
        if token[0] == ")" and first_group_end <= start:
            first_group_end = token.end()
        if token[0] == "|":
            part = pattern[start : token.start()]
            start = token.end()
            if open_groups and first_group_end == token.start() and (opening := _PLAIN_GROUP.match(part)):
                found += alternatives(part[opening.end() : -1], open_groups=True)
            else:
                found.append(part)
    require(start == len(pattern))
    return found


def literals(alternative: str) -> list[str]:
    """The few texts that an alternative of plain characters and tiny classes matches, or else none."""
    letters = _LETTER.findall(alternative)
    options = [text[1:-1] if text[0] == "[" else _ESCAPES.get(text, text[-1]) for text in letters]
    if not letters or "".join(letters) != alternative or prod(map(len, options)) > _MAX_LITERALS:
        return []
    return list(map("".join, product(*options)))


def one_class(text: str) -> CharSet:
    members, end = parse_class(text)
    require(end == len(text))
    return members


def atoms(alternative: str, *, possessive_counts: bool = False) -> list[Atom]:
    """Oniguruma reads {1,3}+ as a repeat of a repeat, and tiktoken's engine as possessive."""
    found = []
    position = 0
    while position < len(alternative):
        members, position = parse_class(alternative, position)
        repeat = _REPEAT.match(alternative, position)
        if not repeat:
            found.append(Atom(members, 1, 1, possessive=False))
            continue
        position = repeat.end()
        sign, low, high, plus = repeat.groups()  # `high` has its comma
        if sign:
            least, most = _SIGNS[sign]
        else:
            least = int(low)
            most = int(high[1:] or 0) if high else least
            if not least or (most < least and high != ",") or (plus and not possessive_counts):
                raise unknown_pattern(alternative)
        found.append(Atom(members, least, most, possessive=bool(plus)))
    return found


def shape(found: list[Atom]) -> str:
    """The repeat counts as signs: "?+" for an optional class and a repeated one. A plain class is "1",
    and any other count "n"."""
    signs = {**{counts: sign for sign, counts in _SIGNS.items()}, (1, 1): "1"}
    return "".join(signs.get((atom.least, atom.most), "n") for atom in found)
