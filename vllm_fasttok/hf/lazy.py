"""The Encoding objects behind word_ids(), tokens() and char_to_token(), made by stock when first read."""

from collections import UserList
from collections.abc import Sequence
from typing import Any

from tokenizers import Encoding

from vllm_fasttok.hf.pipeline import Pipeline
from vllm_fasttok.hf.plan import Plan
from vllm_fasttok.hf.report import count_fallback
from vllm_fasttok.hf.snapshot import Snapshot

Call = tuple[Pipeline, Snapshot, Plan, Sequence[str], Sequence[str] | None]


class LazyEncodings(UserList[Encoding]):
    """Answers for the tokenizer as it was at the call, whatever has been set or added since."""

    _call: Call

    @classmethod
    def of(cls, call: Call) -> "LazyEncodings":
        self = cls.__new__(cls)
        self._call = call
        return self

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        pipeline, snapshot, plan, texts, pairs = self._call
        inputs = texts if pairs is None else list(zip(texts, pairs, strict=True))
        count_fallback("encodings")
        with pipeline.lock:
            self.data = snapshot.stock_encodings(inputs, plan.settings, plan.options.add_special_tokens)
        return self.data

    def __copy__(self) -> Any:
        return list(self.data)

    def __reduce__(self) -> Any:
        return list, (self.data,)
