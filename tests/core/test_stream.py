import random

import numpy as np
import pytest
from tokenizers.decoders import DecodeStream

from tests.core.decoding import CHAINS, family_pair, random_ids, random_pair
from tests.support import CASES, FAMILIES, FULL


def assert_same_pieces(backend, decoder, steps, skip):
    stock, stream = DecodeStream(skip_special_tokens=skip), decoder.stream(skip)
    for step in steps:
        try:
            expected = stock.step(backend, step)
        except Exception as error:
            assert "Invalid prefix" in str(error)
            with pytest.raises(ValueError, match="invalid prefix"):
                stream.step(step)
        else:
            assert stream.step(step) == expected, steps


@pytest.mark.parametrize("family", FAMILIES)
def test_real_tokenizers(family):
    backend, decoder = family_pair(family)
    rng = random.Random(family)
    rows = [encoding.ids[:60] for encoding in backend.encode_batch_fast([text[:300] for text in CASES])]
    for ids in rows + [random_ids(rng, backend, 30) for _ in range(5000 if FULL else 150)]:
        assert_same_pieces(backend, decoder, ids, rng.random() < 0.5)


@pytest.mark.parametrize("name", CHAINS)
def test_random_vocabularies(name):
    rng = random.Random(name)
    for _ in range(20):
        backend, decoder = random_pair(rng, CHAINS[name])
        for skip in (False, True) * 10:
            assert_same_pieces(backend, decoder, random_ids(rng, backend, 20), skip)
            assert_same_pieces(backend, decoder, [random_ids(rng, backend, 3) for _ in range(6)], skip)


def test_numpy_ids():
    backend, decoder = random_pair(random.Random(0), CHAINS["metaspace"])
    assert_same_pieces(backend, decoder, [np.int64(7), np.array([8, 9]), np.uint32(10), (11, 12)], False)


@pytest.mark.parametrize("bad", [-1, 2**32, 1.5, "a", None, [1, -1]])
def test_a_bad_id_leaves_the_stream_as_it_was(bad):
    backend, decoder = random_pair(random.Random(0), CHAINS["wordpiece"])
    stock, stream = DecodeStream(), decoder.stream(False)
    for id in range(10):
        assert stream.step(id) == stock.step(backend, id)
        with pytest.raises(TypeError):
            stock.step(backend, bad)
        with pytest.raises(TypeError):
            stream.step(bad)
