"""Compiles the model, which turns a word into ids.

`model` is its JSON, with the lists as listed.py gives them. `encode` turns strings into the bytes that the
core meets in a text: an ft_strings.
"""

from collections.abc import Callable
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.compile.models import bpe
from vllm_fasttok.core.compile.models.unigram import compile_unigram
from vllm_fasttok.core.compile.models.wordpiece import compile_wordpiece
from vllm_fasttok.core.compile.strings import Spec, Strings

Encode = Callable[[Strings], Spec]


def compile_model(
    model: dict[str, Any], tokens: Strings, encode: Encode, byte_level: bool, id_count: int
) -> Spec:
    """The model's fields of ft_model_spec."""
    encoded = encode(tokens)
    if model["type"] == "BPE":
        spec = bpe.compile_bpe(model, encoded, encode, byte_level)
    elif model["type"] == "Unigram":
        spec = {"unigram": compile_unigram(model, encoded), "may_decline": model["unk_id"] is None}
    else:
        lacks_unk = model["unk_token"] not in model["vocab"]
        spec = {"wordpiece": compile_wordpiece(model, encoded), "may_decline": lacks_unk}
    return spec | {"widths": _widths(model, tokens, encode, encoded, id_count)}


def _widths(
    model: dict[str, Any], tokens: Strings, encode: Encode, encoded: Spec, id_count: int
) -> NDArray[np.uint32]:
    """How many bytes of a word each token covers, from which the core finds offsets. 0 where that varies."""
    widths = np.zeros(id_count, np.uint32)
    widths[: encoded["count"]] = np.diff(encoded["offsets"])

    def shorten(ids: NDArray[np.intp], affix: str) -> None:
        widths[ids] -= np.minimum(widths[ids], encode(Strings.of([affix]))["size"])

    if model["type"] == "WordPiece":
        prefix = model["continuing_subword_prefix"]
        shorten(tokens.with_affix(prefix, at_end=False), prefix)
    elif model["byte_fallback"]:
        is_byte = map(set(bpe.BYTE_TOKENS).__contains__, tokens.starting_with("<0x"))
        byte_ids = list(compress(tokens.with_affix("<0x", at_end=False), is_byte))
        widths[byte_ids] = 1 if model["type"] == "BPE" else 0
    elif suffix := model.get("end_of_word_suffix"):
        shorten(bpe.word_ends(tokens, suffix), suffix)
    unk = model["unk_id"] if model["type"] == "Unigram" else model["vocab"].get(model["unk_token"])
    if unk is not None:
        widths[unk] = 0
    return widths
