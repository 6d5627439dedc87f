"""Keeps an engine in step with a stock backend that anyone may edit.

The backend stays a genuine tokenizers.Tokenizer, which tells no one of edits. They are noticed in two ways.
Its editing methods, such as add_tokens, are shadowed on the instance. Its stages can also be replaced, or
changed through a handle such as `backend.normalizer`. So once the backend has been handed out (see
handles.py), a stage is compared whenever any stage of its kind has been edited (see setters.py).
"""

import os
import threading
import time
import weakref
from collections import deque
from typing import Any, Literal

from tokenizers import Tokenizer

from vllm_fasttok.core.assembly import STAGES, Stages, stage_json
from vllm_fasttok.core.compile.added import AddedToken, read_added_tokens
from vllm_fasttok.core.errors import Unsupported
from vllm_fasttok.hf.report import log_stock
from vllm_fasttok.hf.tracking import setters
from vllm_fasttok.hf.tracking.backend import Settings, is_same_model, read_options
from vllm_fasttok.hf.tracking.snapshot import Added, Snapshot

_KEPT_SNAPSHOTS = 4  # translation models switch between a few templates on every call
_EAGER_COMPILES = 8  # that many are made as soon as they are needed
_REST_PER_COMPILE = 10  # after those, compiling takes at most a tenth of the time
_MOST_SINGLE_TOKENS = 16  # more new tokens are compiled together with the old ones

_Request = tuple[str, bool, bool, bool, bool, bool]  # a token's content, then AddedToken's flags

_watched: set["weakref.ref[EditTracker]"] = set()


