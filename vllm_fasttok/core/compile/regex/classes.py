"""Reads the part of a regex that matches one character, as Oniguruma does, into a set of code points."""

import re
from contextlib import suppress

import numpy as np
import tokenizers

from vllm_fasttok.core.compile.char_sets import CharSet, set_of
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v"}
_PROPERTY = re.compile(r"\\([pP])\{(\^?)([A-Za-z_]+)\}")
_CODE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x\{([0-9a-fA-F]{1,6})\}|x([0-7][0-9a-fA-F]))")
_OPERATORS = "\\^$.|?*+()[]{}"


def parse_class(pattern: str, start: int = 0) -> tuple[CharSet, int]:
    """Parse a literal character, an escape, a bracket class or a group of alternatives that are such.

    Return its set and where it ends.
    """
    if pattern.startswith("[", start):
        return _brackets(pattern, start + 1)
    if pattern.startswith("(", start):
        return _group(pattern, start + (3 if pattern.startswith("(?:", start) else 1))
    if pattern.startswith(".", start):
        return ~set_of("\n"), start + 1
    if pattern[start : start + 2] in (r"\w", r"\W"):  # inside brackets Oniguruma gives \w other members
        return _negated(char_class("w"), pattern[start + 1] == "W"), start + 2
    if start >= len(pattern) or pattern[start] in _OPERATORS[1:]:
        raise unknown_pattern(pattern)
    item, end = _item(pattern, start)
    return (set_of(chr(item)) if isinstance(item, int) else item), end


def unknown_pattern(pattern: str) -> Unsupported:
    return Unsupported(f"the pattern {pattern!r} is unknown")


def _negated(members: CharSet, is_negated: bool) -> CharSet:
    """numpy takes many times as long for `members ^ is_negated`."""
    return ~members if is_negated else members


def _item(pattern: str, start: int) -> tuple[CharSet | int, int]:
    """One code point or a named set, and where it ends."""
    if not pattern.startswith("\\", start):
        return ord(pattern[start]), start + 1
    if named := _PROPERTY.match(pattern, start):
        letter, caret, name = named.groups()
        negated = (letter == "P") != bool(caret)
        return _negated(_property(name), negated), named.end()
    if (code := _CODE.match(pattern, start)) and (value := int(code[code.lastindex or 0], 16)) < 0x110000:
        return value, code.end()
    letter = pattern[start + 1 : start + 2]
    if letter in ("s", "S", "d", "D"):
        return _negated(char_class(letter.lower()), letter.isupper()), start + 2
    if letter in ("w", "W"):
        return _negated(char_class("[w]"), letter.isupper()), start + 2
    if letter in _CONTROLS or (letter and not (letter.isascii() and letter.isalnum())):
        return ord(_CONTROLS.get(letter, letter)), start + 2
    raise unknown_pattern(pattern)


def _property(name: str) -> CharSet:
    """The tables have the common ones. Stock is asked for any other, which takes a moment."""
    if name[0].isupper():  # the other tables are not Oniguruma's properties
        with suppress(KeyError):
            return char_class(name)
    everything = np.r_[:0xD800, 0xE000:0x110000].astype(np.uint32).tobytes().decode("utf-32-le")
    others = tokenizers.decoders.Replace(tokenizers.Regex(rf"\P{{{name}}}+"), "")
    return set_of(others.decode([everything]))


def _group(pattern: str, position: int) -> tuple[CharSet, int]:
    members, position = parse_class(pattern, position)
    while pattern.startswith("|", position):
        others, position = parse_class(pattern, position + 1)
        members = members | others
    if not pattern.startswith(")", position):
        raise unknown_pattern(pattern)
    return members, position + 1


def _brackets(pattern: str, position: int) -> tuple[CharSet, int]:
    negated = pattern.startswith("^", position)
    members, position = _union(pattern, position + negated)
    while pattern.startswith("&&", position):
        others, position = _union(pattern, position + 2)
        members &= others
    return _negated(members, negated), position + 1


def _union(pattern: str, start: int) -> tuple[CharSet, int]:
    """The characters, ranges and nested classes inside brackets, up to the next ] or &&."""
    members, position = set_of(""), start
    while not pattern.startswith(("]", "&&"), position):
        if position >= len(pattern) or pattern.startswith("[:", position):
            raise unknown_pattern(pattern)
        nested = pattern[position] == "["
        low, position = _brackets(pattern, position + 1) if nested else _item(pattern, position)
        high = low
        if pattern.startswith("-", position) and pattern[position + 1 : position + 2] not in ("]", ""):
            if pattern.startswith(("[", "&&"), position + 1) or not isinstance(low, int):
                raise unknown_pattern(pattern)
            high, position = _item(pattern, position + 1)
            if not isinstance(high, int) or high < low:
                raise unknown_pattern(pattern)
        if isinstance(low, int):
            members[low : int(high) + 1] = True
        else:
            members |= low
    if position == start:
        raise unknown_pattern(pattern)
    return members, position
