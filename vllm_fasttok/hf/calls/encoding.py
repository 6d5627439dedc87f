"""Text to ids: stock's calls, answered by the core where it can."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from transformers import BatchEncoding, TokenizersBackend
from transformers.tokenization_utils_base import TruncationStrategy
from transformers.utils import PaddingStrategy

from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.core.scope import in_scope
from vllm_fasttok.hf.calls.building import Columns, encode_columns, needs_arrays
from vllm_fasttok.hf.calls.columns import COLUMNS
from vllm_fasttok.hf.calls.inputs import Inputs, is_batch_of_words, read_texts, read_words
from vllm_fasttok.hf.calls.lazy_encodings import LazyRows
from vllm_fasttok.hf.calls.parts import NO_PADDING, Part
from vllm_fasttok.hf.calls.plan import make_plan
from vllm_fasttok.hf.report import count_fallback
from vllm_fasttok.hf.tracking.backend import Settings
from vllm_fasttok.hf.tracking.handles import WatchedBackend
from vllm_fasttok.hf.tracking.snapshot import Snapshot
from vllm_fasttok.hf.tracking.tracker import EditTracker, tracker_of

_NO_PADDING = PaddingStrategy.DO_NOT_PAD
_NO_TRUNCATION = TruncationStrategy.DO_NOT_TRUNCATE

# The options that stock's __call__ only passes on, with the defaults that _encode_plus has too.
_PASSED_ON = frozenset(
    {
        "text_pair",
        "add_special_tokens",
        "stride",
        "is_split_into_words",
        "return_overflowing_tokens",
        "sanitize_control_tokens",
        "pad_to_multiple_of",
        "padding_side",
        "return_tensors",
        *(column.argument for column in COLUMNS),
        "return_length",
        "verbose",
        "split_special_tokens",
    }
)
_CAN_SANITIZE = hasattr(TokenizersBackend, "_encode_without_added_tokens")  # older versions ignore the option
_STRATEGIES = frozenset({"padding", "truncation", "max_length"})
_SHORT_CALL = _PASSED_ON | _STRATEGIES

_BARE_OPTIONS = [[Options(add, split) for split in (False, True)] for add in (False, True)]
_BARE_SETTINGS = [Settings(None, None, split) for split in (False, True)]
_Encode = Callable[[Snapshot, Any, Options], Any]


def _encode_ids(snapshot: Snapshot, text: Any, options: Options) -> list[int]:
    return snapshot.engine.encode(text, options)


def _encode_tokens(snapshot: Snapshot, text: Any, options: Options) -> list[str]:
    (record,) = snapshot.encode_records(((text,), None, False), options)
    return Part(record, NO_PADDING).tokens


class NativeEncoding(WatchedBackend):
    """The outer calls skip stock's preparation where it changes nothing; all calls meet in _encode_plus."""

    _has_plain_encode: bool  # the model's class adds nothing between __call__ and _encode_plus
    _has_own_conversion: bool  # it overrides a step inside stock's _encode_plus

    @wraps(TokenizersBackend.__call__)
    def __call__(self, text: Any = None, *args: Any, **kwargs: Any) -> Any:
        if args or text is None or not self._has_plain_encode or not _SHORT_CALL.issuperset(kwargs):
            return super().__call__(text, *args, **kwargs)
        return self._call_directly(text, kwargs)

    @wraps(TokenizersBackend.encode)
    def encode(self, text: Any, *args: Any, **kwargs: Any) -> Any:
        if args or not self._has_plain_encode or not _SHORT_CALL.issuperset(kwargs):
            return super().encode(text, *args, **kwargs)
        if not kwargs or (len(kwargs) == 1 and "add_special_tokens" in kwargs):
            ids = self._encode_bare(text, kwargs.get("add_special_tokens", True), _encode_ids)
            if ids is not None:
                return ids
        kwargs["return_attention_mask"] = kwargs["return_token_type_ids"] = False
        return self._call_directly(text, kwargs).data["input_ids"]

    @wraps(TokenizersBackend.tokenize)
    def tokenize(self, text: Any, *args: Any, **kwargs: Any) -> Any:
        is_bare = self._has_plain_encode and not (args or kwargs)
        tokens = self._encode_bare(text, False, _encode_tokens) if is_bare else None
        return super().tokenize(text, *args, **kwargs) if tokens is None else tokens

    def _encode_bare(self, text: Any, add_special_tokens: Any, encode: _Encode) -> Any:
        """One text with no other option needs no plan and no columns. None if it must take the usual way."""
        tracker, split = tracker_of(self), self.split_special_tokens
        snapshot = tracker.settled
        if not snapshot or type(split) is not bool or type(add_special_tokens) is not bool:
            return None
        is_replaced = getattr(self._encode_plus, "__func__", None) is not NativeEncoding._encode_plus
        if is_replaced or self._has_own_conversion:
            return None
        try:
            tokens = encode(snapshot, text, in_scope(_BARE_OPTIONS[add_special_tokens][split]))
        except (Declined, TypeError):
            return None
        self._eventual_warn_about_too_long_sequence(tokens, None, True)
        tracker.leave(_BARE_SETTINGS[split])
        return tokens

    def _call_directly(self, text: Any, kwargs: dict[str, Any]) -> Any:
        """Stock's way down costs more than encoding a sentence: it gathers defaults and seeks hooks."""
        if not _STRATEGIES.isdisjoint(kwargs):
            kwargs["padding_strategy"], kwargs["truncation_strategy"], kwargs["max_length"], _ = (
                self._get_padding_truncation_strategies(
                    kwargs.pop("padding", False),
                    kwargs.pop("truncation", None),
                    kwargs.get("max_length"),
                    kwargs.get("pad_to_multiple_of"),
                    kwargs.get("verbose", True),
                )
            )
        return self._encode_plus(text, **kwargs)

    @wraps(TokenizersBackend._encode_plus)
    def _encode_plus(self, text: Any, *args: Any, **kwargs: Any) -> Any:
        tracker = tracker_of(self)
        try:
            result = self._encode_natively(tracker, text, *args, **kwargs)
        except (Declined, TypeError):
            result = "bad input"
        if type(result) is not str:
            return result
        if result:
            count_fallback(result)
        with tracker.lock:  # stock keeps a call's settings on the backend
            return super()._encode_plus(text, *args, **kwargs)

    def _encode_natively(
        self,
        tracker: EditTracker,
        text: Any,
        text_pair: Any = None,
        add_special_tokens: Any = True,
        padding_strategy: Any = _NO_PADDING,
        truncation_strategy: Any = _NO_TRUNCATION,
        max_length: Any = None,
        stride: Any = 0,
        is_split_into_words: Any = False,
        pad_to_multiple_of: Any = None,
        padding_side: Any = None,
        return_tensors: Any = None,
        *,
        return_overflowing_tokens: Any = False,
        return_length: Any = False,
        verbose: Any = True,
        split_special_tokens: Any = None,
        sanitize_control_tokens: Any = None,
        **column_arguments: Any,
    ) -> BatchEncoding | str:
        """The result, or the reason for asking stock. That is empty if stock will only call back here."""
        if sanitize_control_tokens and _CAN_SANITIZE:
            return ""  # it cuts the chat at the marked tokens, and calls encode() on the pieces
        if type(is_split_into_words) is not bool or self._has_own_conversion:
            return "option"

        pad: tuple[Any, ...] = ()
        if padding_strategy is not _NO_PADDING:
            side = self.padding_side if padding_side is None else padding_side
            pad = (side, self.pad_token, self.pad_token_id, self.pad_token_type_id)
        plan = make_plan(
            add_special_tokens,
            self.split_special_tokens if split_special_tokens is None else split_special_tokens,
            truncation_strategy,
            max_length,
            stride,
            self.truncation_side,
            padding_strategy,
            pad,
            pad_to_multiple_of,
            return_tensors,
            return_length,
            return_overflowing_tokens,
            tuple(self.model_input_names),
            **column_arguments,
        )
        if plan is None:
            return "option"

        inputs: Inputs
        if is_split_into_words:
            is_single = not is_batch_of_words(text)
            inputs = read_words(text, text_pair)
        else:
            is_single = isinstance(text, str)
            inputs = (
                ((text,), None, False) if is_single and text_pair is None else read_texts(text, text_pair)
            )
        pairs = inputs[1]
        snapshot = tracker.settled
        if snapshot is None:
            snapshot = tracker.current()
        if not snapshot:
            return "pipeline"
        options = in_scope(plan.options)

        columns: Columns
        gives_one_row = is_single and return_tensors is None and not return_overflowing_tokens
        is_bare = gives_one_row and not (pad or plan.length or is_split_into_words)
        if is_bare and not needs_arrays(snapshot, plan, pairs is not None):
            ids = snapshot.engine.encode(text, options, pairs and pairs[0])
            columns = {"input_ids": ids}
            first_length, records = len(ids), None
            for column in plan.columns:
                columns[column.name] = [column.constant] * len(ids)
            self._eventual_warn_about_too_long_sequence(ids, max_length, verbose)
        else:
            columns, records = encode_columns(snapshot, plan, options, inputs)
            first_length = len(columns["input_ids"][0]) if pad else 0
            if max_length is None:
                self._warn_of_long_rows(columns["input_ids"], verbose)
            if gives_one_row:
                columns = {name: rows if name == "length" else rows[0] for name, rows in columns.items()}

        tracker.unapplied = plan.settings  # tracker.leave, without the cost of a call
        if tracker.is_watched:
            tracker.apply_settings()

        result = BatchEncoding.__new__(BatchEncoding)  # the constructor would copy the columns, one by one
        result.data = columns
        result._encodings = rows = LazyRows()
        rows.call = (tracker, snapshot, plan, options, inputs, first_length, records)
        result._n_sequences = 1 if pairs is None else 2
        if not snapshot.numbers_texts_only:
            result._n_sequences = snapshot.count_sequences(pairs is not None, add_special_tokens)
        if return_tensors is not None and type(columns["input_ids"]) is list:
            result.convert_to_tensors(return_tensors)
        return result

    def _warn_of_long_rows(self, rows: Any, verbose: Any) -> None:
        """Stock warns once, of the first row that is too long. A tensor's rows are all alike."""
        limit = self.model_max_length
        first: Any = next((row for row in rows if len(row) > limit), []) if type(rows) is list else rows[0]
        self._eventual_warn_about_too_long_sequence(first, None, verbose)
