"""A vocabulary as a list by id, within the core's limit."""

from collections.abc import Mapping
from typing import TypeVar

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.errors import Unsupported

Token = TypeVar("Token")


def check_id_count(count: int) -> None:
    if count > lib.FT_MAX_IDS:
        raise Unsupported(f"ids of {lib.FT_MAX_IDS} or more")


def tokens_by_id(vocab: Mapping[Token, int], least_count: int = 0) -> list[Token | None]:
    """With None for an id that has no token."""
    ids = list(vocab.values())
    count = max(max(ids, default=-1) + 1, least_count)
    check_id_count(count)
    if count == len(ids) and ids == list(range(count)):
        return list(vocab)
    return list(map(dict(zip(ids, vocab, strict=True)).get, range(count)))
