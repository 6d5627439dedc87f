import array
import itertools
import random
import threading

import numpy as np
import pytest
from tokenizers import Regex, Tokenizer, decoders, models

from tests.core.decoding import CHAINS, SPACES, decoder_of, family_pair, random_ids, random_pair
from tests.support import CASES, FAMILIES, FULL, sample_texts
from vllm_fasttok import settings
from vllm_fasttok.core import binding
from vllm_fasttok.core.building import build_decoder
from vllm_fasttok.core.compile.decoders import compile_joining
from vllm_fasttok.core.errors import Declined, Unsupported

STEPS = [
    *SPACES,
    *filter(None, CHAINS.values()),
    decoders.Replace("a", ""),
    decoders.Replace("xx", "x" * 20),
    decoders.Strip("▁", left=2),
    decoders.Strip("x", left=1, right=2),
]


def joining(tokens, special_ids):
    return build_decoder(compile_joining(tokens, special_ids))


@pytest.fixture(scope="module")
def raw_bytes():
    return joining([bytes([byte]) for byte in range(256)], [])


def assert_same(backend, decoder, ids):
    for skip in (False, True):
        try:
            expected = backend.decode(ids, skip)
        except BaseException as error:
            assert type(error).__name__ == "PanicException"
            with pytest.raises(Declined):
                decoder.decode(ids, skip)
        else:
            assert decoder.decode(ids, skip) == expected, ids


@pytest.mark.parametrize("family", FAMILIES)
def test_real_tokenizers(family):
    backend, decoder = family_pair(family)
    rng = random.Random(family)
    texts = CASES + sample_texts(3_000_000 if FULL else 30_000)
    rows = [encoding.ids for encoding in backend.encode_batch_fast(texts)]
    rows += [random_ids(rng, backend, 12) for _ in range(300)]
    every_id = range(backend.get_vocab_size() + 2)
    rows += [[id] for id in (every_id if FULL else rng.sample(every_id, 2000))] + [list(every_id)]
    for skip in (False, True):
        expected = backend.decode_batch(rows, skip)
        assert [decoder.decode(row, skip) for row in rows] == expected
        assert decoder.decode_batch(rows, skip) == expected


@pytest.mark.parametrize("name", CHAINS)
def test_usual_chains_on_random_vocabularies(name):
    rng = random.Random(name)
    for _ in range(30):
        backend, decoder = random_pair(rng, CHAINS[name])
        for _ in range(60):
            assert_same(backend, decoder, random_ids(rng, backend, rng.choice([1, 3, 40])))


def test_random_chains():
    rng = random.Random(0)
    for _ in range(10_000 if FULL else 600):
        backend, decoder = random_pair(rng, decoders.Sequence(rng.choices(STEPS, k=rng.randint(0, 4))))
        for _ in range(20):
            assert_same(backend, decoder, random_ids(rng, backend, rng.choice([1, 3, 10])))


def test_every_character_in_the_byte_alphabet_or_near_it():
    backend = Tokenizer(models.WordLevel({chr(code): code for code in range(0x200)}, unk_token="?"))
    backend.decoder = decoders.ByteLevel()
    decoder = decoder_of(backend)
    for code in range(0x200):
        for ids in ([code], [0xC3, code], [code, 0xA9]):
            assert_same(backend, decoder, ids)


@pytest.mark.usefixtures("each_simd")
def test_each_width_at_every_alignment(raw_bytes):
    for char, before, after in itertools.product(
        "\x7f\x80\xff\u0100\u07ff中\uffff😀", range(130), (0, 1, 70)
    ):
        text = "a" * before + char + "é" * (before % 3) + "b" * after
        assert raw_bytes.decode(list(text.encode()), False) == text  # equal strs have equal widths
    every = "".join(map(chr, itertools.chain(range(0xD800), range(0xE000, 0x110000))))
    for text in (every, every[:0x100] * 9, every[:0xF800]):
        assert raw_bytes.decode(np.frombuffer(text.encode(), np.uint8).astype(np.uint32), False) == text


@pytest.mark.usefixtures("each_simd")
def test_broken_utf8_across_a_block_boundary(raw_bytes):
    leads = b"A\x80\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xf8\xff"
    trails = b"A\x80\x8f\x90\x9f\xa0\xbf\xc2"
    for lead, second, rest, before in itertools.product(leads, trails, range(4), (0, 60, 61, 62, 63)):
        for data in (bytes([lead]), bytes([lead, second]) + b"\x80" * rest):
            for padded in (b"a" * before + data, b"a" * before + data + b"b" * 70):
                assert raw_bytes.decode(list(padded), False) == padded.decode(errors="replace")


def test_from_bytes_with_holes_special_and_long_tokens():
    long = b"0123456789" * 2000
    decoder = joining([b"\xe4\xb8", None, b"<|end|>", b"\xad", long], [2])
    assert decoder.decode([0, 1, 2, 3, 2**32 - 1], True) == "中"
    assert decoder.decode([0, 1, 2, 3], False) == "\ufffd<|end|>\ufffd"
    assert decoder.decode([4, 2] * 600, False) == (long.decode() + "<|end|>") * 600
    assert joining([], []).decode([0], False) == ""


