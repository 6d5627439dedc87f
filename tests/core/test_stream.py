import random

import numpy as np
import pytest
from tokenizers.decoders import DecodeStream

from tests.core.decoding import CHAINS, family_pair, random_ids, random_pair
from tests.support import CASES, FAMILIES, FULL, available
from vllm_fasttok.core import stream as streams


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


def bad_pieces(backend):
    """Ids whose text tends to end in U+FFFD: split characters, lone bytes, and the character itself."""
    whole = [backend.encode(text, add_special_tokens=False).ids for text in ("\ufffd", "\U000f1234", "𒀀")]
    return [*whole, *([id_] for ids in whole for id_ in ids), [0], [1], [backend.get_vocab_size() + 5]]


@pytest.mark.parametrize("family", available("gpt2", "llama2", "gemma3", "xlm-roberta"))
def test_long_runs_of_replacement_characters(family):
    backend, decoder = family_pair(family)
    rng, pieces = random.Random(family), bad_pieces(backend)
    for _ in range(60):
        runs = [rng.choice(pieces) * rng.choice([1, 2, 30]) for _ in range(6)]
        assert_same_pieces(backend, decoder, [id_ for run in runs for id_ in run], rng.random() < 0.5)


@pytest.mark.parametrize("family", available("gpt2", "llama2"))
def test_a_run_of_replacement_characters_takes_linear_work(family):
    backend, decoder = family_pair(family)
    lone_byte, valid = (
        backend.encode("\U000f1234", add_special_tokens=False).ids[-1],
        bad_pieces(backend)[2][-4:],
    )
    runs = [backend.encode("\ufffd" * 3000, add_special_tokens=False).ids, [lone_byte] * 3000]
    if "ByteFallback" in str(backend.decoder):  # one bad byte spoils all that follow
        runs.append([lone_byte] + valid * 750)
    decoded = []
    for run in runs:
        decoded.clear()
        stream = streams.DecodeStream(
            lambda ids, skip: decoded.append(len(ids)) or decoder.decode(ids, skip), False, decoder.endings
        )
        text = "".join(stream.step(id_) or "" for id_ in [*run, backend.token_to_id("a")])
        assert text == backend.decode([*run, backend.token_to_id("a")], False)
        assert sum(decoded) < 120 * len(run)
