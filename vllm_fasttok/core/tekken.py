"""Mistral's Tekken tokenizers, which mistral_common runs on tiktoken.

The special tokens take the first ids, and tiktoken's ranks follow. No text gives a special token.
"""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from vllm_fasttok.core.cache.keys import digest_of


def tekkenizer_of(tokenizer: Any) -> Any:
    """The Tekkenizer inside transformers' MistralCommonBackend, or None for any other tokenizer."""
    if not any(kind.__name__ == "MistralCommonBackend" for kind in type(tokenizer).__mro__):
        return None
    inner = tokenizer.tokenizer.instruct_tokenizer.tokenizer
    return inner if type(inner).__name__ == "Tekkenizer" else None


class TekkenBackend:
    """A Tekkenizer with those methods of tokenizers.Tokenizer that the lean API and the commands use."""

    encode_special_tokens = False  # it makes no difference

    def __init__(self, tekkenizer: Any, adds_eos: bool = False) -> None:
        self._tekkenizer, self._adds_eos = tekkenizer, adds_eos

    @property
    def adds_eos(self) -> bool:
        return self._adds_eos

    @property
    def path(self) -> Path:
        return Path(self._tekkenizer.file_path)

    @property
    def encoding(self) -> Any:
        """The tiktoken.Encoding."""
        return self._tekkenizer._model

    def special_tokens(self) -> list[str]:
        """By id."""
        return [*map(self._tekkenizer.id_to_piece, range(self._tekkenizer.num_special_tokens))]

    def template(self) -> dict[str, Any]:
        ids = {"bos": self._tekkenizer.bos_id, "eos": self._tekkenizer.eos_id}
        bos, eos = ({"SpecialToken": {"id": name, "type_id": 0}} for name in ids)
        single = [bos, {"Sequence": {"id": "A", "type_id": 0}}, *[eos] * self._adds_eos]
        specials = {name: {"ids": [id_], "tokens": [self.id_to_token(id_)]} for name, id_ in ids.items()}
        return {"type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": specials}

    def encode(self, text: str, add_special_tokens: bool = True) -> Any:
        # The class's method, since an accelerated tokenizer has its own on the instance.
        encode = type(self._tekkenizer).encode
        return SimpleNamespace(
            ids=encode(self._tekkenizer, text, add_special_tokens, add_special_tokens and self._adds_eos)
        )

    def encode_batch_fast(self, texts: Sequence[str], add_special_tokens: bool = True) -> list[Any]:
        return [self.encode(text, add_special_tokens) for text in texts]

    def decode(self, ids: Any, skip_special_tokens: bool = False) -> str:
        """Unknown ids are dropped, as tokenizers does."""
        from mistral_common.tokens.tokenizers.base import SpecialTokenPolicy

        policy = SpecialTokenPolicy.IGNORE if skip_special_tokens else SpecialTokenPolicy.KEEP
        size = self.get_vocab_size()
        text: str = self._tekkenizer.decode([int(id_) for id_ in ids if id_ < size], policy)
        return text

    def get_vocab_size(self) -> int:
        return int(self._tekkenizer.n_words)

    def id_to_token(self, id_: int) -> str | None:
        return self._tekkenizer.id_to_piece(id_) if id_ < self.get_vocab_size() else None

    def token_to_id(self, token: str) -> int | None:
        tekkenizer = self._tekkenizer
        rank = tekkenizer._tekken_token2id_nospecial.get(token.encode())
        special = tekkenizer._special_tokens_reverse_vocab.get(token)
        return special if rank is None else rank + tekkenizer.num_special_tokens

    def get_vocab(self) -> dict[str, int]:
        """Tokens that are not whole characters share their strings, as in mistral_common."""
        return {token: id_ for id_, token in enumerate(self._tekkenizer.vocab())}

    def get_added_tokens_decoder(self) -> dict[int, Any]:
        return {id_: SimpleNamespace(content=token) for id_, token in enumerate(self.special_tokens())}

    def to_str(self) -> str:
        """Equal for tokenizers that give equal ids. Nothing loads it."""
        tekkenizer, model = self._tekkenizer, self._tekkenizer._model
        state = (tekkenizer._all_special_tokens, model._pat_str, model._mergeable_ranks, self._adds_eos)
        return f"Tekken {digest_of(ascii(state)).hex()}"

    def save(self, path: str, pretty: bool = True) -> None:
        """As a tokenizer.json, by transformers' conversion."""
        from transformers.integrations.mistral import convert_tekken_tokenizer

        convert_tekken_tokenizer(str(self.path)).backend_tokenizer.save(path, pretty)
