"""When threads start, beside tokenizers, and what another thread's writes do to a call."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import tokenizers

from tests.core.parity import threads
from tests.reliability.processes import in_new_process, native
from tests.support import stock_backend
from vllm_fasttok.core import _glue
from vllm_fasttok.core.binding import ffi, lib
from vllm_fasttok.core.engine import Options

PROGRAM = """
import os, sys
from vllm_fasttok import settings
settings.usable_cores = lambda: 3
from {library} import Tokenizer

def fork():
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))

tokenizer = Tokenizer.from_file(sys.argv[1])
use = lambda: tokenizer.encode_batch(["a"])
turn = lambda value: os.environ.update(TOKENIZERS_PARALLELISM=value)
{steps}
before = len(os.listdir("/proc/self/task"))
{call}
print(len(os.listdir("/proc/self/task")) > before)
"""
BATCH = 'tokenizer.encode_batch(["a a " * 3000] * 20)'


@pytest.fixture(scope="module")
def starts_threads(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("threads") / "tokenizer.json")
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece({"a": 0, "[UNK]": 1}))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    backend.save(path)

    def run(steps, library="vllm_fasttok", call=BATCH, **variables):
        code = PROGRAM.format(library=library, steps=steps, call=call)
        environment = {name: value for name, value in os.environ.items() if name != "FASTTOK_THREADS"}
        output = subprocess.check_output([sys.executable, "-c", code, path], env=environment | variables)
        return {b"True": True, b"False": False}[output.strip()]

    return run


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("", True),
        ("turn('False')", False),
        ("turn('')", False),
        ("turn('0'); use(); turn('anything')", True),
        ("fork()", True),
        ("use(); fork()", False),
        ("tokenizer.decode_batch([[0]]); fork()", False),
        ("use(); fork(); turn('true')", False),
    ],
)
def test_threads_start_as_in_stock(starts_threads, steps, expected):
    assert starts_threads(steps) == starts_threads(steps, "tokenizers") == expected


@pytest.mark.parametrize(
    "call",
    [
        'tokenizer.encode("a a " * 50_000)',
        'tokenizer.encode_batch([""] * 2000)',
        "tokenizer.decode_batch([[0] * 1000] * 200)",
    ],
)
def test_every_kind_of_call_follows_the_variable(starts_threads, call):
    assert [starts_threads(f"turn({value!r})", call=call) for value in ("true", "false")] == [True, False]


def test_a_fork_keeps_threads_that_were_asked_for(starts_threads):
    assert starts_threads("use(); fork()", TOKENIZERS_PARALLELISM="true")  # stock would wait forever
    assert starts_threads("use(); fork()", FASTTOK_THREADS="2")
    assert starts_threads("", FASTTOK_THREADS="2", TOKENIZERS_PARALLELISM="false")
    assert not starts_threads("", FASTTOK_THREADS="1", TOKENIZERS_PARALLELISM="true")


@contextmanager
def overwritten(array, *others):
    """Another thread keeps copying the others over it, without the GIL, and its own values between them."""
    versions, stop = [version for other in others for version in (other, array.copy())], threading.Event()

    def write():
        while not stop.is_set():
            for version in versions:
                np.copyto(array, version)
                time.sleep(0.0002)  # a call must find it valid at first

    thread = threading.Thread(target=write)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def export(engine, data, offsets):
    """The GPU path's part in the core."""
    rows = ffi.from_buffer("ft_text[]", _glue.read_slices(data, offsets))
    batch, area = ffi.new("ft_export *", [rows, len(rows)]), ffi.new("uint8_t[]", 1 << 16)
    try:
        while batch.next.row < len(rows):
            _glue.check(lib.ft_export_words(engine.model, batch, 1 << 16, area, len(area)))
    finally:
        lib.ft_buffer_free(ffi.addressof(batch, "items"))


def encode_while_overwritten(family):
    sys.setswitchinterval(1e-4)
    tokenizer, text = native(family), "naïve 世界 words 🙂 " * 8000
    engine, data = tokenizer.engine, np.frombuffer(text.encode(), np.uint8).copy()
    whole, rows = np.array([0, len(data)]), np.arange(0, len(data) + 1, len(data) // 200)
    calls = [
        lambda: tokenizer.encode_utf8(data, whole),
        lambda: tokenizer.encode_utf8(data, rows),
        lambda: engine.encode_utf8(data, whole, Options(max_length=99, truncate_left=True)),
        lambda: engine.encode_utf8(data, whole, Options(max_length=99, reuse=True)),
    ] + [lambda: export(engine, data, whole)] * (family == "gpt2")
    damaged = [
        np.random.default_rng(0).integers(256, size=len(data), dtype=np.uint8),
        np.full_like(data, 0xFF),
    ]
    with threads(2), overwritten(data, *damaged, np.roll(data, 1)):
        for call in calls * 60:
            with suppress(TypeError):
                call()
            time.sleep(0.0001)
    expected = stock_backend(family).encode(text).ids
    assert tokenizer.encode_utf8(data, whole).tolist() == [expected]

    ids, offsets = np.array(expected, np.uint32), np.arange(0, len(expected), 50)
    with threads(2), overwritten(ids, ~ids, ids[::-1].copy()), overwritten(offsets, -offsets, offsets << 20):
        for _ in range(30):
            tokenizer.decode(ids)
            with suppress(ValueError):
                engine.decode_utf8(ids, offsets, False)
            with suppress(ValueError, TypeError):
                tokenizer.encode_utf8(data, offsets)


@pytest.mark.parametrize("family", ["gpt2", "t5", "bert-uncased"])
def test_a_buffer_that_another_thread_overwrites(family):
    in_new_process(encode_while_overwritten, family)
