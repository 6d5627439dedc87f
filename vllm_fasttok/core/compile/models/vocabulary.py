"""A vocabulary by id, within the core's limit."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.compile.strings import Strings, find_among
from vllm_fasttok.core.errors import Unsupported


def check_id_count(count: int) -> None:
    if count > lib.FT_MAX_IDS:
        raise Unsupported(f"ids of {lib.FT_MAX_IDS} or more")


def tokens_by_id(vocab: Mapping[bytes, int], least_count: int = 0) -> list[bytes | None]:
    """With None for an id that has no token."""
    ids = list(vocab.values())
    count = max(max(ids, default=-1) + 1, least_count)
    check_id_count(count)
    if count == len(ids) and ids == list(range(count)):
        return list(vocab)
    return list(map(dict(zip(ids, vocab, strict=True)).get, range(count)))


class Vocabulary:
    """A model's tokens by id. A *hole* is an id that has no token, and its string is empty.

    A look-up is a pass over all the tokens, so ask for many at once.
    """

    def __init__(
        self, tokens: Strings, holes: Sequence[int] = (), scores: NDArray[Any] | None = None
    ) -> None:
        self.tokens, self.holes, self.scores = tokens, list(holes), scores
        self.texts = tokens.utf8()

    @classmethod
    def by_id(cls, tokens: Strings, ids: NDArray[Any]) -> "Vocabulary":
        count = int(ids.max(initial=-1)) + 1
        check_id_count(count)
        if np.array_equal(ids, np.arange(count)):
            return cls(tokens)
        places = np.full(count, -1)
        places[ids.astype(np.intp)] = np.arange(len(ids))
        holes = np.flatnonzero(places < 0)
        if len(ids) + len(holes) != count:
            raise Unsupported("tokens that share an id")
        return cls(tokens.pick(places), holes.tolist())

    def __len__(self) -> int:
        return int(self.texts["count"]) - len(self.holes)

    def ids_of(self, tokens: Iterable[str]) -> dict[str, int]:
        """For those of the tokens that it has."""
        found, holes = find_among(self.texts, [token.encode() for token in tokens]), set(self.holes)
        return {token.decode(): id_ for id_, token in found.items() if id_ not in holes}

    def get(self, token: str | None, default: Any = None) -> Any:
        return default if token is None else self.ids_of([token]).get(token, default)

    def __contains__(self, token: Any) -> bool:
        return self.get(token) is not None
