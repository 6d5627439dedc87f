"""What stands behind word_ids(), tokens(), char_to_token() and their kin, made when first asked for.

BatchEncoding's methods index its `_encodings` and ask the item. Here that is a list of Parts, which are far
cheaper than Encodings. Code that takes an item out, by `batch[i]` or `batch.encodings`, gets a real Encoding,
which from then on answers for its row, since it may be edited.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from tokenizers import Encoding
from transformers import BatchEncoding

from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.hf.calls.building import padded_width
from vllm_fasttok.hf.calls.inputs import Inputs
from vllm_fasttok.hf.calls.parts import NO_PADDING, Padding, Part, read_parts, real_encoding
from vllm_fasttok.hf.calls.plan import Plan
from vllm_fasttok.hf.report import count_fallback
from vllm_fasttok.hf.tracking.snapshot import Snapshot
from vllm_fasttok.hf.tracking.tracker import EditTracker

# The options are the call's own, with its scope. The last two items are the length of the result's first
# row, and the records if the call has made them.
Call = tuple[EditTracker, Snapshot, Plan, Options, Inputs, int, list[bytes] | None]
Source = tuple[list[bytes], Padding, bool]  # the records, their padding, and whether overflow gives rows


class Rows(list[Any]):
    """A Part or an Encoding for each row of a batch."""

    __slots__ = ("_groups", "_real", "_source", "call")

    call: Call
    _groups: list[list[Part]]  # for each row, all the parts of its text
    _source: Source | None  # None once a row is an Encoding

    def real(self, row: Any) -> Any:
        """What stock's list has at this index or slice."""
        self.fill()
        if isinstance(row, slice):
            rows = self[row]
            return [*map(self.real, range(len(self))[row])] if Part in map(type, rows) else rows
        if type(self[row]) is Part:
            self._source = None
            self[row] = real_encoding(self[row], self._groups[row])
        return self[row]

    def real_list(self) -> list[Encoding]:
        """The same list each time, for copies of the batch to share."""
        if not hasattr(self, "_real"):
            self._real: list[Encoding] = self.real(slice(None))
        return self._real

    def fill(self) -> None:
        """Makes the rows, if they are not made yet."""

    def _read(self, source: Source) -> None:
        records, padding, with_overflow = source
        groups = read_parts(records, padding)
        self._source = source
        if with_overflow:
            self._groups = [group for group in groups for _ in group]
            self[:] = [part for group in groups for part in group]
        else:
            self._groups = groups
            self[:] = [group[0] for group in groups]

    def __reduce__(self) -> Any:
        self.fill()
        return (list, (self.real_list(),)) if self._source is None else (_restore, self._source)


class LazyRows(Rows):
    """Answers for the tokenizer as it was at the call, whatever has been set or added since.

    Once filled it becomes a Rows, which is indexed as quickly as any list.
    """

    __slots__ = ()

    def fill(self) -> None:
        tracker, snapshot, plan, options, inputs, first_length, records = self.call
        with suppress(Declined):
            records = records or snapshot.encode_records(inputs, options)
        with tracker.lock:
            if type(self) is not LazyRows:  # another thread came first
                return
            if records:
                self._read((records, _padding(plan, first_length), options.with_overflow))
            else:
                count_fallback("encodings")
                self._source = None
                self[:] = snapshot.stock_encodings(inputs, plan.settings, options)
            self.__class__ = Rows  # type: ignore[assignment]

    def __len__(self) -> int:
        self.fill()
        return len(self)

    def __getitem__(self, row: Any) -> Any:
        self.fill()
        return self[row]

    def __iter__(self) -> Iterator[Any]:
        self.fill()
        return iter(self)


def _padding(plan: Plan, first_length: int) -> Padding:
    padding = plan.settings.padding
    if padding is None:
        return NO_PADDING
    ids = int(padding["pad_id"]), int(padding["pad_type_id"])
    return padded_width(plan, first_length), padding["direction"] == "left", *ids, padding["pad_token"]


def _restore(*source: Any) -> Rows:
    """Stored pickles call this by its module and name."""
    rows = Rows()
    rows._read(source)
    return rows


# Results must be of stock's very class, so the two ways to take an Encoding out are wrapped in the class.
# For a batch that stock made, they give what they gave before.
_stock_encodings = vars(BatchEncoding)["encodings"]
_stock_item: Callable[[Any, Any], Any] = BatchEncoding.__getitem__


def _encodings(batch: Any) -> Any:
    if isinstance(batch._encodings, Rows):
        batch._encodings = batch._encodings.real_list()
    return _stock_encodings.fget(batch)


def _item(batch: Any, item: Any) -> Any:
    if isinstance(item, str):
        return batch.data[item]
    return batch._encodings.real(item) if isinstance(batch._encodings, Rows) else _stock_item(batch, item)


_item.__doc__ = _stock_item.__doc__
BatchEncoding.encodings = property(_encodings, doc=_stock_encodings.__doc__)  # type: ignore[method-assign, assignment]
BatchEncoding.__getitem__ = _item  # type: ignore[method-assign]
