"""Compares a sample with stock's result, in the checker.

A mismatch makes the server slow for everyone, so no request may cause a false one. A difference counts only
if stock would give the same prompt every time.
"""

import pickle
import random
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from vllm_fasttok.vllm.checks.sample import Prepared, Sample

STOCK_FAILED = "stock failed"
VARIES = "the prompt varies"

_NO_PROMPT = Prepared(None, np.zeros(0, np.int64))
_ADDRESS_SO_FAR = re.compile(r"0x[0-9a-f]*\Z", re.IGNORECASE)  # as in <built-in method items of dict at 0x7f
_LONGEST_ADDRESS = 18


class Verdict(NamedTuple):
    """With neither field, the sample is verified. Neither holds users' text."""

    mismatch: str = ""  # the stage and the position
    unchecked: str = ""  # the reason


class Clock:
    """Stands in for `datetime` under a template's strftime_now, and shows it the time of the request."""

    def __init__(self) -> None:
        self.set(0, 0)

    def set(self, start: float, end: float) -> None:
        self._start, self._end = datetime.fromtimestamp(start), datetime.fromtimestamp(end)
        self.is_ambiguous = False  # a template read a time that changed while the request was prepared

    def now(self) -> "Clock":
        return self

    def strftime(self, pattern: str) -> str:
        seconds = range(int((self._end - self._start).total_seconds()) + 1)
        moments = [self._start + timedelta(seconds=second, microseconds=1) for second in seconds]
        shown = self._start.strftime(pattern)
        self.is_ambiguous |= any(moment.strftime(pattern) != shown for moment in (*moments, self._end))
        return shown


def judge(sample: Sample, tokenizer: Any, clock: Clock) -> Verdict:
    clock.set(sample.start, sample.end)
    try:
        stock = _run(sample)
        if (number := _first_unequal(sample.ours, stock)) is None:
            return Verdict()
        ours, theirs = ([*prompts, _NO_PROMPT][number] for prompts in (sample.ours, stock))
        if _varies(sample, stock, clock) or _is_explained(sample, ours, theirs, tokenizer):
            return Verdict(unchecked=VARIES)
    except Exception:  # its message may quote the request
        return Verdict(unchecked=STOCK_FAILED)
    return Verdict(mismatch=f"{_stage(ours, theirs)} of prompt {number} of a {sample.kind} request")


def _run(sample: Sample) -> list[Prepared]:
    function, *arguments = pickle.loads(sample.call)  # anew for each run, since stock edits them
    return function(*arguments)


def _first_unequal(one: list[Prepared], other: list[Prepared]) -> int | None:
    pairs = enumerate(zip_longest(one, other, fillvalue=_NO_PROMPT))
    return next((number for number, (a, b) in pairs if not np.array_equal(a.ids, b.ids)), None)


def _varies(sample: Sample, stock: list[Prepared], clock: Clock) -> bool:
    """Whether stock's result depends on the time or on chance. Harmony reads the date by itself."""
    chance = random.getstate()
    is_repeated = _first_unequal(stock, _run(sample)) is None
    is_another_day = date.fromtimestamp(sample.start) != date.today()
    return not is_repeated or random.getstate() != chance or clock.is_ambiguous or is_another_day


def _is_explained(sample: Sample, ours: Prepared, theirs: Prepared, tokenizer: Any) -> bool:
    """Whether this very difference can arise between two runs of stock."""
    if ours.text is not None and ours.text == theirs.text:
        return sample.is_encoded_by_stock  # with BPE dropout, say
    if sample.brings_template:  # it can make anything of an object's address, or of the order of a set
        return True
    texts: list[Any] = [ours.text, theirs.text]
    if None in texts:
        texts = [_decoded(tokenizer, prompt) for prompt in (ours, theirs)]
    shared = texts[0][: _shared_length(*texts)]
    return _ADDRESS_SO_FAR.search(shared[-_LONGEST_ADDRESS:]) is not None


def _decoded(tokenizer: Any, prompt: Prepared) -> str:
    try:
        return tokenizer.decode(prompt.ids.tolist())
    except Exception:  # a wrong id may be outside the vocabulary
        return ""


def _stage(ours: Prepared, theirs: Prepared) -> str:
    position = _shared_length(ours.ids.tolist(), theirs.ids.tolist())
    if ours.text is None or theirs.text is None:
        return f"the stage from messages to ids, at token {position}"
    if ours.text == theirs.text:
        return f"the stage from text to ids, at token {position}"
    return f"the stage from messages to text, at character {_shared_length(ours.text, theirs.text)}"


def _shared_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """The position of the first difference."""
    unequal = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))
