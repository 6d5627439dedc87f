"""The native passes over a list of ids, and the JSON parser, equal Python's own."""

import json
import random

import pytest

from vllm_fasttok.core._glue import ids_as_json, pack_ids
from vllm_fasttok.core.json_text import REFUSED, decode_strictly


def test_ids_are_written_as_json_writes_them():
    edges = [10**digits + step for digits in range(10) for step in (-1, 0, 1)]
    for ids in [], [0], edges, list(range(1_000_100)):
        assert ids_as_json(ids) == json.dumps(ids, separators=(",", ":")).encode()
        assert memoryview(pack_ids(ids)).cast("I").tolist() == ids


@pytest.mark.parametrize("odd", [-1, True, 1.0, "1", None, 1 << 40])
def test_anything_else_is_left_to_python(odd):
    assert ids_as_json([1, odd]) is None and pack_ids([1, odd]) is None


def test_what_the_parser_accepts_it_reads_as_json_does():
    rng, accepted = random.Random(0), 0
    pieces = [
        *'{}[],:" -+.eE0019\\u\t\x00\x7fé',
        '"a":',
        "\\ud83d",
        "\\ude00",
        "\\u00e9",
        "NaN",
        "null",
        "9" * 19,
        "e308",
    ]
    for _ in range(60_000):
        middle = "".join(rng.choices(pieces, k=rng.randrange(1, 7)))
        text = rng.choice(("%s", '"%s"', '{"a":1,"b":2,"a":%s}', "1.%s")) % middle
        try:
            value = decode_strictly(text.encode())
        except REFUSED:
            continue
        assert repr(value) == repr(json.loads(text)), text
        accepted += 1
    assert accepted > 5000
