"""The one table of tokenizer libraries, for `vllm-fasttok bench` and the scoreboard in benchmarks/.

Each is loaded from a tokenizer.json and adds no special tokens. This module imports none of them until then.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

OURS, STOCK = "vllm-fasttok", "tokenizers"


class Job(NamedTuple):
    path: str  # of the tokenizer.json
    one_core: bool = False  # batches start no threads, in the libraries that take this as an argument
    reuse: bool = False  # earlier turns of a chat are remembered, in the libraries that can


class Calls(NamedTuple):
    encode: Callable[[str], list[int]]
    encode_batch: Callable[[list[str]], Any]  # to the library's cheapest container
    decode: Callable[[list[int]], str]


class Library(NamedTuple):
    load: Callable[[Job], Calls]
    requirement: str | None  # the release that the scoreboard installs


def _ours(job: Job) -> Calls:
    ours = import_module("vllm_fasttok").Tokenizer.from_file(job.path)
    return Calls(
        (lambda text: ours.encode(text, add_special_tokens=False, reuse=True))
        if job.reuse
        else (lambda text: ours.encode(text, add_special_tokens=False)),
        lambda texts: ours.encode_batch(texts, add_special_tokens=False),
        lambda ids: ours.decode(ids, skip_special_tokens=False),
    )


def _stock(job: Job) -> Calls:
    stock = import_module("tokenizers").Tokenizer.from_file(job.path)
    stock.no_truncation()
    stock.no_padding()
    return Calls(
        lambda text: stock.encode(text, add_special_tokens=False).ids,
        lambda texts: stock.encode_batch_fast(texts, add_special_tokens=False),
        lambda ids: stock.decode(ids, skip_special_tokens=False),
    )


def _tokenizers_1(job: Job) -> Calls:
    peer = import_module("tokenizers").Tokenizer.from_file(job.path).compile()
    options = {"add_special_tokens": False, "padding": None, "truncation": None}
    return Calls(
        lambda text: peer.encode(text, **options).ids,
        lambda texts: peer.encode_batch(texts, **options),
        lambda ids: peer.decode(ids, skip_special_tokens=False),
    )


def _fastokens(job: Job) -> Calls:
    peer = import_module("fastokens").Tokenizer.from_file(job.path)
    if job.reuse:
        peer.enable_segment_cache(64 << 20)
    return Calls(lambda text: peer.encode(text).ids, peer.encode_batch_flat, peer.decode)


def _gigatoken(job: Job) -> Calls:
    peer = import_module("gigatoken").Tokenizer.from_json(Path(job.path).read_bytes()).backend
    return Calls(
        lambda text: peer.encode(text).tolist(),
        lambda texts: peer.encode_batch(texts, parallel=not job.one_core),
        lambda ids: peer.decode(ids).decode(errors="replace"),
    )


def _iree(job: Job) -> Calls:
    peer = import_module("iree.tokenizer").Tokenizer.from_file(job.path)
    return Calls(peer.encode, peer.encode_batch_to_array, peer.decode)


def _nanotoken(job: Job) -> Calls:
    peer = import_module("nanotoken").Tokenizer.from_json(Path(job.path).read_bytes())
    return Calls(
        lambda text: peer.encode(text, add_special_tokens=False).tolist(),
        lambda texts: peer.encode_batch(texts, add_special_tokens=False, parallel=not job.one_core),
        peer.decode,
    )


def _snaptokens(job: Job) -> Calls:
    peer = import_module("snaptokens").Tokenizer.from_file(job.path)
    return Calls(lambda text: peer.encode(text).ids, peer.encode_batch_flat, peer.decode)


def _splintr(job: Job) -> Calls:
    peer = import_module("splintr").from_json(job.path)
    return Calls(peer.encode_raw, peer.encode_batch_flat, peer.decode_with_special)


def _tokie(job: Job) -> Calls:
    peer = import_module("tokie").Tokenizer.from_json(job.path)
    return Calls(
        lambda text: peer.encode(text, add_special_tokens=False).ids,
        lambda texts: peer.encode_batch_flat(texts, add_special_tokens=False),
        peer.decode,
    )


def _tuetoken(job: Job) -> Calls:
    peer = import_module("tuetoken").Tokenizer(job.path)
    threads = [1] if job.one_core else []
    return Calls(
        peer.encode_ordinary, lambda texts: peer.encode_ordinary_to_buffer(texts, *threads), peer.decode
    )


# By distribution, but for tokenizers-1.0, which conflicts with stock: only the scoreboard runs it.
LIBRARIES = {
    STOCK: Library(_stock, "tokenizers==0.23.3"),
    OURS: Library(_ours, None),
    "tokenizers-1.0": Library(_tokenizers_1, "tokenizers==1.0.1"),
    "fastokens": Library(_fastokens, "fastokens==0.3.5"),
    "gigatoken": Library(_gigatoken, "gigatoken==0.10.0"),
    "iree-tokenizer": Library(_iree, "iree-tokenizer==0.3.0"),
    "nanotoken": Library(_nanotoken, "nanotoken==0.1.0"),
    "snaptokens": Library(_snaptokens, "snaptokens==0.2.6"),
    "splintr-rs": Library(_splintr, "splintr-rs==0.22.0"),
    "tokie": Library(_tokie, "tokie==0.1.4"),
    "tuetoken": Library(_tuetoken, "tuetoken==0.1.3"),
}


def installed() -> dict[str, str]:
    """The label of each library that is here, stock's first."""
    labels = {}
    for name in LIBRARIES:
        try:
            labels[name] = name if name == OURS else f"{name} {version(name)}"
        except PackageNotFoundError:
            continue
    return labels
