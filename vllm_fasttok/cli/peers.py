"""How `bench` calls each tokenizer library: from a tokenizer.json, with no special tokens."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, NamedTuple

OURS, STOCK = "vllm-fasttok", "tokenizers"


class Calls(NamedTuple):
    encode: Callable[[str], list[int]]
    encode_batch: Callable[[list[str]], Any]  # to the library's cheapest container
    decode: Callable[[list[int]], str]


def _ours(path: str) -> Calls:
    from vllm_fasttok import Tokenizer

    core = Tokenizer.from_file(path)
    return Calls(
        lambda text: core.encode(text, add_special_tokens=False),
        partial(core.encode_batch, add_special_tokens=False),
        core.decode,
    )


def _stock(path: str) -> Calls:
    stock = import_module("tokenizers").Tokenizer.from_file(path)
    return Calls(
        lambda text: stock.encode(text, add_special_tokens=False).ids,
        partial(stock.encode_batch_fast, add_special_tokens=False),
        partial(stock.decode, skip_special_tokens=False),
    )


def _fastokens(path: str) -> Calls:
    peer = import_module("fastokens").Tokenizer.from_file(path)
    return Calls(lambda text: peer.encode(text).ids, peer.encode_batch_flat, peer.decode)


def _gigatoken(path: str) -> Calls:
    peer = import_module("gigatoken").Tokenizer.from_json(Path(path).read_bytes()).backend
    return Calls(
        lambda text: peer.encode(text).tolist(),
        peer.encode_batch,
        lambda ids: peer.decode(ids).decode(errors="replace"),
    )


def _iree(path: str) -> Calls:
    peer = import_module("iree.tokenizer").Tokenizer.from_file(path)
    return Calls(peer.encode, peer.encode_batch_to_array, peer.decode)


def _nanotoken(path: str) -> Calls:
    peer = import_module("nanotoken").Tokenizer.from_json(Path(path).read_bytes())
    return Calls(
        lambda text: peer.encode(text, add_special_tokens=False).tolist(),
        partial(peer.encode_batch, add_special_tokens=False),
        peer.decode,
    )


def _splintr(path: str) -> Calls:
    peer = import_module("splintr").from_json(path)
    return Calls(peer.encode_raw, peer.encode_batch_flat, peer.decode_with_special)


def _tokie(path: str) -> Calls:
    peer = import_module("tokie").Tokenizer.from_json(path)
    return Calls(
        lambda text: peer.encode(text, add_special_tokens=False).ids,
        partial(peer.encode_batch_flat, add_special_tokens=False),
        peer.decode,
    )


def _tuetoken(path: str) -> Calls:
    peer = import_module("tuetoken").Tokenizer(path)
    return Calls(peer.encode_ordinary, peer.encode_ordinary_to_buffer, peer.decode)


LOADERS = {  # by distribution
    STOCK: _stock,
    OURS: _ours,
    "fastokens": _fastokens,
    "gigatoken": _gigatoken,
    "iree-tokenizer": _iree,
    "nanotoken": _nanotoken,
    "splintr-rs": _splintr,
    "tokie": _tokie,
    "tuetoken": _tuetoken,
}


def installed() -> dict[str, str]:
    """The label of each library that is here, stock's first."""
    labels = {}
    for name in LOADERS:
        try:
            labels[name] = name if name == OURS else f"{name} {version(name)}"
        except PackageNotFoundError:
            continue
    return labels
