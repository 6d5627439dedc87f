"""Pre-tokenizers to splitting stages."""

from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

from vllm_fasttok.core.compile.char_classes import set_of, unknown_pattern
from vllm_fasttok.core.compile.grammars import is_grammar, parse_grammar
from vllm_fasttok.core.compile.regex import alternatives, atoms, shape
from vllm_fasttok.core.compile.stages import Stage, run
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

_BYTE_LEVEL_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BEHAVIORS = {
    "Isolated": "FT_ISOLATED",
    "Removed": "FT_REMOVED",
    "MergedWithPrevious": "FT_MERGED_WITH_PREVIOUS",
    "MergedWithNext": "FT_MERGED_WITH_NEXT",
    "Contiguous": "FT_CONTIGUOUS",
}


def compile_pre_tokenizers(steps: list[dict[str, Any]]) -> tuple[list[Stage], bool]:
    """The stages, and whether the words reach the model in the byte alphabet."""
    stages, byte_level = [], False
    for step in steps:
        added = _stages_of(step)
        if byte_level:
            # The core keeps the bytes, and classifies each as the character that stands for it.
            if step["type"] == "ByteLevel" or any(
                s.kind != "FT_SPLIT_RUN" or s.fields.get("ends_line") for s in added
            ):
                raise Unsupported(f"this {step['type']} after ByteLevel")
            added = [replace(stage, bytewise=True) for stage in added]
        stages += added
        byte_level |= step["type"] == "ByteLevel"
    return stages, byte_level


def _stages_of(step: dict[str, Any]) -> list[Stage]:
    match step["type"]:
        case "ByteLevel":
            prefix = [_prefix(" ", "always")] if step["add_prefix_space"] else []
            return prefix + ([parse_grammar(_BYTE_LEVEL_PATTERN)] if step["use_regex"] else [])
        case "Metaspace":
            split = [run(set_of(step["replacement"]), "FT_MERGED_WITH_NEXT", most=1)] if step["split"] else []
            return [_prefix(step["replacement"], step["prepend_scheme"]), *split]
        case "Split":
            return _split(step["pattern"], _BEHAVIORS[step["behavior"]], step["invert"])
        case "Digits":
            return [run(char_class("numeric"), "FT_ISOLATED", most=int(step["individual_digits"]))]
        case "Punctuation":
            return [run(char_class("punctuation"), _BEHAVIORS[step["behavior"]], most=1)]
        case "CharDelimiterSplit":
            return [run(set_of(step["delimiter"]), "FT_REMOVED", most=1)]
        case "WhitespaceSplit":
            return [run(char_class("whitespace"), "FT_REMOVED", most=1)]
        case "Whitespace":
            return [
                run(char_class("regex_space"), "FT_REMOVED", most=1),
                run(char_class("regex_word"), "FT_ISOLATED", most=0),
            ]
        case "BertPreTokenizer":
            return [
                run(char_class("whitespace"), "FT_REMOVED", most=1),
                run(char_class("punctuation"), "FT_ISOLATED", most=1),
            ]
    raise Unsupported(f"the pre-tokenizer {step['type']}")


def _prefix(character: str, scheme: str) -> Stage:
    fields = {"prefix": ord(character), "replaced": ord(" "), "prepend": f"FT_PREPEND_{scheme.upper()}"}
    return Stage("FT_SPLIT_PREFIX", fields)


def _split(pattern: dict[str, str], behavior: str, invert: bool) -> list[Stage]:
    if literal := pattern.get("String"):
        if len(literal) == 1:
            return [run(set_of(literal), behavior, most=1, invert=invert)]
        return [Stage("FT_SPLIT_LITERAL", {"literal": literal, "behavior": behavior, "invert": invert})]

    regex = pattern.get("Regex", "")
    keeps_matches = behavior == "FT_REMOVED" and invert
    isolates = behavior == "FT_ISOLATED" or keeps_matches
    if is_grammar(regex) and isolates:
        return [parse_grammar(regex, drops_gaps=keeps_matches)]
    try:
        parts = alternatives(regex)
        if len(parts) == 1:
            return [_run(parts[0], behavior, invert)]
        if isolates:
            return _separate_runs([_run(part, "FT_ISOLATED", False) for part in parts], keeps_matches)
    except Unsupported:
        pass
    raise unknown_pattern(regex)


def _run(pattern: str, behavior: str, invert: bool) -> Stage:
    """An optional one-character prefix, a class with a repeat count, and an optional $."""
    ends_line = pattern.endswith("+$")
    found = atoms(pattern.removesuffix("$") if ends_line else pattern)
    prefix = found.pop(0).members if shape(found[:1]) == "?" and not found[0].possessive else None
    if not found or any(atom.possessive or not atom.least for atom in found):
        raise Unsupported
    # One class written several times, as in [0-9][0-9][0-9], is a count.
    if len(found) > 1 and (
        set(shape(found)) != {"1"} or any((a.members != found[0].members).any() for a in found)
    ):
        raise Unsupported
    members, least, most = found[0].members, found[0].least * len(found), found[0].most * len(found)
    # A prefix that is a member too would count towards a bound.
    if prefix is not None and (prefix & members).any() and (least, most) != (1, 0):
        raise Unsupported
    return run(members, behavior, most=most, least=least, prefix=prefix, ends_line=ends_line, invert=invert)


def _separate_runs(stages: list[Stage], keeps_matches: bool) -> list[Stage]:
    """Alternatives that share no character and always match their class cannot affect each other."""
    classes = [stage.planes[0] for stage in stages]
    union = reduce(or_, classes)
    plain = all(
        s.fields["least"] == 1 and not s.fields["prefixed"] and not s.fields["ends_line"] for s in stages
    )
    if not plain or union.sum() != sum(members.sum() for members in classes):
        raise Unsupported
    return [run(~union, "FT_REMOVED", most=1), *stages] if keeps_matches else stages
