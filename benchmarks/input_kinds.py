"""Text that is unlike prose."""

import base64
import json
import random
import time
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.common import (
    DEFAULT_MODEL,
    MODEL_HELP,
    print_header,
    print_row,
    tokenizer_file,
)
from tests.reliability.runs import runs_for
from vllm_fasttok import Tokenizer
from vllm_fasttok.cli import peers
from vllm_fasttok.core.files import load_backend

SIZES = (50, 2_000, 100_000, 10_000_000)
SHARE = 500_000  # characters timed for each size, unless one text is longer
NAMES = ["id", "user", "createdAt", "items", "price", "status", "tags", "retry_count", "url", "payload"]


def log_line(rng):
    address = ".".join(str(rng.randrange(256)) for _ in range(4))
    return (
        f"2026-03-{rng.randint(10, 28)}T{rng.randint(10, 23)}:{rng.randint(10, 59)}:"
        f"{rng.uniform(10, 59):.3f}Z "
        f"{rng.choice(['INFO', 'WARN', 'ERROR'])} [worker-{rng.randrange(32)}] {address} GET "
        f"/v1/{rng.choice(NAMES)}/{rng.getrandbits(64):x} "
        f"{rng.choice([200, 404, 503])} {rng.randrange(999)}ms\n"
    )


def json_record(rng):
    values = [
        rng.randrange(10**6),
        rng.random(),
        f"{rng.getrandbits(40):x}",
        None,
        True,
        rng.sample(NAMES, 3),
    ]
    return json.dumps({name: rng.choice(values) for name in rng.sample(NAMES, 6)}, separators=(",", ":"))


def emoji_run(rng):
    faces = (
        chr(rng.randint(0x1F300, 0x1F64F)) + rng.choice(["", "", "\ufe0f", "\u200d", " "]) for _ in range(30)
    )
    return "".join(faces)


GENERATORS = {
    "base64": lambda rng: base64.b64encode(rng.randbytes(300)).decode(),
    "json": json_record,
    "logs": log_line,
    "emoji": emoji_run,
}


def generate(make_part, length):
    rng, parts = random.Random(), []
    while length > 0:
        parts.append(make_part(rng))
        length -= len(parts[-1])
    return "".join(parts)


def speed(encode, texts):
    start = time.process_time()
    for text in texts:
        encode(text)
    return 1e-6 / (time.process_time() - start) * sum(len(text.encode()) for text in texts)


def time_kind(kind, text, encoders, sizes):
    for encode in encoders.values():
        encode(text[:SHARE])
    position = SHARE
    for size in sizes:
        share = text[position : position + max(size, SHARE)]
        position += len(share)
        if len(share) < size:
            return
        texts = [share[i : i + size] for i in range(0, len(share), size)]
        cold = {name: speed(encode, texts) for name, encode in encoders.items()}
        warm = {name: speed(encode, texts) for name, encode in encoders.items() if name != peers.STOCK}
        right = encoders[peers.OURS](texts[0][:SHARE]) == encoders[peers.STOCK](texts[0][:SHARE])
        ours, ours_warm = cold.pop(peers.OURS), warm.pop(peers.OURS)
        rival = max(cold, key=cold.get)
        cells = [
            *(kind, f"{size:,}", f"{ours:.0f}" + " IDS DIFFER" * (not right), f"{ours_warm:.0f}"),
            *(f"{ours / cold[peers.STOCK]:.0f}", f"{ours / cold[rival]:.2f} {rival}"),
            f"{ours_warm / max(warm.values()):.2f}" if warm else "-",
        ]
        print_row(*cells)


def inputs(parser: ArgumentParser) -> None:
    """Time Tokenizer.encode beside stock and any installed peer, by kind and size of input, on one core.

    Base64, minified JSON, logs and emoji are generated, and each text file is one more kind. "Cold" is text
    that the library has not seen, after it has seen other text of the kind, and "warm" is that text again.
    """
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help=MODEL_HELP)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--largest", type=int, default=SIZES[-1], help="skip sizes above this")
    options = parser.parse_args()
    sizes = [size for size in SIZES if size <= options.largest]
    job, encoders = peers.Job(tokenizer_file(options.model)), {}
    for name in peers.installed():
        try:
            encoders[name] = peers.LIBRARIES[name].load(job).encode
        except Exception as error:
            print(f"{name} cannot load this model: {error}")

    print_header(
        "input",
        "characters",
        "cold MB/s",
        "warm MB/s",
        "cold x stock",
        "cold x best peer",
        "warm x best peer",
    )
    length = SHARE + sum(max(size, SHARE) for size in sizes)
    for kind, make_part in GENERATORS.items():
        time_kind(kind, generate(make_part, length), encoders, sizes)
    for path in options.files:
        time_kind(path.stem, path.read_text(encoding="utf-8-sig"), encoders, sizes)


def run_seconds(tokenizer, unit, size):
    text, times = unit * (size // len(unit)), []
    for _ in range(3):
        started = time.process_time()
        tokenizer.encode(text)
        times.append(time.process_time() - started)
    return min(times)


def growth(parser: ArgumentParser) -> None:
    """Time runs of one character, 2M long beside 200K. Linear growth is 10 times, and quadratic 100."""
    parser.add_argument("models", nargs="*", default=[DEFAULT_MODEL], help=MODEL_HELP)
    for model in parser.parse_args().models:
        backend = load_backend(tokenizer_file(model))
        tokenizer = Tokenizer(backend)
        print(model, "" if tokenizer.is_native else tokenizer.describe())
        for name, unit in runs_for(backend).items():
            short, long = (run_seconds(tokenizer, unit, size) for size in (200_000, 2_000_000))
            print(f"  {name:<13}{short * 1e3:8.2f} ms{long * 1e3:9.1f} ms{long / short:7.1f} times")
