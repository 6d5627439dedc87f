"""The `fasttok_*` series on vLLM's /metrics.

The core keeps its own totals, so a request pays nothing for them: they are copied into plain counters when
Prometheus scrapes. With several API servers a scrape reads files and runs no collector of ours, so there a
thread copies them once a second.

/metrics needs no API key, so no series may count hits in a cache: a client could send a guess at someone's
message and watch the count.
"""

import os
import threading
import time
from collections import Counter as Tally
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import product

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric

from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import fallbacks
from vllm_fasttok.vllm.patches.table import Applied
from vllm_fasttok.vllm.patches.uses import uses

_TOTALS = {  # the core's name for each, and the series that shows it
    "calls": ("fasttok_calls", "Encoding calls that the core served."),
    "bytes": ("fasttok_bytes", "Bytes of text that the core encoded."),
    "tokens": ("fasttok_tokens", "Tokens that the core produced."),
    "nanoseconds": ("fasttok_seconds", "Time that the core spent encoding."),
}

KINDS = ("chat", "completion", "score")
WAYS = ("native", "actor", "jinja", "stock", "ids")
_BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """The series, and a collector that brings them up to date."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._copied: Tally[str] = Tally()
        self._copied_fallbacks: Tally[str] = Tally()
        self._copied_uses: Tally[str] = Tally()
        REGISTRY.register(self)  # first, so that it runs before the counters are read
        self._totals = {key: Counter(*series) for key, series in _TOTALS.items()}
        self.native = Gauge("fasttok_native", "1 if the core serves this model.", multiprocess_mode="livemin")
        self._stock_calls = Counter(
            "fasttok_stock_calls", "Calls that went to the stock tokenizer.", ["reason"]
        )
        self._uses = Counter("fasttok_shortcuts", "Times that a patch took its shortcut.", ["patch"])
        self.ray_requests = Counter("fasttok_ray_requests", "Requests that a Ray actor prepared.", ["actor"])
        self.ray_fallbacks = Counter(
            "fasttok_ray_fallbacks", "Requests meant for a Ray actor that were prepared locally.", ["reason"]
        )
        self._patches = Gauge(
            "fasttok_patch_on", "1 if this patch of vLLM is on.", ["patch"], multiprocess_mode="livemin"
        )

        requests = Counter("fasttok_requests", "Prepared requests, by the way they took.", ["kind", "way"])
        seconds = Histogram(
            "fasttok_prepare_seconds",
            "Time from a request's messages to its ids.",
            ["kind"],
            buckets=_BUCKETS,
        )
        self._requests = {labels: requests.labels(*labels) for labels in product(KINDS, WAYS)}
        self._seconds = {kind: seconds.labels(kind) for kind in KINDS}

        self.verified = Counter("fasttok_verified", "Live checks in which stock gave the same ids.")
        self.mismatches = Counter("fasttok_mismatches", "Live checks in which stock gave other ids.")
        self.unchecked = Counter("fasttok_unchecked", "Live checks that could not be made.", ["reason"])
        self.verify_seconds = Counter("fasttok_verify_seconds", "CPU time that live checks took.")
        self.verify_share = Gauge(
            "fasttok_verify_share",
            "The share of a core that live checks may take, or 0 if none are made.",
            multiprocess_mode="livemin",
        )
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            threading.Thread(target=self._copy_forever, name="fasttok-metrics", daemon=True).start()

    def show(self, is_native: bool, patches: Applied) -> None:
        """Say what serves the model."""
        self.native.set(is_native)
        for patch in (*patches.on, *patches.off):
            self._patches.labels(patch.key).set(patch in patches.on)

    def count_request(self, kind: str, way: str, seconds: float) -> None:
        self._requests[kind, way].inc()
        self._seconds[kind].observe(seconds)

    def add(self, totals: Mapping[str, int]) -> None:
        """Count work of the core, in the terms of `statistics`."""
        work = Tally(totals)
        for key, counter in self._totals.items():
            counter.inc(work[key] / 1e9 if key == "nanoseconds" else work[key])

    def describe(self) -> Iterable[Metric]:
        return ()

    def collect(self) -> Iterable[Metric]:
        with self._lock:
            totals = Tally(statistics())
            self.add(totals - self._copied)
            self._copied = totals
            _catch_up(self._stock_calls, self._copied_fallbacks, fallbacks())
            _catch_up(self._uses, self._copied_uses, dict(uses))
        return ()

    def _copy_forever(self) -> None:
        while True:
            time.sleep(1)
            self.collect()


def _catch_up(series: Counter, copied: Tally[str], totals: Mapping[str, int]) -> None:
    """Bring a series with one label up to the totals for each value of that label."""
    for label, count in (Tally(totals) - copied).items():
        series.labels(label).inc(count)
        copied[label] += count


@cache
def metrics() -> Metrics:
    """The process's series, registered on first use."""
    return Metrics()
