"""The Encoding objects behind word_ids(), tokens() and char_to_token(), made by stock when first read."""

from collections import UserList
from collections.abc import Sequence
from typing import Any

from tokenizers import Encoding
from transformers import BatchEncoding

from vllm_fasttok.hf.calls.plan import Plan
from vllm_fasttok.hf.report import count_fallback
from vllm_fasttok.hf.tracking.snapshot import Snapshot
from vllm_fasttok.hf.tracking.tracker import EditTracker

Call = tuple[EditTracker, Snapshot, Plan, Sequence[str], Sequence[str] | None]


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
        tracker, snapshot, plan, texts, pairs = self._call
        inputs = texts if pairs is None else list(zip(texts, pairs, strict=True))
        count_fallback("encodings")
        with tracker.lock:
            self.data = snapshot.stock_encodings(inputs, plan.settings, plan.options.add_special_tokens)
        return self.data

    def __copy__(self) -> Any:
        return list(self.data)

    def __reduce__(self) -> Any:
        return list, (self.data,)


def _encodings_as_list(batch: Any) -> Any:
    encodings = _stock_encodings.fget(batch)
    return encodings.data if type(encodings) is LazyEncodings else encodings


# Results must be of stock's very class, and `encodings` a real list, so that property is wrapped in the
# class. For a batch that stock made, it gives what it gave before.
_stock_encodings = vars(BatchEncoding)["encodings"]
BatchEncoding.encodings = property(_encodings_as_list, doc=_stock_encodings.__doc__)  # type: ignore[method-assign, assignment]
