"""Keeps an engine in step with a stock backend that anyone may edit.

The backend stays a genuine tokenizers.Tokenizer, which tells no one of edits. They are noticed in two ways.
Its editing methods, such as add_tokens, are shadowed on the instance. Its stages can also be replaced, or
changed through a handle such as `backend.normalizer`, and handles cannot be counted. So once the backend has
been handed out (see handles.py) the stages are compared on every call; until then nothing is checked.
"""

import os
import threading
import time
import weakref
from collections import deque
from typing import Any, Literal

from tokenizers import Tokenizer

from vllm_fasttok.core.compile.added import AddedToken, read_added_tokens
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.hf.report import log_stock
from vllm_fasttok.hf.tracking.backend import (
    STAGES,
    Settings,
    Stages,
    is_same_model,
    read_options,
    read_stages,
    stage_json,
)
from vllm_fasttok.hf.tracking.snapshot import Snapshot

# What may have changed unseen. TEMPLATE is the post-processor, which adds the special tokens.
NOTHING, TEMPLATE, EVERYTHING = range(3)

_KEPT_SNAPSHOTS = 4  # translation models switch between a few templates on every call
_EAGER_COMPILES = 8  # that many are made as soon as they are needed
_REST_PER_COMPILE = 10  # after those, compiling takes at most a tenth of the time
_CHECKED_BYTES_PER_CHARACTER = 512  # serialising this many bytes costs what stock spends on one character
_TEMPLATE_STAGE = STAGES.index("post_processor")


class EditTracker:
    """Lives on its backend, so that shallow copies of a tokenizer share it."""

    def __init__(self, backend: Tokenizer) -> None:
        self.lock = threading.RLock()  # held for edits, checks and every use of stock's per-call settings
        self.watched = NOTHING
        # The answer of current() for as long as it needs no check, with False for "on stock".
        self.settled: Snapshot | Literal[False] | None = None
        self.unapplied: Settings | None = None  # the last native call's, not yet set on the backend
        self.why_stock = ""
        self._backend: Any = weakref.ref(backend)
        self._model: Any = None
        self._options: tuple[Any, ...] = ()
        self._stages: Stages = ()
        self._added: list[AddedToken] | None = None
        self._outcome: Snapshot | str | None = None  # for the state above; a str is why it is unsupported
        self._recent: deque[tuple[Stages, list[AddedToken], Snapshot | str]] = deque(maxlen=_KEPT_SNAPSHOTS)
        self._compiles = 0
        self._rest_until = 0.0
        for name in ("add_tokens", "add_special_tokens"):
            setattr(backend, name, _Edit(self, name, keeps_model=True))
        for name in ("train", "train_from_iterator", "__setstate__"):
            setattr(backend, name, _Edit(self, name, keeps_model=False))
        _trackers.add(self)

    def watch(self, level: int) -> None:
        """Call before handing the backend out."""
        with self.lock:
            self.watched = max(self.watched, level)
            self.settled = None
            self.apply_settings()

    def apply_settings(self) -> None:
        """Leave on the backend what stock would have left after the last call."""
        with self.lock:
            settings, self.unapplied = self.unapplied, None
            if settings is not None:
                settings.apply(self._backend())

    def is_cheaper_on_stock(self, characters: int) -> bool:
        """Whether the check for edits would cost more than stock's call: comparing a SentencePiece character
        map takes half a millisecond."""
        if self.watched < EVERYTHING or not self._stages:
            return False
        return characters < len(self._stages[0]) // _CHECKED_BYTES_PER_CHARACTER - 8

    def current(self, insist: bool = False) -> Snapshot | None:
        """The snapshot of the backend as it is now, or None with `why_stock` set.

        With `insist` it is compiled even if the last compiles were too recent.
        """
        with self.lock:
            try:
                self._notice_edits()
            except Unsupported as error:
                self._model, self._outcome = None, str(error)
            if self._outcome is None:
                self._outcome = self._find_or_compile(insist)
            outcome = self._outcome
            snapshot = outcome if isinstance(outcome, Snapshot) else None
            if isinstance(outcome, str) and outcome != self.why_stock:
                self.why_stock = outcome
                log_stock(outcome)
            if outcome is not None and self.watched == NOTHING:
                self.settled = snapshot or False
            return snapshot

    def edit(self, method: str, keeps_model: bool, args: Any, kwargs: Any) -> Any:
        with self.lock:
            self.settled = self._added = self._outcome = None
            if not keeps_model:
                self._model = None
            return getattr(Tokenizer, method)(self._backend(), *args, **kwargs)

    def _notice_edits(self) -> None:
        backend = self._backend()
        is_known = self.watched < EVERYTHING and self._model is not None and self._added is not None
        if is_known and stage_json(backend.post_processor) == self._stages[_TEMPLATE_STAGE]:
            return
        model, stages = backend.model, read_stages(backend)
        options = read_options(model)
        if self._model is None or options != self._options or not is_same_model(self._model, model):
            self._recent.clear()
            self._added = self._outcome = None
            self._model, self._options = model, options
        if stages != self._stages:
            self._outcome = None
            if stages[:1] != self._stages[:1]:  # added tokens are sought in their normalized form
                self._added = None
            self._stages = stages
        if self._added is None:
            self._added = read_added_tokens(backend)

    def _find_or_compile(self, insist: bool) -> Snapshot | str | None:
        assert self._added is not None
        for stages, added, outcome in self._recent:
            if stages == self._stages and added == self._added:
                return outcome
        start = time.monotonic()
        if self._compiles >= _EAGER_COMPILES and start < self._rest_until and not insist:
            return None  # a loop that edits and calls by turns is faster on stock
        try:
            outcome = Snapshot(self._model, self._stages, self._added)
        except Unsupported as error:
            outcome = str(error)
        self._compiles += 1
        self._rest_until = start + (time.monotonic() - start) * _REST_PER_COMPILE
        self._recent.append((self._stages, self._added, outcome))
        return outcome


class _Edit:
    """Stands in for one of the backend's editing methods."""

    def __init__(self, tracker: EditTracker, method: str, keeps_model: bool) -> None:
        self._tracker, self._method, self._keeps_model = tracker, method, keeps_model

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._tracker.edit(self._method, self._keeps_model, args, kwargs)


def attach_tracker(backend: Any) -> EditTracker:
    """The backend's tracker, made if it has none."""
    if "_fasttok" not in vars(backend):
        backend._fasttok = EditTracker(backend)
    return backend._fasttok


def tracker_of(tokenizer: Any) -> EditTracker:
    """Reads past the `_tokenizer` property, which would count as handing the backend out."""
    return tokenizer.__dict__["_tokenizer"]._fasttok


# A fork waits for calls on stock to end: the child would inherit their locks, Rust's too, held for good.
_trackers: weakref.WeakSet[EditTracker] = weakref.WeakSet()
_forking = threading.local()


def _lock_all() -> None:
    _forking.held = []
    for tracker in sorted(_trackers.copy(), key=id):
        tracker.lock.acquire()
        _forking.held.append(tracker.lock)


def _unlock_all() -> None:
    while _forking.held:
        _forking.held.pop().release()


os.register_at_fork(before=_lock_all, after_in_parent=_unlock_all, after_in_child=_unlock_all)
