"""Recognises the GPT family of split regexes, as the switches of split/grammar.simd.c.

The alternatives are read in the grammar's order, with any classes in them. The kernel's rules assume certain
relations between those classes, and a pattern that breaks one is refused.
"""

from typing import Any

import numpy as np

from vllm_fasttok.core.compile.char_sets import NOTHING, SURROGATES, CharSet, overlap, set_of
from vllm_fasttok.core.compile.regex.classes import unknown_pattern
from vllm_fasttok.core.compile.regex.syntax import CONTRACTIONS, Atom, alternatives, atoms, require, shape
from vllm_fasttok.core.compile.split.stage import Stage
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

_NEWLINE_RUNS = (r"\s*[\r\n]+", r"\s*[\r\n]")


class _Grammar:
    """What has been read of a pattern so far."""

    def __init__(self) -> None:
        self.letter = NOTHING
        self.number = NOTHING
        self.other = NOTHING  # punctuation
        self.prefix = NOTHING  # one of these may lead a word
        self.upper = NOTHING  # letters that are only upper case, where words end as the case changes
        self.lower = NOTHING
        self.han = NOTHING
        self.ascii_words: list[Atom] = []
        self.switches: dict[str, Any] = {}  # the fields of ft_grammar


def parse_grammar(pattern: str, *, drops_gaps: bool = False, possessive_counts: bool = False) -> Stage:
    """With `drops_gaps` unmatched text would be removed, so the pattern must leave none."""
    grammar = _Grammar()
    try:
        parts = _take_spaces(alternatives(pattern, open_groups=True), grammar)
        parts = _take_contractions(parts, grammar)
        _read_classes([atoms(part, possessive_counts=possessive_counts) for part in parts], grammar)
        _check_classes(grammar, drops_gaps)
    except Unsupported:
        raise unknown_pattern(pattern) from None
    classes = [grammar.letter, grammar.number, char_class("s"), grammar.other, grammar.prefix]
    if grammar.switches.get("cased") or grammar.switches.get("han"):
        classes += [grammar.upper, grammar.lower]
    if grammar.switches.get("han"):
        classes.append(grammar.han)
    return Stage("FT_SPLIT_GRAMMAR", {"grammar": grammar.switches}, classes)


def _same(first: CharSet, second: CharSet) -> bool:
    return bool(np.array_equal(first, second))


def _apart(first: CharSet, second: CharSet) -> bool:
    return not overlap(first, second)


def _take_spaces(parts: list[str], grammar: _Grammar) -> list[str]:
    """Reads the alternatives for whitespace off the end, and returns the others."""
    require(len(parts) > 3 and parts[-2] == r"\s+(?!\S)" and parts[-1] in (r"\s+", r"\s"))
    parts = parts[:-2]
    if parts[-1] in _NEWLINE_RUNS:
        grammar.switches["newline_runs"] = True
        parts.pop()
    if parts[-1] == r"\s++$":
        grammar.switches["whole_trailing_space"] = True
        parts.pop()
    return parts


def _take_contractions(parts: list[str], grammar: _Grammar) -> list[str]:
    """Reads contractions that come first or that end the two cased words, and returns what is left."""
    for written, any_case in CONTRACTIONS.items():
        alone, suffix = alternatives(written), f"{written}?"
        words = [i for i, part in enumerate(parts) if written[0] == "(" and part.endswith(suffix)]
        if parts[: len(alone)] == alone:
            grammar.switches.update(contractions="FT_CONTRACTIONS_ALONE", any_case=any_case)
            return parts[len(alone) :]
        if words in ([0, 1], [1, 2]):
            require(all(shape(atoms(parts[i].removesuffix(suffix))) in ("?*+", "?+*") for i in words))
            grammar.switches.update(contractions="FT_CONTRACTIONS_ATTACHED", any_case=any_case)
            return [part.removesuffix(suffix) for part in parts]
    return parts


def _read_classes(parts: list[list[Atom]], grammar: _Grammar) -> None:
    switches, blank = grammar.switches, set_of(" ")
    require(len(parts) >= 2 and all(parts))
    if shape(parts[0]) == "+":
        grammar.han = parts.pop(0)[0].members
        switches["han"] = True
    if shape(parts[0]) == "1+":
        grammar.ascii_words = parts.pop(0)
        switches["ascii_words"] = True
    _read_words(parts, grammar)

    require(len(parts) in (1, 2))  # digits, which are optional, and then punctuation
    for part, switch in zip(reversed(parts), ("blank_before_other", "blank_before_number"), strict=False):
        if shape(part[:1]) == "?":
            require(_same(part.pop(0).members, blank))
            switches[switch] = True
    if len(parts) == 2:
        require(len(parts[0]) == 1 and parts[0][0].least == 1)
        grammar.number = parts[0][0].members
        switches["digits"] = parts[0][0].most

    require(shape(parts[-1]) in ("+", "+*"))
    grammar.other = parts[-1][0].members
    for tail in parts[-1][1:]:
        switches.update(newline_tail=True, slash_tail=bool(tail.members[ord("/")]))
        require(_same(tail.members, set_of("\r\n/" if switches["slash_tail"] else "\r\n")))


def _read_words(parts: list[list[Atom]], grammar: _Grammar) -> None:
    if [shape(part) for part in parts[:2]] == ["?*+", "?+*"]:
        first, second = parts.pop(0), parts.pop(0)
        require(
            all(
                _same(a.members, b.members) and not (a.possessive or b.possessive)
                for a, b in zip(first, second, strict=True)
            )
        )
        grammar.prefix, upper, lower = (atom.members for atom in first)
        grammar.letter = upper | lower
        grammar.upper = upper & ~lower
        grammar.lower = lower & ~upper
        grammar.switches["cased"] = True
    else:
        require(parts and shape(parts[0]) == "?+")
        prefix, letter = parts.pop(0)
        require(not prefix.possessive or _apart(prefix.members, letter.members))
        grammar.prefix, grammar.letter = prefix.members, letter.members


def _check_classes(grammar: _Grammar, drops_gaps: bool) -> None:
    """Requires the relations between the classes that the kernel assumes."""
    switches, space = grammar.switches, char_class("s")
    letter, other, prefix = grammar.letter, grammar.other, grammar.prefix
    punctuation, plain_letter = other & ~letter & ~grammar.han, letter & ~other
    require(_apart(space, letter | other | grammar.number | grammar.han))
    require(_apart(grammar.number, letter | other | prefix) and _apart(grammar.han, letter))
    require(_apart(prefix, set_of("\r\n") | grammar.upper | grammar.lower))
    require(_apart(other, grammar.upper | grammar.lower))
    # A combining mark after a space starts a word, so the word must be the one to take that space.
    require(prefix[ord(" ")] or not switches.get("blank_before_other") or _apart(letter, other))
    require(not switches.get("slash_tail") or punctuation[ord("/")])
    require(not (switches.get("han") and switches.get("blank_before_number")))
    if drops_gaps:
        matched = letter | other | grammar.number | grammar.han | space
        matched[SURROGATES] = True
        require(matched.all())
    if "contractions" in switches:
        require(punctuation[ord("'")] and _apart(set_of("stmdrevlSTMDREVLſ"), ~plain_letter))
    if grammar.ascii_words:
        ascii_only = np.arange(len(space)) < 128
        marks, letters = (atom.members for atom in grammar.ascii_words)
        require(_same(marks, other & ascii_only) and _same(letters, letter & ascii_only))
        require(_apart(other, letter | prefix) and not switches.keys() & {"cased", "han", "contractions"})
