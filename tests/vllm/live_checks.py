"""For the tests of live checks, on a Server or on an App in this process."""

import os
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from prometheus_client import REGISTRY

from tests.vllm.own_formats import shortcuts
from tests.vllm.renderers import core_work, logged
from tests.vllm.servers import START_SECONDS

WORD = "xylophones"  # the planted faults act on this word


def with_fault(name):
    """The environment of a Server that has one of the faults of faults/sitecustomize.py."""
    paths = filter(None, (str(Path(__file__).with_name("faults")), os.environ.get("PYTHONPATH")))
    return {"PLANTED_FAULT": name, "PYTHONPATH": os.pathsep.join(paths), "FASTTOK_CACHE_DIR": "off"}


def saying(text, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text}], **fields}


def local_samples(name):
    """As Server.samples, for this process."""
    found = (sample for family in REGISTRY.collect() for sample in family.samples if sample.name == name)
    return {"".join(sample.labels.values()): sample.value for sample in found}


def verdicts(samples=local_samples):
    """The checks so far: "verified", "mismatches", and each reason for one that was not made."""
    totals = {name: sum(samples(f"fasttok_{name}_total").values()) for name in ("verified", "mismatches")}
    return Counter(totals | samples("fasttok_unchecked_total"))


def _prepared(samples):
    return sum(count for way, count in samples("fasttok_requests_total").items() if "ids" not in way)


def settle(server):
    """Waits for the checks of the requests that vLLM renders at start-up, for its fingerprint."""
    wait_until(lambda: verdicts(server.samples).total() >= _prepared(server.samples))


@contextmanager
def checks(samples=local_samples):
    """Yields a Counter that, at the end, holds a verdict for each request with text that was prepared
    meanwhile. They must be few enough for the budget."""
    requests, before, new = _prepared(samples), verdicts(samples), Counter()
    yield new
    requests = _prepared(samples) - requests
    wait_until(lambda: (done := verdicts(samples) - before).total() >= requests or done["mismatches"])
    new.update(verdicts(samples) - before)


def assert_all_verified(app, requests):
    with checks() as found:
        passed = sum(app.post(*request).status_code == 200 for request in requests)
    assert found.keys() == {"verified"} and found["verified"] >= passed > len(requests) / 5


def assert_caught(app, path, wrong_body, stage):
    """For an App with a fault that `wrong_body` meets. Afterwards nothing of ours works on a request."""
    with logged() as lines, checks() as found:
        wrong = app.reply(path, wrong_body)
    assert found == {"mismatches": 1}
    assert stage in lines[-1] and WORD not in lines[-1]
    with core_work() as work, shortcuts() as taken:
        right = app.reply(path, wrong_body)
    assert right != wrong and not work["calls"] and not taken
    return right


def wait_until(condition):
    deadline = time.monotonic() + START_SECONDS / 3
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
