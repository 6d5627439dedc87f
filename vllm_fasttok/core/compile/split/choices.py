"""Recognises the alternatives of a split pattern as the ft_choices of split/choices.c.

Each must have one of a few shapes, on which a regex engine would either never give a character back, or give
back a number that follows from the end of the run. Anything else is refused.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_sets import NOTHING, SURROGATES, CharSet, overlap, set_of
from vllm_fasttok.core.compile.regex.syntax import (
    CLASS,
    CONTRACTIONS,
    Atom,
    alternatives,
    atoms,
    literals,
    one_class,
    require,
    shape,
)
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET, Spec, Strings
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

_STARTS = {r"\A": "FT_STARTS_PIECE", r"\G": "FT_STARTS_SEARCH"}
_CONTRACTIONS_AS_LITERALS = {
    False: "'[sdmt]|'ll|'[rv]e",
    True: "'[sSſ]|'[dD]|'[mM]|'[tT]|'[lL][lL]|'[rRvV][eE]",
}
_MAX_KINDS = 64

# With X for the members: X{1,3}(?=(?:X{3})*\b), X+(?!\S), (?:X tail*(?:bridge X tail*)*)+ and (?:bridge?X)+
_BEFORE_GROUPS = re.compile(
    rf"(?P<run>(?P<x>{CLASS})\{{[\d,]+\}})"
    r"\(\?=(?P<open>\((?:\?[:>])?)?(?P=x)\{(?P<group>[1-9]\d{0,3})\}(?(open)\))(?P<sign>[*+])(?P<edge>.+)\)"
)
_ONE_CHARACTER_REPEATED = re.compile(rf"\(({CLASS})\)\\1\*")
_NOT_BEFORE = re.compile(rf"(?P<run>.*)\(\?!(?P<edge>{CLASS})\)")
_PHRASE = re.compile(
    rf"(?P<prefix>{CLASS}\?)?\(\?:(?P<x>{CLASS})(?P<tail>{CLASS})\*"
    rf"(?:\(\?:(?P<bridge>{CLASS})(?P=x)(?P=tail)\*\)\*)?\)\+"
)
_LINE_ENDS = re.compile(
    rf"\(\?:(?P<prefix>(?P<bridge>{CLASS})\?)(?P<x>{CLASS})\)\+(?:\(\?!(?P=prefix)(?P=x)\))?"
)


@dataclass(frozen=True)
class Choice:
    """An ft_choice, which is one alternative: either literals, or the classes and the other fields.

    A match is an optional `prefix`, a run of `members`, and then a run of `tail`. A `bridge` that a member
    follows lets the tail go on, as a space does in a phrase. An `edge` is what the ending looks for.
    """

    literals: list[str] = field(default_factory=list)
    classes: dict[str, CharSet] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)

    def union(self, *names: str) -> CharSet:
        chosen = NOTHING
        for name in self.classes.keys() & names:
            chosen = chosen | self.classes[name]
        return chosen

    def takes_every_member(self) -> bool:
        """Whether it matches wherever a member stands."""
        if "start" in self.fields or "ending" in self.fields or self.fields.get("tail_least"):
            return False
        return self.fields.get("least") == 1


def parse_choices(pattern: str) -> list[Choice]:
    for written, any_case in CONTRACTIONS.items():
        if pattern.startswith(f"{written}|"):
            pattern = _CONTRACTIONS_AS_LITERALS[any_case] + pattern.removeprefix(written)
    choices: list[Choice] = []
    for part in alternatives(pattern, open_groups=True):
        if repeated := _ONE_CHARACTER_REPEATED.fullmatch(part):
            choices += _runs_of_each(one_class(repeated[1]), pattern)
        elif not (texts := literals(part)):
            choices.append(_choice(part))
        elif choices and choices[-1].literals:  # literals in a row are one choice
            choices[-1].literals.extend(texts)
        else:
            choices.append(Choice(texts))
    require(len(choices) <= lib.FT_MAX_CHOICES)
    return choices


def _choice(part: str) -> Choice:
    if start := _STARTS.get(part[:2]):
        choice = _choice(part[2:])
        require("start" not in choice.fields)
        return replace(choice, fields={**choice.fields, "start": start})
    if found := _BEFORE_GROUPS.fullmatch(part):
        return _before_groups(found)
    if found := _PHRASE.fullmatch(part) or _LINE_ENDS.fullmatch(part):
        return _phrase(found.groupdict())
    if found := _NOT_BEFORE.fullmatch(part):
        choice = _with_ending(found["run"], "FT_ENDS_BEFORE_NO_EDGE", one_class(found["edge"]))
        require(not overlap(choice.classes["members"], choice.classes["edge"]))
        return choice
    return _plain(atoms(part))


def _plain(found: list[Atom]) -> Choice:
    if shape(found) in ("*1", "*+"):  # as in \s*[\r\n]+, which ends after the run's last newline
        members, edge = (atom.members for atom in found)
        require(not found[0].possessive and not overlap(edge, ~members))
        return Choice([], {"members": members, "edge": edge}, {"ending": "FT_ENDS_AFTER_EDGE"})
    prefix = found.pop(0) if shape(found[:1]) == "?" else None
    require(len(found) in (1, 2) and found[0].least)
    run = found[0]
    choice = Choice([], {"members": run.members}, {"least": run.least, "most": run.most})
    if prefix:
        require(not (prefix.possessive and overlap(prefix.members, run.members)))
        choice.classes["prefix"] = prefix.members
    for tail in found[1:]:
        require(not tail.least or run.least == run.most)  # or the run might have to give way to it
        choice.classes["tail"] = tail.members
        choice.fields.update(tail_least=tail.least, tail_most=tail.most)
    return choice


def _runs_of_each(members: CharSet, pattern: str) -> list[Choice]:
    r"""For (X)\1*, which must be the pattern's only group."""
    require(re.sub(CLASS, "", pattern).count("(") == 1 and np.count_nonzero(members) < lib.FT_MAX_CHOICES)
    require(not members[SURROGATES].any())
    return [
        Choice([], {"members": set_of(chr(code))}, {"least": 1, "most": 0})
        for code in np.flatnonzero(members)
    ]


