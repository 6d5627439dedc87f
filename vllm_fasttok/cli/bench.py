"""vllm-fasttok bench: the user's model and text, beside stock and any installed peer.

Each library gets a fresh process. The text is dealt into four shares: one to warm up on, and one for each
way of encoding. A share is timed once, so no library has seen the text that it is timed on.
"""

import multiprocessing
import sysconfig
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from vllm_fasttok import settings
from vllm_fasttok.cli import model, peers
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.inputs import all_texts, find_inputs

DOCUMENT_CHARACTERS = 32_768
SHORT_CHARACTERS = 200
BATCH_DOCUMENTS = 256
COLUMNS = ("documents", "short texts", "batches", "decode")


class Result(NamedTuple):
    speeds: list[float]  # MB of text a second, by COLUMNS
    ids: list[list[int]]
    texts: list[str]


def run(options: Namespace) -> int:
    find_inputs(options)
    tokenizer, stock = model.load(options.model)
    texts = _gather(_documents(options), int(options.megabytes * 1e6))
    if len(texts) < 4:
        raise CommandError("too little text to time")
    print(f"model:    {options.model}\npipeline: {tokenizer.describe()}")
    source = "the given files" if options.files else "Python's standard library"
    print(f"text:     {_megabytes(texts):.2f} MB of {source}; {settings.usable_cores()} cores; MB a second\n")
    _print_row("library", [*COLUMNS, "x stock"], "results")
    _print_row("-" * 22, ["-" * 10 + ":"] * (len(COLUMNS) + 1), "-" * 7)

    reference: Result | None = None
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/tokenizer.json"
        stock.save(path, pretty=False)
        for name, label in peers.installed().items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                try:
                    result = process.submit(_measure, name, path, texts, reference and reference.ids).result()
                except Exception as error:
                    if name in (peers.STOCK, peers.OURS):
                        raise CommandError(f"{label} failed: {error}") from error
                    _print_row(label, ["-"] * (len(COLUMNS) + 1), "cannot run this model")
                    continue
            reference = reference or result
            cells = [f"{figure:.1f}" for figure in (*result.speeds, result.speeds[0] / reference.speeds[0])]
            _print_row(label, cells, _verdict(result, reference))
    return 0


def _documents(options: Namespace) -> Iterator[str]:
    if options.files:
        yield from all_texts(options)
    else:
        library = Path(sysconfig.get_path("stdlib"))
        for path in sorted([*library.glob("*.py"), *library.glob("*/*.py")]):
            if path.parent.name not in ("test", "encodings", "site-packages"):
                yield path.read_text(encoding="utf-8", errors="replace")


def _gather(documents: Iterator[str], limit: int) -> list[str]:
    """About `limit` bytes. Long documents are cut, so that every share gets its part."""
    texts, size = [], 0
    for document in documents:
        texts.append(document.encode()[: limit - size].decode(errors="ignore"))
        size += len(document.encode())
        if size >= limit:
            break
    return _cut(texts, max(1, min(DOCUMENT_CHARACTERS, sum(map(len, texts)) // 4)))


def _cut(items: Any, length: int) -> list[Any]:
    return [item[start : start + length] for item in items for start in range(0, len(item), length)]


def _megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def _measure(library: str, path: str, texts: list[str], stock_ids: list[list[int]] | None) -> Result:
    def speed(share: list[str], call: Callable[[Any], Any], inputs: list[Any]) -> float:
        start = time.perf_counter()
        for item in inputs:
            call(item)
        seconds = time.perf_counter() - start
        return _megabytes(share) / seconds

    try:
        encode, encode_batch, decode = peers.LIBRARIES[library].load(peers.Job(path))
        warm_up, documents, short, batches = (texts[share::4] for share in range(4))
        encode_batch(warm_up[::2])
        for text in warm_up[1::2]:
            decode(encode(text))
        speeds = [
            speed(documents, encode, documents),
            speed(short, encode, _cut(short, SHORT_CHARACTERS)),
            speed(batches, encode_batch, _cut([batches], BATCH_DOCUMENTS)),
        ]
        ids = [list(encode(text)) for text in documents]
        speeds.append(speed(documents, decode, stock_ids or ids))
        return Result(speeds, ids, [*map(decode, stock_ids or ids)])
    except BaseException as error:  # a panic in Rust is not an Exception, and cannot be pickled
        raise RuntimeError(str(error)) from None


def _verdict(result: Result, reference: Result) -> str:
    if result is reference:
        return "stock"
    if result.ids != reference.ids:
        return "IDS DIFFER"
    return "equal" if result.texts == reference.texts else "DECODED TEXT DIFFERS"


def _print_row(label: str, cells: list[str], verdict: str) -> None:
    print(f"| {label:22} |", *(f"{cell:>11} |" for cell in cells), verdict, "|", flush=True)
