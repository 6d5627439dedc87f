"""transformers' MistralCommonBackend over a tekken.json.

Its texts and its chats all reach tiktoken through Tekkenizer.encode, which is replaced on the instance.
"""

from functools import cached_property
from typing import Any

from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.scope import in_scope
from vllm_fasttok.core.stock import StockTekken
from vllm_fasttok.core.tekken import TekkenBackend, tekkenizer_of
from vllm_fasttok.core.tokenizer import Tokenizer
from vllm_fasttok.hf.report import count_fallback

_WITH_BOS, _WITHOUT_BOS = Options(True), Options(False)


class FastEncode:
    """Stands in for one Tekkenizer's encode method."""

    def __init__(self, tekkenizer: Any) -> None:
        self._tekkenizer = tekkenizer

    @cached_property
    def core(self) -> Tokenizer:
        backend: Any = TekkenBackend(self._tekkenizer)
        return Tokenizer(StockTekken(backend))

    def __call__(self, s: str, bos: bool, eos: bool) -> list[int]:
        reason = "pipeline"
        if engine := self.core.engine:
            try:
                ids = engine.encode(s, in_scope(_WITH_BOS if bos else _WITHOUT_BOS))
            except (Declined, TypeError):  # tiktoken mends lone surrogates
                reason = "bad input"
            else:
                if eos:
                    ids.append(self._tekkenizer.eos_id)
                return ids
        count_fallback(reason)
        return type(self._tekkenizer).encode(self._tekkenizer, s, bos, eos)

    def __getstate__(self) -> dict[str, Any]:
        return {"_tekkenizer": self._tekkenizer}


class NativeTekken:
    """Comes before the model's class."""

    def _core(self) -> Tokenizer | None:
        """None if the Tekkenizer has been replaced since."""
        encode = getattr(tekkenizer_of(self), "encode", None)
        return encode.core if isinstance(encode, FastEncode) else None
