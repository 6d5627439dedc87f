"""Stock tokenizers that are kept as bytes, and loaded only when a call or a compile needs them.

The bytes are those that the engine's digest was taken from, whatever has become of the files since. Pickles
name these classes.
"""

from pathlib import Path
from typing import Any

import tokenizers

from vllm_fasttok.core.backends import _wrap_as_clip, restore_backend
from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.cache.engines import find_engine
from vllm_fasttok.core.cache.keys import digest_of
from vllm_fasttok.core.collector import collector_paused
from vllm_fasttok.core.engine import Engine, StockAnswers
from vllm_fasttok.core.files import parse_file
from vllm_fasttok.core.json_lists import ListReading
from vllm_fasttok.core.stock import StockBackend, StockTekken
from vllm_fasttok.core.tekken import TekkenBackend


class Deferred(StockBackend):
    has_own_decode = splits_special_tokens = False

    _digest: bytes
    _loaded: Any = None
    _engine: Engine | None = None

    def _load(self) -> Any:
        raise NotImplementedError

    @property
    def _backend(self) -> Any:  # type: ignore[override]
        """Two threads may both load it. A lock would stay held in a process that is forked meanwhile."""
        if self._loaded is None:
            self._loaded = self._load()
        return self._loaded

    def preloaded(self, backend: Any, engine: Engine) -> "Deferred":
        """For a caller that has both already."""
        self._loaded, self._engine = backend, engine
        return self

    def compile(self) -> Engine:
        self._engine = self._engine or find_engine(self._digest) or self._compile()
        return self._engine

    @property
    def _answers(self) -> StockAnswers | None:
        return self._engine.answers if self._engine else None

    def _compile(self) -> Engine:
        return super().compile()

    def vocab_size(self) -> int:
        return self._answers.vocab_size if self._answers else super().vocab_size()

    def token_to_id(self, token: str | bytes) -> int | None:
        if self._answers and type(token) is str and token in self._answers.added_ids:
            return self._answers.added_ids[token]
        return super().token_to_id(token)


class DeferredFile(Deferred):
    """The bytes of a tokenizer.json."""

    def __init__(self, data: bytes, name: str = "the pickled file") -> None:
        self._data, self._name, self._digest = data, name, digest_of("file", data)

    def _load(self) -> tokenizers.Tokenizer:
        return parse_file(self._data, self._name)

    @collector_paused()
    def _compile(self) -> Engine:
        lib.ft_prime_heap()  # so that the compiler and stock reuse the pages that they free
        reading = ListReading(self._data, rounds_as_stock=True)
        reading.start()
        from vllm_fasttok.core.loading import compile_file  # here, since a cached engine needs no compiler

        return compile_file(self._digest, reading, lambda: self._backend)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeferredFile, (self._data,)


class DeferredBackend(Deferred):
    """A backend's own JSON, with what that loses."""

    def __init__(
        self, data: Any, digest: bytes, added: list[Any], splits: bool, has_own_decode: bool
    ) -> None:
        """`digest` is its engine's, and `added` has the fields of each AddedToken."""
        self._data, self._digest, self._added = data, digest, added
        self.splits_special_tokens, self.has_own_decode = splits, has_own_decode

    def _load(self) -> tokenizers.Tokenizer:
        from vllm_fasttok.core.assembly import AddedToken, assemble, read_stages  # here, as above

        plain = restore_backend(str(self._data, "utf-8"))
        backend = assemble(plain.model, read_stages(plain), [AddedToken(*token) for token in self._added])
        backend.encode_special_tokens = self.splits_special_tokens
        if self.has_own_decode:
            _wrap_as_clip(backend)
        return backend

    def __reduce__(self) -> tuple[Any, ...]:
        flags = self.splits_special_tokens, self.has_own_decode
        return DeferredBackend, (bytes(self._data), self._digest, self._added, *flags)


class DeferredTekken(Deferred, StockTekken):
    """The bytes of a tekken.json. It pickles as what it loads."""

    def __init__(self, data: Any, digest: bytes, adds_eos: bool) -> None:
        self._data, self._digest, self._adds_eos = data, digest, adds_eos

    def _load(self) -> TekkenBackend:
        import tempfile

        from mistral_common.tokens.tokenizers.tekken import Tekkenizer

        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "tekken.json")
            path.write_bytes(self._data)
            return TekkenBackend(Tekkenizer.from_file(path), self._adds_eos)
