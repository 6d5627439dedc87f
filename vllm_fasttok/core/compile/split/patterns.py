"""A Split's pattern to the quickest stages that express it exactly."""

import re
from contextlib import suppress

import numpy as np

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.char_sets import ANYTHING, overlap, set_of
from vllm_fasttok.core.compile.regex.classes import unknown_pattern
from vllm_fasttok.core.compile.regex.syntax import CLASS, alternatives, atoms, require, shape
from vllm_fasttok.core.compile.split.choices import Choice, parse_choices
from vllm_fasttok.core.compile.split.grammars import parse_grammar
from vllm_fasttok.core.compile.split.stage import Stage, choose, run
from vllm_fasttok.core.errors import Unsupported

# With X for the digits: (?=(X{3})+(?!X)), and |X{1,3}(?=(?:X{3})*(?!X)) with an unreachable |X{1,2} after it
_GROUP_STARTS = re.compile(rf"\(\?=\((?:\?:)?(?P<group>(?P<x>{CLASS})\{{\d+\}})\)\+(?P<edge>.+)\)")
_GROUPED_DIGITS = re.compile(
    rf"(?P<groups>(?P<x>{CLASS})\{{1,(?P<size>\d)\}}\(\?=\(\?:(?P=x)\{{(?P=size)\}}\)\*\(\?!(?P=x)\)\))"
    r"(?:\|(?P=x)\{1,\d\})?(?=\|)"
)


def compile_split(pattern: dict[str, str], behavior: str, invert: bool, bytewise: bool) -> list[Stage]:
    """`bytewise` says that the stages come after ByteLevel."""
    if literal := pattern.get("String"):
        if len(literal) == 1:
            return [run(set_of(literal), behavior, most=1, invert=invert)]
        return [choose([Choice([literal])], behavior, invert)]

    regex = pattern.get("Regex", "")
    keeps_matches = behavior == "FT_REMOVED" and invert
    if not bytewise and (behavior == "FT_ISOLATED" or keeps_matches):
        with suppress(Unsupported):
            return _grammar(regex, keeps_matches)
    if behavior == "FT_ISOLATED" or (behavior == "FT_REMOVED" and not invert):
        with suppress(Unsupported):
            return [_empty_matches(regex)]
    with suppress(Unsupported):
        return [_run(regex, behavior, invert, bytewise)]
    with suppress(Unsupported):
        return [choose(parse_choices(regex), behavior, invert)]
    raise unknown_pattern(regex)


def _grammar(regex: str, drops_gaps: bool) -> list[Stage]:
    """Digits that are grouped from the right stay whole in the grammar, and a second stage splits them."""
    if not (found := _GROUPED_DIGITS.search(regex)):
        return [parse_grammar(regex, drops_gaps=drops_gaps)]
    before, whole_runs = regex[: found.start()], found["x"] + "+"
    require(before.endswith("|") and alternatives(before + whole_runs)[-1] == whole_runs)
    stage = parse_grammar(before + whole_runs + regex[found.end() :], drops_gaps=drops_gaps)
    groups = parse_choices(found["groups"])
    require(np.array_equal(stage.classes[lib.FT_NUMBER], groups[0].classes["members"]))
    require(not stage.fields["grammar"].get("han"))  # some Han characters are digits too
    return [stage, choose(groups, "FT_ISOLATED")]


def _empty_matches(regex: str) -> Stage:
    """An empty match splits the text. Matching what follows each one splits it at the same places."""
    if not regex:
        return run(ANYTHING, "FT_ISOLATED", most=1)
    found = require(_GROUP_STARTS.fullmatch(regex))
    groups = parse_choices(f"{found['group']}(?=(?:{found['group']})*{found['edge']})")
    require(len(groups) == 1)
    return choose(groups, "FT_MERGED_WITH_NEXT")


def _run(regex: str, behavior: str, invert: bool, bytewise: bool) -> Stage:
    """An optional one-character prefix, a class with a repeat count, and an optional $."""
    pattern, *others = alternatives(regex, open_groups=True)
    ends_line = pattern.endswith("+$")
    require(not others and not (ends_line and bytewise))
    found = atoms(pattern.removesuffix("$") if ends_line else pattern)
    prefix = found.pop(0).members if shape(found[:1]) == "?" and not found[0].possessive else None
    require(found and all(atom.least and not atom.possessive for atom in found))
    # One class written several times, as in [0-9][0-9][0-9], is a count.
    require(len(found) == 1 or set(shape(found)) == {"1"})
    require(all(np.array_equal(atom.members, found[0].members) for atom in found[1:]))
    members = found[0].members
    least, most = found[0].least * len(found), found[0].most * len(found)
    # A prefix that is a member too would count towards a bound.
    require(prefix is None or (least, most) == (1, 0) or not overlap(prefix, members))
    require(not (ends_line and most))
    return run(members, behavior, most=most, least=least, prefix=prefix, ends_line=ends_line, invert=invert)
