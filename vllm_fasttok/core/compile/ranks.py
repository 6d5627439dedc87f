"""A tiktoken Encoding to an ft_model_spec."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from vllm_fasttok.core.compile.added import AddedToken, added_token_traits, compile_added
from vllm_fasttok.core.compile.cuts import prove_cuts
from vllm_fasttok.core.compile.models.vocabulary import tokens_by_id
from vllm_fasttok.core.compile.post_processors import compile_templates
from vllm_fasttok.core.compile.regex.classes import unknown_pattern
from vllm_fasttok.core.compile.split.grammars import parse_grammar
from vllm_fasttok.core.compile.split.stage import pack_stages
from vllm_fasttok.core.compile.strings import Spec, pack_bytes
from vllm_fasttok.core.errors import Unsupported

# What tiktoken's regex engine reads otherwise than Oniguruma, or may: the members of \w and of most
# properties, two word boundaries, and two operators on classes.
_READ_OTHERWISE = re.compile(r"\\[wW<>]|\\[pP](?!\{(?:L[ultmo]?|M|Nd?|P|S|Han)\})|--|~~")


def compile_ranks(
    encoding: Any, first_id: int = 0, processors: Sequence[dict[str, Any]] = ()
) -> tuple[Spec, list[bytes | None], list[int]]:
    """The spec, each id's bytes, and the special ids.

    Tekken's encoding has no special tokens, its ids start at `first_id`, and it has a template.
    """
    ranks, specials = encoding._mergeable_ranks, encoding._special_tokens
    assert not (first_id and specials)
    if any(bytes([byte]) not in ranks for byte in range(256)):
        raise Unsupported("ranks that lack a byte")
    if any(longer.startswith(shorter) for shorter, longer in pairwise(sorted(specials))):
        raise Unsupported("special tokens of which one starts another")  # tiktoken picks by hash order
    if _READ_OTHERWISE.search(encoding._pat_str):
        raise unknown_pattern(encoding._pat_str)
    stages = [parse_grammar(encoding._pat_str, drops_gaps=True, possessive_counts=True)]
    added = [AddedToken(id_, text, text, special=True) for text, id_ in specials.items()]

    tokens = [None] * first_id + tokens_by_id(ranks, encoding.max_token_value + 1)
    id_count = len(tokens)
    encoded = pack_bytes([token or b"" for token in tokens])
    spec = {
        "traits": added_token_traits() | prove_cuts(added, [], stages).traits(),
        "raw_added": compile_added(added),
        "splits": pack_stages(stages),
        "split_count": len(stages),
        "bpe": {"tokens": encoded, "byte_level": True, "ranked_by_id": True, "ignore_merges": True},
        "id_count": id_count,
        "widths": np.diff(encoded["offsets"]),
        **compile_templates([*processors]),
    }
    for id_ in specials.values():
        tokens[id_] = encoding.decode_single_token_bytes(id_)
    return spec, tokens, [id_ for text, id_ in specials.items() if tokens[id_] == text.encode()]
