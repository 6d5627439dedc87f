"""Fuzzes the cache's files: whatever is done to an entry, the next load is right and mends it."""

import os
import random
import shutil
from unittest import mock

from tests.native.differential import compare
from tests.native.pipelines import varied_pipeline
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.cache import engines


def load_anew(path):
    """The tokenizer as a new process gets it, and whether it came from the cache."""
    with mock.patch.object(engines, "_engines", {}):
        tokenizer = Tokenizer.from_file(path)
    return tokenizer, tokenizer._stock._loaded is None


def _damaged(rng, data, other):
    """`other` is a sound entry of another tokenizer. Most places are near an end, where the structure is."""
    place = rng.choice([rng.randrange(len(data)), rng.randrange(32), len(data) - 1 - rng.randrange(400)])
    head, tail = data[:place], data[place:]
    return rng.choice(
        [
            lambda: head + bytes([tail[0] ^ 1 << rng.randrange(8)]) + tail[1:],
            lambda: head,
            lambda: head + tail[1:],
            lambda: head + bytes(len(tail)),
            lambda: head + rng.randbytes(rng.choice([1, 64])) + tail,
            lambda: head + other[place:],
            lambda: data + data[-40:],
            lambda: other,
        ]
    )()


def fuzz_entries(folder, seed, count, damages):
    """Returns how many damaged entries were refused. The file that fails stays in the folder."""
    path, cache, other, refused = folder / "tokenizer.json", folder / "cache", b"", 0
    with mock.patch.dict(os.environ, FASTTOK_CACHE_DIR=str(cache)):
        for number in range(count):
            rng = random.Random(f"{seed} {number}")
            stock, texts = varied_pipeline(rng)
            stock.save(str(path))
            stock = type(stock).from_file(str(path))
            shutil.rmtree(cache, ignore_errors=True)
            if not load_anew(path)[0].is_native:
                continue
            (entry,) = cache.iterdir()
            for _ in range(damages):
                data = entry.read_bytes()
                entry.unlink()
                entry.write_bytes(damaged := _damaged(rng, data, other))
                entry.chmod(0o400)
                assert load_anew(path)[1] == (damaged == data)
                refused += damaged != data
            tokenizer, is_cached = load_anew(path)
            assert is_cached and compare(rng, tokenizer, stock, texts)
            other = entry.read_bytes()
    return refused