class EditTracker:
    """Lives on its backend, so that shallow copies of a tokenizer share it."""

    def __init__(self, backend: Tokenizer) -> None:
        self.lock = threading.RLock()  # held for edits, checks and every use of stock's per-call settings
        self.is_watched = False  # the backend has been handed out
        # The answer of current() for as long as it needs no check, with False for "on stock".
        self.settled: Snapshot | Literal[False] | None = None
        self.unapplied: Settings | None = None  # the last native call's, not yet set on the backend
        self.why_stock = ""
        self.about_added: dict[Any, Any] = {}  # anyone's answers that hold until tokens are added
        self._backend: Any = weakref.ref(backend)
        self._counts: dict[str, int] = {}  # setters.counts when the state below was read
        self._is_counted = True  # or else every stage is compared on every call
        self._model: Any = None
        self._options: tuple[Any, ...] = ()
        self._stages: Stages = (b"",) * len(STAGES)
        self._added: Added | None = None
        self._requests: list[_Request] = []  # what add_tokens has been given since
        self._outcome: Snapshot | str | None = None  # for the state above; a str is why it is unsupported
        self._recent: deque[tuple[Stages, Added, Snapshot | str]] = deque(maxlen=_KEPT_SNAPSHOTS)
        self._compiles = 0
        self._rest_until = 0.0
        for name in ("add_tokens", "add_special_tokens", "train", "train_from_iterator", "__setstate__"):
            setattr(backend, name, _Edit(self, name))
        _trackers.add(self)

    def watch(self) -> None:
        """Call before handing the backend out."""
        with self.lock:
            if not self.is_watched:
                self._is_counted = setters.start_counting(_unsettle_watched)
                _watched.add(weakref.ref(self, _watched.discard))
                self.is_watched = True
                self.settled = None
            self.apply_settings()

    def leave(self, settings: Settings) -> None:
        """Stock leaves each call's settings on the backend. They are set there only if someone may look."""
        self.unapplied = settings
        if self.is_watched:
            self.apply_settings()

    def apply_settings(self) -> None:
        """Leave on the backend what stock would have left after the last call."""
        with self.lock:
            settings, self.unapplied = self.unapplied, None
            if settings is not None:
                settings.apply(self._backend())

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
            if outcome is not None and self._is_counted:
                self.settled = snapshot or False
                if self.is_watched and self._counts != setters.counts:  # an edit takes no lock
                    self.settled = None
            return snapshot

    def prepare_decoder(self, snapshot: Snapshot) -> bool:
        """Makes an edited engine's decoder. False if it is too soon after the last compiles."""
        with self.lock:
            if not snapshot.has_decoder and not self._is_resting():
                start = time.monotonic()
                snapshot.make_decoder()
                self._note_compile(start)
            return snapshot.has_decoder

    def edit(self, method: str, args: Any, kwargs: Any) -> Any:
        with self.lock:
            self.settled = None
            added, self._added = self._added, None  # stays unknown if the call fails
            if not method.startswith("add_"):
                self._model = None
            try:
                result = getattr(Tokenizer, method)(self._backend(), *args, **kwargs)
            finally:
                self.about_added = {}
            if added is not None and self._model is not None:
                (tokens,) = args or kwargs.values()
                self._requests += (_request(token, method == "add_special_tokens") for token in tokens)
                self._added = added
            return result

    def _notice_edits(self) -> None:
        if self._model is None or not self._is_counted:
            self._counts = {}
        if not self._counts or (self.is_watched and self._counts != setters.counts):
            counts = dict(setters.counts)  # before the stages are read, so that no edit is missed
            self._read_stages([stage for stage, count in counts.items() if self._counts.get(stage) != count])
            self._counts = counts
        if self._requests:
            self._take_requests()
        if self._added is None:
            self._added = {token.id: token for token in read_added_tokens(self._backend())}
            self._outcome = None

    def _read_stages(self, edited: list[str]) -> None:
        backend = self._backend()
        stages = tuple(
            stage_json(getattr(backend, name)) if name in edited else known
            for name, known in zip(STAGES, self._stages, strict=True)
        )
        if "model" in edited:
            model = backend.model
            options = read_options(model)
            if self._model is None or options != self._options or not is_same_model(self._model, model):
                self._recent.clear()
                self._added = None
                self._model, self._options = model, options
        if "normalizer" in edited:  # setting even an equal one normalizes the added tokens anew
            self._added = None
        if stages != self._stages:
            self._stages, self._outcome = stages, None

    def _take_requests(self) -> None:
        """Adds to the known tokens and to their snapshot, without a look at the older ones."""
        backend, requests, self._requests = self._backend(), self._requests, []
        if self._added is None or len(requests) > _MOST_SINGLE_TOKENS:
            self._added = None
            return
        for content, *flags in requests:
            if not content:
                continue
            id_ = backend.token_to_id(content)
            token = AddedToken(id_, content, backend.id_to_token(id_), *flags)
            if (known := self._added.get(id_)) == token:
                continue
            if known is not None:  # stock keeps some of what a token was before
                self._added = None
                return
            self._added = self._added | {id_: token}
            snapshot = self._outcome
            self._outcome = (
                snapshot.with_token(token, self._added) if isinstance(snapshot, Snapshot) else None
            )
            if self._outcome:
                self._recent.append((self._stages, self._added, self._outcome))

    def _find_or_compile(self, insist: bool) -> Snapshot | str | None:
        assert self._added is not None
        base = None
        for stages, added, outcome in self._recent:
            if stages == self._stages and added == self._added:
                return outcome
            if isinstance(outcome, Snapshot) and outcome.shares_tables_with(self._stages):
                base = outcome
        if self._is_resting() and not insist:
            return None  # a loop that edits and calls by turns is faster on stock
        start = time.monotonic()
        try:
            outcome = Snapshot(self._model, self._stages, self._added, base)
        except Unsupported as error:
            outcome = str(error)
        self._note_compile(start)
        self._recent.append((self._stages, self._added, outcome))
        return outcome

    def _is_resting(self) -> bool:
        return self._compiles >= _EAGER_COMPILES and time.monotonic() < self._rest_until

    def _note_compile(self, start: float) -> None:
        self._compiles += 1
        self._rest_until = start + (time.monotonic() - start) * _REST_PER_COMPILE


def _request(token: Any, as_special: bool) -> _Request:
    """What stock makes of an item of the list that add_tokens or add_special_tokens has just taken."""
    if isinstance(token, str):
        return token, as_special, not as_special, False, False, False
    return token.content, token.special, token.normalized, token.single_word, token.lstrip, token.rstrip


def _unsettle_watched() -> None:
    for reference in _watched.copy():  # in one step, since other threads add to the set
        if tracker := reference():
            tracker.settled = None


class _Edit:
    """Stands in for one of the backend's editing methods."""

    def __init__(self, tracker: EditTracker, method: str) -> None:
        self._tracker, self._method = tracker, method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._tracker.edit(self._method, args, kwargs)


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
