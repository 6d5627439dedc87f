"""Added tokens."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.collector import collector_paused
from vllm_fasttok.core.compile.char_sets import set_of
from vllm_fasttok.core.compile.strings import Spec, pack_bytes
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.core.unicode import char_class

_SPECIAL, _SINGLE_WORD, _LSTRIP, _RSTRIP = lib.FT_SPECIAL, lib.FT_SINGLE_WORD, lib.FT_LSTRIP, lib.FT_RSTRIP


class AddedToken(NamedTuple):
    id: int
    content: str
    pattern: str  # what decoding gives
    special: bool
    normalized: bool = False
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False

    @property
    def sought(self) -> str:
        """What is looked for in the text."""
        return self.pattern if self.normalized else self.content

    @property
    def flags(self) -> int:
        return (
            _SPECIAL * self.special
            + _SINGLE_WORD * self.single_word
            + _LSTRIP * self.lstrip
            + _RSTRIP * self.rstrip
        )


@collector_paused()
def read_added_tokens(backend: tokenizers.Tokenizer) -> list[AddedToken]:
    """Asks the live backend, whose JSON shows neither the normalized patterns nor that a token once added as
    special stays special when it is added again as ordinary."""
    tokens = sorted(backend.get_added_tokens_decoder().items())
    ordinary = [id_ for id_, token in tokens if not token.special]

    def any_skipped(ids: list[int]) -> bool:
        # Twice, since a decoder may drop what a lone token gives, such as a leading space.
        return bool(ids) and backend.decode(ids * 2, True) != backend.decode(ids * 2, False)

    still_special = {id_ for id_ in ordinary if any_skipped([id_])} if any_skipped(ordinary) else set()
    return [
        AddedToken(
            id_,
            token.content,
            backend.id_to_token(id_) or "",
            token.special or (id_ in still_special and backend.id_to_token(id_) == token.content),
            token.normalized,
            token.single_word,
            token.lstrip,
            token.rstrip,
        )
        for id_, token in tokens
    ]


def compile_added(tokens: Iterable[AddedToken], exchange: dict[int, int] | None = None) -> Spec:
    """An ft_added_spec, for a text translated by `exchange`."""
    listed = sorted((t.sought.translate(exchange or {}).encode(), t) for t in tokens)
    patterns = [pattern for pattern, _ in listed]
    if b"" in patterns or len(set(patterns)) < len(patterns):
        raise Unsupported("added tokens that normalize to the same text or to none")
    flags = [token.flags for _, token in listed]
    return {"tokens": pack_bytes(patterns), "ids": [token.id for _, token in listed], "flags": flags}


def added_token_traits() -> NDArray[np.uint8]:
    """The flags of ft_model_spec.traits that added tokens need."""
    traits = char_class("regex_word") * np.uint8(lib.FT_WORD_CHAR)
    traits[char_class("regex_space")] |= lib.FT_STRIP_CHAR
    traits[char_class("whitespace") | set_of("Ġ")] |= lib.FT_MARGIN_CHAR
    return traits
