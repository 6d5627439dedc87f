"""The Unigram and WordPiece models. `tokens` is the model's vocabulary as an ft_strings, by id."""

from operator import itemgetter
from typing import Any

import numpy as np

from vllm_fasttok.core.compile.strings import Spec
from vllm_fasttok.core.errors import Unsupported


def compile_unigram(model: dict[str, Any], tokens: Spec) -> Spec:
    """An ft_unigram_spec. The model's JSON is stock's own output, whose scores read back to the same bits."""
    vocab = model["vocab"]
    return {
        "tokens": tokens,
        "scores": np.fromiter(map(itemgetter(1), vocab), np.float64, len(vocab)),
        "score_count": len(vocab),
        "unknown_id": -1 if model["unk_id"] is None else model["unk_id"],
        "byte_fallback": model["byte_fallback"],
    }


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
    while any(token.startswith(prefix) for token in model["vocab"]):
        prefix *= 2
    return model | {
        "type": "WordPiece",
        "continuing_subword_prefix": prefix,
        "max_input_chars_per_word": 2**32,
    }