def _with_ending(run: str, ending: str, edge: CharSet, **fields: Any) -> Choice:
    found = atoms(run)
    require(len(found) == 1 and found[0].least and not found[0].possessive)
    members, least, most, _ = found[0]
    fields |= {"least": least, "most": most, "ending": ending}
    return Choice([], {"members": members, "edge": edge}, fields)


def _before_groups(found: re.Match[str]) -> Choice:
    """The lookahead holds only where the run ends, since no member may follow the groups."""
    members, group = one_class(found["x"]), int(found["group"])
    if found["edge"] == r"\b":
        edge = char_class("w")
    elif found["edge"] in (r"\z", "$"):
        edge = ~set_of("\n" * (found["edge"] == "$"))
    elif allowed := re.fullmatch(rf"\(\?:({CLASS})\|\$\)", found["edge"]):
        edge = ~(one_class(allowed[1]) | set_of("\n"))
    else:
        edge = one_class(require(re.fullmatch(rf"\(\?!({CLASS})\)", found["edge"]))[1])
    choice = _with_ending(
        found["run"], "FT_ENDS_BEFORE_GROUPS", edge, group=group, needs_group=found["sign"] == "+"
    )
    require(0 < choice.fields["most"] <= group and not overlap(members, ~edge))
    return choice


def _phrase(parts: dict[str, Any]) -> Choice:
    choice = _plain(atoms((parts["prefix"] or "") + parts["x"]))
    choice.classes["tail"] = choice.classes["members"] | one_class(parts.get("tail", parts["x"]))
    if parts["bridge"]:
        choice.classes["bridge"] = one_class(parts["bridge"])
        require(not overlap(choice.classes["bridge"], choice.classes["tail"]))
    return choice


def first_characters(choices: Sequence[Choice]) -> CharSet:
    """Those at which a match may start."""
    firsts = set_of("".join(literal[0] for choice in choices for literal in choice.literals))
    for choice in choices:
        firsts |= choice.union("prefix", "members")
    return firsts


def pack_choices(choices: Sequence[Choice], bytewise: bool, exchange: dict[int, int]) -> Spec:
    """An ft_choices, for a text translated by `exchange`."""
    classes = [members for choice in choices for members in choice.classes.values()] or [NOTHING]
    if bytewise:
        classes = [members[BYTE_ALPHABET] for members in classes]
    kinds, masks = _number_kinds(classes)
    kinds[list(exchange)] = kinds[list(exchange.values())]

    alphabet = set(map(chr, BYTE_ALPHABET))
    items = []
    listed: list[str] = []
    for choice in choices:
        possible = [literal for literal in choice.literals if not bytewise or alphabet.issuperset(literal)]
        item = {"least": 1, **choice.fields, "first_literal": len(listed), "literal_count": len(possible)}
        for name in choice.classes:
            item[name] = masks.pop(0)
        items.append(item)
        listed += [literal.translate(exchange) for literal in possible]
    strings = Strings.of(listed)
    return {
        "kinds": kinds,
        "items": items,
        "count": len(items),
        "literals": strings.byte_level() if bytewise else strings.utf8(),
    }


def _number_kinds(classes: Sequence[CharSet]) -> tuple[NDArray[np.uint8], list[int]]:
    """Characters that are in the same classes are of one *kind*. Returns each character's kind, and each
    class as a mask with a bit for each of its kinds."""
    changes = np.zeros(len(classes[0]), bool)
    for members in classes:
        changes[1:] |= members[1:] != members[:-1]
    range_starts = np.append(0, np.flatnonzero(changes))
    memberships = list(zip(*(members[range_starts].tolist() for members in classes), strict=True))
    kind_of = {membership: kind for kind, membership in enumerate(dict.fromkeys(memberships))}
    if len(kind_of) > _MAX_KINDS:
        raise Unsupported("a pattern with too many classes")
    range_kinds = np.array([kind_of[membership] for membership in memberships], np.uint8)
    masks = [sum(membership[i] << kind for membership, kind in kind_of.items()) for i in range(len(classes))]
    return np.repeat(range_kinds, np.diff(range_starts, append=len(changes))), masks
