"""Ids to text: stock's calls, answered by the core where it can."""

from functools import wraps
from typing import Any

import numpy as np
from transformers import TokenizersBackend

from vllm_fasttok.core.backends import has_own_decode
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.hf.report import count_fallback
from vllm_fasttok.hf.tracking.handles import WatchedBackend
from vllm_fasttok.hf.tracking.snapshot import Snapshot
from vllm_fasttok.hf.tracking.tracker import tracker_of

_BAD_IDS = (Declined, TypeError, OverflowError, ValueError)
_ONE_ID = (int, np.integer)


def _depth(ids: Any) -> int:
    """1 for a row of ids and 2 for rows, as far as the first one tells; the core checks the others."""
    if type(ids) is list:
        kind = type(ids[0]) if ids else int
        return 1 if kind is int or issubclass(kind, np.integer) else 2 if kind is list else 0
    if type(ids) is np.ndarray and ids.dtype.kind in "iu" and ids.size:
        return ids.ndim
    return 0


class NativeDecoding(WatchedBackend):
    """Stock converts every id in Python before it reaches _decode, so the outer calls try the core first."""

    _has_plain_decode: bool  # the model's class overrides neither decode nor _decode

    @wraps(TokenizersBackend.decode)
    def decode(self, token_ids: Any, skip_special_tokens: Any = False, **kwargs: Any) -> Any:
        ids = token_ids if type(token_ids) is list or not isinstance(token_ids, _ONE_ID) else [token_ids]
        depth = _depth(ids) if self._has_plain_decode else 0
        # Versions of transformers differ on whether rows follow the tokenizer's own setting for the clean-up.
        if depth == 1 or (depth == 2 and (kwargs or not self.clean_up_tokenization_spaces)):
            result = self._decode_natively(ids, depth, skip_special_tokens, kwargs)
            if result is not None:
                return result
        return super().decode(token_ids, skip_special_tokens, **kwargs)

    @wraps(TokenizersBackend.batch_decode)
    def batch_decode(
        self,
        sequences: Any,
        skip_special_tokens: Any = False,
        clean_up_tokenization_spaces: Any = None,
        **kwargs: Any,
    ) -> Any:
        kwargs["clean_up_tokenization_spaces"] = clean_up_tokenization_spaces
        if self._has_plain_decode:
            rows = sequences.tolist() if hasattr(sequences, "is_cuda") else sequences  # a torch tensor
            if _depth(rows) == 2:
                return self.decode(rows, skip_special_tokens, **kwargs)
        return super().batch_decode(sequences, skip_special_tokens, **kwargs)

    @wraps(TokenizersBackend._decode)
    def _decode(
        self,
        token_ids: Any,
        skip_special_tokens: Any = False,
        clean_up_tokenization_spaces: Any = None,
        **kwargs: Any,
    ) -> Any:
        kwargs["clean_up_tokenization_spaces"] = clean_up_tokenization_spaces
        ids = [token_ids] if type(token_ids) is int else token_ids
        text = self._decode_natively(ids, 1, skip_special_tokens, kwargs) if type(ids) is list else None
        if text is not None:
            return text
        count_fallback("decode")
        return super()._decode(token_ids, skip_special_tokens, **kwargs)

    def _decode_natively(self, ids: Any, depth: int, skip_special_tokens: Any, kwargs: dict[str, Any]) -> Any:
        """The text or texts, or None if stock must answer."""
        clean_up = kwargs.get("clean_up_tokenization_spaces")
        if type(skip_special_tokens) is not bool or len(kwargs) > ("clean_up_tokenization_spaces" in kwargs):
            return None
        if has_own_decode(self.__dict__["_tokenizer"]):
            return None
        tracker = tracker_of(self)
        snapshot = tracker.settled
        if snapshot is None:
            snapshot = tracker.current()
        if not snapshot or not (snapshot.has_decoder or tracker.prepare_decoder(snapshot)):
            return None
        result: Any
        try:
            if depth == 1:
                result = snapshot.engine.decode(ids, skip_special_tokens)
            else:
                result = snapshot.engine.decode_batch(list(ids), skip_special_tokens)
        except _BAD_IDS:
            return None
        if not (clean_up or self.clean_up_tokenization_spaces) or not self._cleans_up(snapshot, clean_up):
            return result
        clean = self.clean_up_tokenization
        return clean(result) if depth == 1 else [*map(clean, result)]

    def _cleans_up(self, snapshot: Snapshot, asked: Any = None) -> bool:
        if not (self.clean_up_tokenization_spaces if asked is None else asked):
            return False
        if (
            not snapshot.is_bpe
            or self.clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output
        ):
            return True
        if not snapshot.has_warned_of_clean_up:
            snapshot.has_warned_of_clean_up = True
            super()._decode([], clean_up_tokenization_spaces=True)  # for stock's warning that it skips this
        return False