def test_containers_of_ids():
    backend, decoder = random_pair(random.Random(0), None)
    ids = list(range(40))
    types = (np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64, ">i4", object)
    containers = [tuple(ids), range(40), bytes(ids), array.array("q", ids), list(np.array(ids))]
    containers += [np.array(ids, dtype) for dtype in types] + [np.array(ids)[::-2], [True, 2**31, 5], []]
    for container in containers:
        assert decoder.decode(container, np.True_) == backend.decode(container, True)


@pytest.mark.parametrize(
    "ids",
    [
        *([0, bad] for bad in (-1, 2**32, 2**70, -(2**70), 1.0, "1", None, [1])),
        *map(np.array, ([-1], [2**32], [2**63], [1.0], [[1, 2]], 1, np.array([-1], np.int32))),
        *("ab", None, 3, {1}, {1: 1}, iter([1])),
    ],
    ids=lambda ids: type(ids).__name__,
)
def test_bad_ids_raise_what_stock_raises(ids):
    backend, decoder = random_pair(random.Random(0), None)
    with pytest.raises((TypeError, OverflowError)) as stock:
        backend.decode(ids, False)
    with pytest.raises(stock.type):
        decoder.decode(ids, False)
    with pytest.raises(stock.type):
        decoder.decode_batch([[1], ids], False)
    assert_same(backend, decoder, [1, 2, 3])


def test_an_array_of_bools_is_treated_as_stock_treats_it():
    """Whether a bool is an index depends on the version of numpy."""
    backend, decoder = random_pair(random.Random(0), None)

    def outcome(decode, ids):
        try:
            return decode(ids, False)
        except TypeError:
            return TypeError

    bools = np.array([True])
    assert outcome(decoder.decode, bools) == outcome(backend.decode, bools)
    assert outcome(decoder.decode_batch, [[1], bools]) == outcome(backend.decode_batch, [[1], bools])
    assert_same(backend, decoder, [1, 2, 3])


def test_the_flag_must_be_a_bool(raw_bytes):
    with pytest.raises(TypeError, match="'None' is not an instance of 'bool'"):
        raw_bytes.decode([65], None)


def test_an_id_may_decode_and_empty_the_list_while_it_is_read(raw_bytes):
    class Meddler:
        def __index__(self):
            ids.clear()
            return ord(raw_bytes.decode([66], False))

    ids = [65, Meddler(), 67]
    assert raw_bytes.decode(ids, False) == "ABC"


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_large_batches(threads):
    rng = random.Random(threads)
    backend, decoder = random_pair(rng, CHAINS["llama"])
    rows = [random_ids(rng, backend, 9) * rng.choice([0, 1, 900]) for _ in range(150)] + [[]]
    expected = backend.decode_batch(rows, True)
    ids = np.array([-1, *itertools.chain(*rows), -1], np.int32)  # the rows are a slice of a column
    assert len(ids) > 5 << 15
    binding.lib.ft_set_threads(threads)
    try:
        assert decoder.decode_batch(rows, True) == expected
        kinds = itertools.cycle([tuple, list, lambda row: np.array(row, np.int64)])
        mixed = [kind(row) for kind, row in zip(kinds, rows, strict=False)]
        assert decoder.decode_batch(mixed, True) == expected
        assert decoder.decode_batch([*mixed, [np.int8(1)]], True) == [*expected, backend.decode([1], True)]
        with pytest.raises(OverflowError):
            decoder.decode_batch([*mixed, [-1]], True)
        text, offsets = decoder.decode_utf8(ids, np.cumsum([1, *map(len, rows)], dtype=np.int32), True)
    finally:
        binding.lib.ft_set_threads(settings.threads())
    assert [text[start:end].tobytes().decode() for start, end in itertools.pairwise(offsets)] == expected


def test_empty_batches(raw_bytes):
    assert raw_bytes.decode_batch([], False) == []
    assert raw_bytes.decode_batch([[], []], False) == ["", ""]
    text, offsets = raw_bytes.decode_utf8(np.zeros(0, np.int32), np.zeros(1, np.int64), False)
    assert (text.tolist(), offsets.tolist()) == ([], [0])


@pytest.mark.parametrize("offsets", [[], [0, 4], [2, 1], [0, 3, 2], [-1, 2]])
def test_bad_offsets(raw_bytes, offsets):
    with pytest.raises(ValueError, match="offsets must ascend"):
        raw_bytes.decode_utf8(np.array([65, 66, 67]), np.array(offsets, np.int64), False)


def test_threads_share_a_decoder(raw_bytes):
    results = {}

    def work(char):
        results[char] = {raw_bytes.decode(list(char.encode()) * 20_000, False) for _ in range(100)}

    threads = [threading.Thread(target=work, args=char) for char in "aé中😀"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {char: {char * 20_000} for char in "aé中😀"}


@pytest.mark.parametrize(
    ("chain", "reason"),
    [
        (decoders.CTC(), "the CTC decoder"),
        (decoders.Sequence([decoders.Fuse(), decoders.Replace(Regex(" +"), " ")]), "pattern"),
        (decoders.BPEDecoder(""), "empty string"),
    ],
)
def test_refused_chains(chain, reason):
    with pytest.raises(Unsupported, match=reason):
        random_pair(random.Random(0), chain)
