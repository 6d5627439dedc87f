"""The WordPiece and WordLevel models."""

from typing import Any

from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.errors import Unsupported


def compile_wordpiece(model: dict[str, Any], tokens: Spec) -> Spec:
    """An ft_wordpiece_spec."""
    prefix = model["continuing_subword_prefix"]
    if " " in prefix or "▁" in prefix:  # the two may have been exchanged in the tokens
        raise Unsupported("a WordPiece prefix with a space")
    return {
        "tokens": tokens,
        "prefix": prefix.encode(),
        "prefix_size": len(prefix.encode()),
        "max_characters": min(model["max_input_chars_per_word"], 2**32 - 1),
        "unknown_id": model["vocab"].get(model["unk_token"], -1),
    }


def as_wordpiece(model: dict[str, Any]) -> dict[str, Any]:
    """A WordLevel model is a WordPiece in which no token continues a word."""
    prefix = "\0"
    while model["vocab"].tokens.starting_with(prefix):
        prefix *= 2
    return model | {
        "type": "WordPiece",
        "continuing_subword_prefix": prefix,
        "max_input_chars_per_word": 2**32,
    }
