"""Takes a regex apart, as far as split patterns need: alternatives of classes with repeat counts."""

import re
from typing import NamedTuple

from vllm_fasttok.core.compile.char_classes import CharSet, parse_class, unknown_pattern

_REPEAT = re.compile(r"(?:([?*+])|\{(\d{1,4})(,\d{0,4})?\})(\+?)")
_SIGNS = {"?": (0, 1), "*": (0, 0), "+": (1, 0)}


class Atom(NamedTuple):
    members: CharSet
    least: int
    most: int  # 0 for any number
    possessive: bool


def alternatives(pattern: str) -> list[str]:
    """The top-level alternatives, with line ends spelled as escapes."""
    if "\\\r" in pattern or "\\\n" in pattern:
        raise unknown_pattern(pattern)
    pattern = pattern.replace("\r", r"\r").replace("\n", r"\n")
    found, start, groups, brackets = [], 0, 0, 0
    for token in re.finditer(r"\\.|[][()|]", pattern):
        brackets += (token[0] == "[") - (token[0] == "]")
        if not brackets:
            groups += (token[0] == "(") - (token[0] == ")")
        if token[0] == "|" and not groups and not brackets:
            found.append(pattern[start : token.start()])
            start = token.end()
    return [*found, pattern[start:]]


def atoms(alternative: str, *, possessive_counts: bool = False) -> list[Atom]:
    """Oniguruma reads {1,3}+ as a repeat of a repeat, and tiktoken's engine as possessive."""
    found, position = [], 0
    while position < len(alternative):
        members, position = parse_class(alternative, position)
        least, most, possessive = 1, 1, False
        if repeat := _REPEAT.match(alternative, position):
            sign, low, high, plus = repeat.groups()
            least, most = _SIGNS[sign] if sign else (int(low), int(high[1:] or 0) if high else int(low))
            position, possessive = repeat.end(), bool(plus)
            if not sign and (not least or (most < least and high != ",") or (plus and not possessive_counts)):
                raise unknown_pattern(alternative)
        found.append(Atom(members, least, most, possessive))
    return found


def shape(found: list[Atom]) -> str:
    """The repeat counts as signs: "?+" for an optional class and a repeated one. A plain class is "1"."""
    signs = {**{counts: sign for sign, counts in _SIGNS.items()}, (1, 1): "1"}
    return "".join(signs.get((atom.least, atom.most), "n") for atom in found)
