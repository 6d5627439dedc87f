"""The stages for each kind of pre-tokenizer."""

from dataclasses import replace
from typing import Any

from vllm_fasttok.core.compile.char_sets import ANYTHING, set_of
from vllm_fasttok.core.compile.split.grammars import parse_grammar
from vllm_fasttok.core.compile.split.patterns import compile_split
from vllm_fasttok.core.compile.split.stage import Stage, run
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
        added = _stages_of(step, byte_level)
        if byte_level:
            # The core keeps the bytes, and classifies each as the character that stands for it.
            if step["type"] in ("ByteLevel", "Metaspace"):
                raise Unsupported(f"{step['type']} after ByteLevel")
            added = [replace(stage, bytewise=True) for stage in added]
        stages += added
        byte_level |= step["type"] == "ByteLevel"
    return stages, byte_level


def _stages_of(step: dict[str, Any], bytewise: bool) -> list[Stage]:
    match step["type"]:
        case "ByteLevel":
            prefix = [_prefix(" ", "always")] if step["add_prefix_space"] else []
            return prefix + ([parse_grammar(_BYTE_LEVEL_PATTERN)] if step["use_regex"] else [])
        case "Metaspace":
            split = [run(set_of(step["replacement"]), "FT_MERGED_WITH_NEXT", most=1)] if step["split"] else []
            return [_prefix(step["replacement"], step["prepend_scheme"]), *split]
        case "Split":
            return compile_split(step["pattern"], _BEHAVIORS[step["behavior"]], step["invert"], bytewise)
        case "Digits":
            return [run(char_class("numeric"), "FT_ISOLATED", most=int(step["individual_digits"]))]
        case "Punctuation":
            return [run(char_class("punctuation"), _BEHAVIORS[step["behavior"]], most=1)]
        case "CharDelimiterSplit":
            return [run(set_of(step["delimiter"]), "FT_REMOVED", most=1)]
        case "FixedLength" if 0 < step["length"] < 2**32:
            return [run(ANYTHING, "FT_ISOLATED", most=step["length"])]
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
