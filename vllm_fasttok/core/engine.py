"""The compiled pipeline that every interface calls. It is immutable, and any thread may use it.

A call raises TypeError for a text that is not a valid str, what stock raises for a bad id, and Declined where
stock itself fails (a truncation that cannot be met, an unknown character with no unk token). The caller then
repeats a declined call on stock, to give stock's own answer or error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from vllm_fasttok.core import _glue
from vllm_fasttok.core.binding import address, ffi, lib, simd
from vllm_fasttok.core.decoder import Decoder
from vllm_fasttok.core.lazy import batch, np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from vllm_fasttok.core.batch import Batch
    from vllm_fasttok.core.compile.edits import Basis


class Options(NamedTuple):
    """The settings of one call. Build them once and keep them.

    A new flag needs only a field of the same name in ft_options.
    """

    add_special_tokens: bool = True
    split_special_tokens: bool = False
    max_length: int | None = None  # as in tokenizers: counts the template's tokens too
    truncation: Literal["longest_first", "only_first", "only_second"] = "longest_first"
    truncate_left: bool = False
    reuse: bool = False  # keep the segments between added tokens, and reuse one after the same text
    cache_salt: str | None = None  # share segments only with this salt, and leave no word in the word cache
    with_layout: bool = False  # fill Batch.type_ids and Batch.special_mask
    with_spans: bool = False  # fill Batch.spans
    private: bool = False  # neither read nor write any cache that outlives the call, whatever `reuse` says
    stride: int = 0  # how many tokens a slice of a truncated text shares with the slice before
    with_overflow: bool = False  # a row for every slice, not only the first; fill Batch.sources
    with_details: bool = False  # fill Batch.records; see `detailed`


def detailed(options: Options) -> Options:
    """The options with all that records need."""
    return options._replace(with_spans=True, with_overflow=True, with_details=True)


_glue.bind_options(
    Options,
    [
        (Options._fields.index(name), ffi.offsetof("ft_options", name))
        for name, default in Options._field_defaults.items()
        if isinstance(default, bool)
    ],
    *map(Options._fields.index, ("max_length", "truncation", "stride", "cache_salt")),
)


class StockAnswers(NamedTuple):
    """What stock said when the engine was compiled, so that these questions need not load it."""

    vocab_size: int
    added_ids: dict[str, int]


class Engine:
    """One pipeline on the core. `decode`, `decode_batch` and `decode_utf8` are its Decoder's."""

    encode: Callable[..., list[int]]
    """encode(text, options, pair=None, /): the C method itself, so that a call costs no Python frame."""

    digest = b""  # of what it was compiled from, once it has passed its probe
    answers: StockAnswers | None = None

    def __init__(
        self,
        model: Any,
        id_count: int,
        decoder: Decoder,
        summary: str,
        get_basis: Callable[[], Basis | None],
    ) -> None:
        """`model` is an ft_model that frees itself, and all its ids are below `id_count`."""
        self.model, self.id_count, self.summary = model, id_count, summary
        self._get_basis = get_basis
        self._encoder = _glue.Encoder(address(model), model, id_count)
        self.encode = self._encoder.encode
        self.decoder = decoder
        self.decode = decoder.decode
        self.decode_batch = decoder.decode_batch
        self.decode_utf8 = decoder.decode_utf8

    @cached_property
    def basis(self) -> Basis | None:
        """Of an engine that can be edited."""
        return self._get_basis()

    def encode_batch(
        self,
        texts: Sequence[Any],
        options: Options,
        pairs: Sequence[Any] | None = None,
        pre_split: bool = False,
    ) -> Batch:
        """Encode each text, with its pair if it has one, into flat arrays.

        With `pre_split`, each text is a tuple of words.
        """
        return _batch(self._encoder.encode_batch(*_rows(texts, options, pairs, pre_split)), options)

    def encode_lists(
        self,
        texts: Sequence[Any],
        options: Options,
        pairs: Sequence[Any] | None = None,
        pre_split: bool = False,
    ) -> list[list[int]]:
        """The same as a list of ids for each text. It takes no overflow."""
        return self._encoder.encode_lists(*_rows(texts, options, pairs, pre_split))

    def encode_records(
        self,
        texts: Sequence[Any],
        options: Options,
        pairs: Sequence[Any] | None = None,
        pre_split: bool = False,
    ) -> list[bytes]:
        """All that stock knows of each text's tokens, overflow included. See native/python/part.h."""
        return self._encoder.encode_records(*_rows(texts, detailed(options), pairs, pre_split))

    def encode_utf8(self, data: Any, offsets: NDArray[np.integer], options: Options) -> Batch:
        """Encode the texts data[offsets[i] : offsets[i + 1]] of any buffer, as Arrow stores strings."""
        return _batch(self._encoder.encode_utf8(data, batch.hold_offsets(offsets), options), options)

    def describe(self) -> str:
        """The stages and the instruction set, on one line."""
        return f"native on {simd()}: {self.summary}"


def _rows(
    texts: Sequence[Any], options: Options, pairs: Sequence[Any] | None, pre_split: bool
) -> tuple[Any, ...]:
    firsts, seconds = batch.hold_texts(texts), () if pairs is None else batch.hold_texts(pairs)
    if pairs is not None and len(firsts) != len(seconds):
        raise ValueError(f"the batch has {len(firsts)} texts but {len(seconds)} pairs")
    return firsts, options, seconds, pre_split


def _batch(arrays: tuple[Any, ...], options: Options) -> Batch:
    ids, offsets, type_ids, special_mask, spans, sources, records = arrays
    return batch.Batch(
        np.frombuffer(ids, np.uint32),
        np.frombuffer(offsets, np.int64),
        np.frombuffer(type_ids, np.uint8) if options.with_layout else None,
        np.frombuffer(special_mask, np.uint8) if options.with_layout else None,
        np.frombuffer(spans, np.uint32).reshape(-1, 2) if options.with_spans else None,
        np.frombuffer(sources, np.int64) if options.with_overflow else None,
        records,
    )


def statistics() -> dict[str, int]:
    """The process's running totals: calls, bytes, tokens, nanoseconds, words, word_misses, reused_bytes."""
    totals = lib.ft_get_statistics()
    return {name: getattr(totals, name) for name, _ in ffi.typeof(totals).fields}
