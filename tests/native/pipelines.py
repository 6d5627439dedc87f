"""Random tokenizers with every kind of normalizer and decoder, and damage to their files."""

import copy
import json
from functools import cache

from tokenizers import Tokenizer, decoders

from tests.core.decoding import CHAINS
from tests.core.normalizer_cases import NORMALIZERS, hard_texts
from tests.core.parity import FRAGMENTS
from tests.core.random_pipelines import random_pipeline
from tests.core.test_decode import STEPS

FAILED = object()

ODD_NUMBERS = [0, 1, 2, 3, 255, 256, 300, 70_000, -1, 2**21, 2**64, 0.5, -1e308, 1e308]
ODD_STRINGS = ["", " ", "▁", "Ġ", "##", "<unk>", "<0x41>", "a", "aa", "a b", "\0", "中", "🙂", "x" * 5000]
ODD_VALUES = [None, True, False, [], {}, *ODD_NUMBERS[:2], *ODD_STRINGS[:2]]


def outcome(function, *arguments, **keywords):
    """The result, or FAILED."""
    try:
        return function(*arguments, **keywords)
    except (KeyboardInterrupt, MemoryError):
        raise
    except BaseException:  # a panic in tokenizers is no Exception
        return FAILED


@cache
def _normalizer(name):
    return NORMALIZERS[name]()


def varied_pipeline(rng):
    """A tokenizer and texts for it. The last text is the longest."""
    backend, texts = random_pipeline(rng)
    if rng.random() < 0.3:
        backend.normalizer = _normalizer(rng.choice(list(NORMALIZERS)))
        texts = [*hard_texts(9, rng.random())][1:] + texts
    if chain := rng.choice([*CHAINS.values(), *[decoders.Sequence(rng.choices(STEPS, k=3))] * 4]):
        backend.decoder = chain
    return Tokenizer.from_str(backend.to_str()), texts


def damaged(rng, serialized):
    """The bytes of a tokenizer.json with a few faults, most of which leave it well-formed."""
    if rng.random() < 0.03:
        data, place = serialized.encode(), rng.randrange(len(serialized))
        return data[:place] + rng.choice([b"", rng.randbytes(1) + data[place + 1 :]])
    config = json.loads(serialized)
    for _ in range(rng.choice([1, 1, 2, 3])):
        _damage(rng, config, rng.choice([*config, *["model"] * 4, "added_tokens"]))
    return json.dumps(config).encode()


def _keys(node):
    return list(node) if isinstance(node, dict) else list(range(len(node))) if isinstance(node, list) else []


def _damage(rng, parent, key):
    value = parent[key] if key in _keys(parent) else None
    if (keys := _keys(value)) and rng.random() < 0.93:
        large = [key for key in keys if len(_keys(value[key])) > 2]
        _damage(rng, value, rng.choice(large if large and rng.random() < 0.5 else keys))
        return
    sibling = rng.choice(_keys(parent))
    match rng.randrange(10):
        case 0 if key in _keys(parent) and len(parent) > 1:
            del parent[key]
        case 1:
            parent[key] = copy.deepcopy(parent[sibling])
        case 2 if isinstance(parent, list):
            parent.insert(sibling, copy.deepcopy(value))
        case 2:
            parent[rng.choice(ODD_STRINGS)] = copy.deepcopy(value)
        case 3:
            parent[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        case _:
            parent[key] = _similar(rng, value)


def _similar(rng, value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return rng.choice([*ODD_NUMBERS, value + 1, value - 1])
    if isinstance(value, str):
        place = rng.randrange(len(value) + 1)
        edited = value[:place] + rng.choice(["", *FRAGMENTS]) + value[place + rng.randrange(2) :]
        return rng.choice([rng.choice(ODD_STRINGS), edited, value[:place] + value[place + 1 :]])
    return (
        rng.choice(ODD_STRINGS + ODD_NUMBERS)
        if value is None
        else value[::-1]
        if isinstance(value, list)
        else {}
    )
