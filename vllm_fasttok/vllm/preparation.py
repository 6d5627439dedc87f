"""One request on its way to ids: announced as the current scope, timed, counted, and perhaps sampled."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vllm_fasttok.core.scope import current_scope
from vllm_fasttok.vllm.checks.live_check import NEEDS_MEDIA, NO_ROOM, NOT_COPIED, LiveCheck
from vllm_fasttok.vllm.checks.sample import Prepared, Sample
from vllm_fasttok.vllm.metrics import metrics
from vllm_fasttok.vllm.request import IN_ACTOR, ONLY_IDS, Request

_ON_JINJA = "chat template"  # how those reasons for going to stock start


class Preparation:
    """A context manager. Every request passes here, so it is a class, which costs less than a generator."""

    # For the sample. The block may set these.
    read_result: Callable[[], list[Prepared]] | None = None  # if `tokenize_prompts` does not see the result
    brings_template = False
    needs_media = False  # the checker fetches none
    ids_depend_on_media = False  # if the request turns out to have any

    def __init__(
        self, renderer: Any, kind: str, request: Request, make_call: Callable[[], tuple[Any, ...]]
    ) -> None:
        self._renderer, self._kind, self._request, self._make_call = renderer, kind, request, make_call
        self._check: LiveCheck | None = renderer.live_check
        self._sample: Sample | str = ""  # or why there is none

    def __enter__(self) -> "Preparation":
        request = self._request
        self._start = time.perf_counter()
        if self._check and ONLY_IDS not in request.marks:
            is_secret = request.private or request.cache_salt is not None
            self._sample = self._check.take(self._kind, self._make_call, is_secret)
            request.prepared = [] if isinstance(self._sample, Sample) else None
        self._token = current_scope.set(request)
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        current_scope.reset(self._token)
        sample = unchecked = self._sample
        if self._check and isinstance(sample, Sample):
            unchecked = "" if error else self._submit(self._check, sample)
            if error or unchecked:
                self._check.drop(sample)
        if error or self._renderer.is_warming_up:  # a request that fails gives no ids
            return
        metrics().count_request(self._kind, self._way(), time.perf_counter() - self._start)
        if unchecked:
            metrics().unchecked.labels(unchecked).inc()

    def _way(self) -> str:
        """By what was seen to happen, the slowest first."""
        reasons, marks = self._request.stock_reasons, self._request.marks
        if ONLY_IDS in marks:
            return "ids"
        if not self._renderer.is_native or any(not reason.startswith(_ON_JINJA) for reason in reasons):
            return "stock"
        if IN_ACTOR in marks:
            return "actor"
        return "jinja" if reasons else "native"

    def _submit(self, check: LiveCheck, sample: Sample) -> str:
        """Gives the reason if the sample cannot be checked."""
        with suppress(Exception):  # no request fails for the sake of its check
            sample.ours = self.read_result() if self.read_result else self._request.prepared or []
        if self.needs_media or (self.ids_depend_on_media and any(each.has_media for each in sample.ours)):
            return NEEDS_MEDIA
        if not sample.ours:
            return NOT_COPIED
        sample.brings_template = self.brings_template
        sample.is_encoded_by_stock = not self._renderer.is_native
        return "" if check.submit(sample) else NO_ROOM
