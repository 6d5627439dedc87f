"""The Unigram model."""

from typing import Any

from vllm_fasttok.core.compile.strings import Spec


def compile_unigram(model: dict[str, Any], tokens: Spec) -> Spec:
    """An ft_unigram_spec. The model's JSON is stock's own output, whose scores read back to the same bits."""
    vocab = model["vocab"]
    return {
        "tokens": tokens,
        "scores": vocab.scores,
        "score_count": len(vocab),
        "unknown_id": -1 if model["unk_id"] is None else model["unk_id"],
        "byte_fallback": model["byte_fallback"],
    }
