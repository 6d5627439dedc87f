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

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_classes import NOTHING, CharSet, overlap, set_of
from vllm_fasttok.core.compile.regex import (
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
_SPELLED_OUT = {False: "'[sdmt]|'ll|'[rv]e", True: "'[sSſ]|'[dD]|'[mM]|'[tT]|'[lL][lL]|'[rRvV][eE]"}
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
    """An ft_choice: either literals, or the classes and the other fields."""

    literals: Sequence[str] = ()
    classes: dict[str, CharSet] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)

    def union(self, *names: str) -> CharSet:
        chosen = NOTHING
        for name in self.classes.keys() & names:
            chosen = chosen | self.classes[name]
        return chosen

    def takes_every_member(self) -> bool:
        """Whether it matches wherever a member stands."""
        conditions = self.fields.keys() & {"start", "ending"} or self.fields.get("tail_least")
        return self.fields.get("least") == 1 and not conditions


def parse_choices(pattern: str) -> list[Choice]:
    for spelling, any_case in CONTRACTIONS.items():
        if pattern.startswith(f"{spelling}|"):
            pattern = _SPELLED_OUT[any_case] + pattern.removeprefix(spelling)
    choices: list[Choice] = []
    listed: list[str] = []
    for part in alternatives(pattern, open_groups=True):
        if repeated := _ONE_CHARACTER_REPEATED.fullmatch(part):
            choices += _runs_of_each(one_class(repeated[1]), pattern)
        elif not (spelled := literals(part)):
            choices.append(_choice(part))
        elif choices and choices[-1].literals:
            listed += spelled
        else:
            choices.append(Choice(listed := spelled))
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
        return Choice((), {"members": members, "edge": edge}, {"ending": "FT_ENDS_AFTER_EDGE"})
    prefix = found.pop(0) if shape(found[:1]) == "?" else None
    require(len(found) in (1, 2) and found[0].least)
    run = found[0]
    choice = Choice((), {"members": run.members}, {"least": run.least, "most": run.most})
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
    require(not members[0xD800:0xE000].any())
    return [
        Choice((), {"members": set_of(chr(code))}, {"least": 1, "most": 0})
        for code in np.flatnonzero(members)
    ]


def _with_ending(run: str, ending: str, edge: CharSet, **fields: Any) -> Choice:
    found = atoms(run)
    require(len(found) == 1 and found[0].least and not found[0].possessive)
    members, least, most, _ = found[0]
    fields |= {"least": least, "most": most, "ending": ending}
    return Choice((), {"members": members, "edge": edge}, fields)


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
    """An ft_choices, for a text translated by `exchange`. Characters in the same classes are one kind."""
    classes = [chosen for choice in choices for chosen in choice.classes.values()] or [NOTHING]
    classes = [chosen[BYTE_ALPHABET] for chosen in classes] if bytewise else classes
    changes = np.zeros(len(classes[0]), bool)
    for chosen in classes:
        changes[1:] |= chosen[1:] != chosen[:-1]
    starts = np.append(0, np.flatnonzero(changes))
    numbers: dict[tuple[bool, ...], int] = {}
    rows = zip(*(chosen[starts].tolist() for chosen in classes), strict=True)
    kinds = [numbers.setdefault(row, len(numbers)) for row in rows]
    if len(numbers) > _MAX_KINDS:
        raise Unsupported("a pattern with too many classes")
    masks = (sum(row[i] << kind for row, kind in numbers.items()) for i in range(len(classes)))

    items, alphabet = [], {*map(chr, BYTE_ALPHABET)}
    listed: list[str] = []
    for choice in choices:
        spelled = [literal for literal in choice.literals if not bytewise or alphabet.issuperset(literal)]
        item = {"least": 1, **choice.fields, "first_literal": len(listed), "literal_count": len(spelled)}
        items.append(item | {name: next(masks) for name in choice.classes})
        listed += [literal.translate(exchange) for literal in spelled]
    table = np.repeat(np.array(kinds, np.uint8), np.diff(starts, append=len(changes)))
    table[list(exchange)] = table[list(exchange.values())]
    return {
        "kinds": table,
        "items": items,
        "count": len(items),
        "literals": Strings.of(listed).byte_level() if bytewise else Strings.of(listed).utf8(),
    }
