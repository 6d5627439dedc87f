"""The lean API."""

from __future__ import annotations

import logging
import operator
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tokenizers

from vllm_fasttok.core import _glue
from vllm_fasttok.core.culprits import check_ids, check_texts, read_utf8
from vllm_fasttok.core.engine import Engine, Options
from vllm_fasttok.core.errors import Declined, Unsupported
from vllm_fasttok.core.lazy import batch, np
from vllm_fasttok.core.pretrained import open_file, open_pretrained
from vllm_fasttok.core.stock import StockBackend, StockTiktoken, adapter_of
from vllm_fasttok.core.stream import DecodeStream

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vllm_fasttok.core.batch import Batch

logger = logging.getLogger("vllm_fasttok")

_FOR_STOCK = (Declined, TypeError)  # stock raises its own error for bad text, or mends it as tiktoken does
_OPTIONS = [[Options(add, split) for split in (False, True)] for add in (False, True)]


class Tokenizer:
    """Text to ids and back. Immutable, and usable from any number of threads.

    Its results equal those of the stock library (tokenizers, tiktoken or mistral_common), which also serves
    any pipeline that the C core lacks.

    >>> tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")
    >>> tokenizer.encode("Hello, world")
    [15496, 11, 995]
    """

    def __init__(self, stock: tokenizers.Tokenizer | StockBackend | StockTiktoken) -> None:
        """Takes over a tokenizers.Tokenizer that has no padding or truncation."""
        self._stock = stock if isinstance(stock, StockBackend | StockTiktoken) else adapter_of(stock)
        self.engine: Engine | None = None
        self._with_template, self._without_template = (
            Options(flag, self._stock.splits_special_tokens) for flag in (True, False)
        )
        try:
            self.engine = self._stock.compile()
        except Unsupported as reason:
            self._why_stock = f"on the stock tokenizer, because of {reason}"
            logger.warning("vllm-fasttok stays %s", self._why_stock)

    @classmethod
    def from_pretrained(cls, name: str | Path, **kwargs: Any) -> Tokenizer:
        """The pipeline that transformers' AutoTokenizer configures for a hub name or a folder."""
        return cls(open_pretrained(name, **kwargs).stock)

    @classmethod
    def from_file(cls, path: str | Path) -> Tokenizer:
        """A tokenizer.json as tokenizers reads it, without its stored padding and truncation."""
        return cls(open_file(path))

    @classmethod
    def from_tiktoken(cls, encoding: Any) -> Tokenizer:
        """Equals encoding.encode(text, allowed_special="all")."""
        return cls(StockTiktoken(encoding))

    @property
    def is_native(self) -> bool:
        """Whether the C core serves this pipeline. If not, `describe` says why."""
        return self.engine is not None

    def describe(self) -> str:
        """The stages and the instruction set, or what keeps the pipeline on stock."""
        return self.engine.describe() if self.engine else self._why_stock

    @cached_property
    def vocab_size(self) -> int:
        """The number of tokens, the added ones included. For tiktoken it is `n_vocab`."""
        return self._stock.vocab_size()

    def token_to_id(self, token: str | bytes) -> int | None:
        """The id of a token as the vocabulary writes it, or None. tiktoken's may be given as bytes.

        >>> tokenizer.token_to_id("Ġworld")
        995
        """
        return self._stock.token_to_id(token)

    def id_to_token(self, id: int) -> str | bytes | None:
        """The token as the vocabulary writes it, which for tiktoken is bytes, or None for an unknown id.

        >>> tokenizer.id_to_token(995)
        'Ġworld'
        """
        if not 0 <= (number := operator.index(id)) < 1 << 32:
            raise OverflowError(f"the id {number} is outside 0 to 2**32 - 1")
        return self._stock.id_to_token(number)

    def options(self, add_special_tokens: bool, split_special_tokens: bool | None = None) -> Options:
        """What makes the engine encode as this tokenizer does."""
        if split_special_tokens is None:
            return self._with_template if add_special_tokens else self._without_template
        return _OPTIONS[bool(add_special_tokens)][bool(split_special_tokens)]

    def encode(
        self,
        text: str,
        add_special_tokens: bool = True,
        # Meant as keywords. After a *, each default would cost every call a look-up in a dict.
        split_special_tokens: bool | None = None,
        reuse: bool = False,
        cache_salt: str | None = None,
    ) -> list[int]:
        """The ids of one text.

        With `split_special_tokens`, a special token in the text counts as ordinary text, as in tiktoken's
        encode_ordinary. With `reuse`, a chat that is sent again with more turns costs about its new turns. A
        call with a `cache_salt` shares turns only with that salt, and leaves no other trace.

        >>> tokenizer.encode("Hello, world")
        [15496, 11, 995]
        """
        options = self._with_template if add_special_tokens else self._without_template
        if split_special_tokens is not None:
            options = self.options(add_special_tokens, split_special_tokens)
        if reuse or cache_salt is not None:
            options = Options(
                add_special_tokens, options.split_special_tokens, reuse=reuse, cache_salt=cache_salt
            )
        if self.engine is not None:
            try:
                encode = self.engine.encode  # Python is slow to call an attribute as if it were a method
                return encode(text, options)
            except _FOR_STOCK:
                if cache_salt is not None and not isinstance(cache_salt, str):
                    raise
        return self._encode_on_stock([text], options, is_batch=False)[0]

    def count(
        self, text: str, add_special_tokens: bool = True, *, split_special_tokens: bool | None = None
    ) -> int:
        """How many ids `encode` gives.

        >>> tokenizer.count("Hello, world")
        3
        """
        return len(self.encode(text, add_special_tokens, split_special_tokens=split_special_tokens))

    def encode_batch(
        self,
        texts: Any,
        add_special_tokens: bool = True,
        device: str = "cpu",
        *,
        split_special_tokens: bool | None = None,
    ) -> Batch:
        """The ids of a sequence of texts or an Arrow array of strings, in flat arrays.

        A large batch uses several threads, or with device="cuda" a GPU.

        >>> tokenizer.encode_batch(["Hello, world", "Hello"]).tolist()
        [[15496, 11, 995], [15496]]
        """
        if type(texts) is not list and type(texts).__module__.startswith("pyarrow"):
            from vllm_fasttok.core.arrow_texts import read_column  # here, since pyarrow is optional

            data, offsets = read_column(texts)
            return self.encode_utf8(
                data, offsets, add_special_tokens, device, split_special_tokens=split_special_tokens
            )
        texts, options = batch.hold_texts(texts), self.options(add_special_tokens, split_special_tokens)
        if (engine := self._engine_on(device)) is not None:
            try:
                return engine.encode_batch(texts, options)
            except _FOR_STOCK:
                pass
        return batch.Batch.of(self._encode_on_stock(texts, options, is_batch=True))

    def encode_utf8(
        self,
        data: Any,
        offsets: NDArray[np.integer],
        add_special_tokens: bool = True,
        device: str = "cpu",
        *,
        split_special_tokens: bool | None = None,
    ) -> Batch:
        """Encode the texts data[offsets[i] : offsets[i + 1]] of any buffer, as Arrow stores strings.

        Raises ValueError for offsets that descend or leave the data, and TypeError for bad UTF-8.

        >>> tokenizer.encode_utf8(b"Hello, world", np.array([0, 5, 12])).tolist()
        [[15496], [11, 995]]
        """
        options = self.options(add_special_tokens, split_special_tokens)
        if (engine := self._engine_on(device)) is not None:
            try:
                return engine.encode_utf8(data, offsets, options)
            except _FOR_STOCK:
                pass
        held = batch.hold_offsets(offsets)
        _glue.read_slices(data, held)  # checks the offsets
        return batch.Batch.of(self._stock.encode(read_utf8(data, held), options))

    def decode(self, ids: Any, skip_special_tokens: bool = False) -> str:
        """The text of a sequence or an array of ids. Unknown ids are dropped.

        >>> tokenizer.decode([15496, 11, 995])
        'Hello, world'
        """
        try:
            if self.engine is not None and not self._stock.has_own_decode:
                try:
                    return self.engine.decode(ids, skip_special_tokens)
                except Declined:
                    pass
            return self._stock.decode(ids, skip_special_tokens)
        except (OverflowError, TypeError):
            check_ids(ids)
            raise

    def decode_batch(self, rows: Batch | Sequence[Any], skip_special_tokens: bool = False) -> list[str]:
        """The text of each row.

        >>> tokenizer.decode_batch([[15496], [11, 995]])
        ['Hello', ', world']
        """
        rows = list(rows)
        try:
            if self.engine is not None and not self._stock.has_own_decode:
                try:
                    return self.engine.decode_batch(rows, skip_special_tokens)
                except Declined:
                    pass
            return [self._stock.decode(ids, skip_special_tokens) for ids in rows]
        except (OverflowError, TypeError):
            for row, ids in enumerate(rows):
                check_ids(ids, row)
            raise

    def decode_stream(self, skip_special_tokens: bool = False) -> DecodeStream:
        """A stream whose `.step(id)` gives the new text, or None while a character is incomplete.

        >>> stream = tokenizer.decode_stream()
        >>> [stream.step(id_) for id_ in (15496, 32485)]
        ['Hello', ' 🙂']
        """
        endings = self.engine.decoder.endings if self.engine and not self._stock.has_own_decode else None
        return DecodeStream(self.decode, skip_special_tokens, endings)

    def _encode_on_stock(self, texts: Sequence[str], options: Options, *, is_batch: bool) -> list[list[int]]:
        try:
            return self._stock.encode(texts, options)
        except (TypeError, UnicodeError):
            check_texts(texts, is_batch=is_batch)
            raise

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._stock,)

    def _engine_on(self, device: str) -> Any:
        if device == "cpu":
            return self.engine
        if not str(device).startswith("cuda"):
            raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", not {device!r}')
        try:
            from vllm_fasttok.gpu import encoder_for  # here, since it imports torch
        except ModuleNotFoundError as error:
            raise RuntimeError(f"device={device!r} needs torch and triton: {error}") from error
        return encoder_for(self, str(device))
