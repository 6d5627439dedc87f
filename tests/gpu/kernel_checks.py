"""The GPU path against stock and the core. test_processes.py runs this file; to run it alone:

pytest tests/gpu/kernel_checks.py                       on a GPU, with the corpora whole
TRITON_INTERPRET=1 pytest tests/gpu/kernel_checks.py    anywhere
"""

import gc
import random
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tokenizers
import torch
import triton
from tokenizers import models, normalizers, pre_tokenizers, processors

from tests.support import CASES, CORPORA, available, corpus, sample_texts, stock_backend
from vllm_fasttok import Tokenizer, settings
from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.engine import Options
from vllm_fasttok.gpu import Encoder, encode_tensors, encoder, encoder_for, tables
from vllm_fasttok.gpu.lanes import INTERPRETED_SIZES, Pool, Sizes

ON_GPU = not triton.knobs.runtime.interpret
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")
SIZES = Sizes() if ON_GPU else INTERPRETED_SIZES
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")


def stock_ids(backend, texts, add_special_tokens=True):
    return [row.ids for row in backend.encode_batch_fast(texts, add_special_tokens=add_special_tokens)]


def assert_same(ours, expected):
    np.testing.assert_array_equal(ours.offsets, expected.offsets, strict=True)
    np.testing.assert_array_equal(ours.ids, expected.ids, strict=True)


def utf8(texts):
    encoded = [text.encode() for text in texts]
    return b"".join(encoded), np.cumsum([0, *map(len, encoded)])


# ---- Real tokenizers


@pytest.fixture(scope="module", params=available("gpt2", "llama3", "qwen3", "gpt-oss"))
def real(request):
    backend = stock_backend(request.param)
    return backend, Tokenizer(backend)


def test_a_backend_that_splits_special_tokens():
    backend, texts = stock_backend("gpt2"), ["a<|endoftext|>b"]
    backend.encode_special_tokens = True
    tokenizer, (expected,) = Tokenizer(backend), stock_ids(backend, texts)
    assert len(expected) > 3 and tokenizer.encode_batch(texts, device="cuda").tolist() == [expected]
    assert encode_tensors(tokenizer, texts)[0].tolist() == expected


def test_cases_and_samples(real):
    backend, tokenizer = real
    texts = CASES + [text[:4000] for text in sample_texts(150_000)]
    batch = tokenizer.encode_batch(texts, device="cuda")
    assert_same(batch, tokenizer.encode_batch(texts))
    assert batch.tolist() == stock_ids(backend, texts)


def test_the_kernels_resolve_english(real):
    backend, tokenizer = real
    texts, words = sample_texts(40_000, seed=1, corpora=["english"]), encoder_for(tokenizer).words
    words.clear()
    assert tokenizer.encode_batch(texts, device="cuda").tolist() == stock_ids(backend, texts)
    assert words["device"] >= 0.95 * sum(len(backend.pre_tokenizer.pre_tokenize_str(text)) for text in texts)
    assert words["device"] >= 0.95 * words.total()


@needs_gpu
@pytest.mark.parametrize("name", CORPORA)
def test_whole_corpora(real, name):
    _, tokenizer = real
    for texts in corpus(name), ["\n".join(corpus(name))]:
        expected = tokenizer.encode_batch(texts)
        assert_same(tokenizer.encode_batch(texts, device="cuda"), expected)
        assert_same(tokenizer.encode_utf8(*utf8(texts), device="cuda"), expected)
        ids, offsets = encode_tensors(tokenizer, texts)
        assert np.array_equal(ids.cpu(), expected.ids) and np.array_equal(offsets.cpu(), expected.offsets)


@pytest.mark.parametrize("family", available("llama3"))
def test_real_tokens_that_only_ignore_merges_gives(family):
    backend = stock_backend(family)
    tokenizer = Tokenizer(backend)
    lone = tables.lone_tokens(tokenizer.engine.model)
    texts = [word.decode(errors="ignore") for word in lone]
    batch = tokenizer.encode_batch(texts, False, device="cuda")
    assert batch.tolist() == stock_ids(backend, texts, False)
    assert len({*batch.ids.tolist()} & {*lone.values()}) > 500
    assert encoder_for(tokenizer).words["host"] == 0


# ---- Small vocabularies, in which ties and unreachable tokens are common


def small_backend(seed=0, without="", **options):
    rng = random.Random(seed)
    tokens = [*sorted({*pre_tokenizers.ByteLevel.alphabet()} - {*without}), "<unk>"]
    parts, merges = list("abc"), []
    while len(merges) < 60:
        left, right = rng.choice(parts), rng.choice(parts)
        if left + right not in parts and len(left + right) < 9:
            parts.append(left + right)
            merges.append((left, right))
    merges[20:] = rng.sample(merges[20:], 40)  # some then rank before their own parts
    tokens += [*parts[3:], "b" * 40, "c" * 200, "a" * 255, "a" * 256]
    backend = tokenizers.Tokenizer(models.BPE({t: i for i, t in enumerate(tokens)}, merges, **options))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.add_special_tokens(["<s>", "</s>"])
    return backend


def random_words(lengths, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices("abc", k=length)) for length in lengths]


@pytest.fixture(scope="module")
def small():
    backend = small_backend()
    return backend, Tokenizer(backend)


@pytest.mark.parametrize("ignore_merges", [False, True])
def test_words_of_every_length(ignore_merges, monkeypatch):
    monkeypatch.setattr(tables, "_SLOTS_PER_TOKEN", 1)  # so that most words meet another's slot
    backend = small_backend(seed=1, ignore_merges=ignore_merges)
    tokenizer = Tokenizer(backend)
    assert bool(tables.lone_tokens(tokenizer.engine.model)) == ignore_merges
    whole = [token for token in backend.get_vocab() if set(token) <= set("abc")]
    texts = random_words([*range(1, 260), *[3, 4, 5, 6, 7, 8] * 300]) + ["a" * n for n in range(1, 70)]
    texts += whole + [token[:-1] + last for token in whole for last in "abc"]
    assert tokenizer.encode_batch(texts, device="cuda").tolist() == stock_ids(backend, texts)
    too_long = sum(len(text) > lib.FT_LONGEST_ITEM for text in texts)
    assert encoder_for(tokenizer).words == {"device": len(texts) - too_long, "host": too_long}


@pytest.mark.parametrize("options", [{}, {"unk_token": "<unk>", "fuse_unk": True}])
def test_words_with_a_missing_byte_go_to_the_host(options):
    backend = small_backend(without="x", **options)
    tokenizer, texts = Tokenizer(backend), ["abxxc ab x", "x", "cab<s>ax"]
    assert tokenizer.encode_batch(texts, device="cuda").tolist() == stock_ids(backend, texts)
    assert encoder_for(tokenizer).words == {"device": 2, "host": 4}


def test_a_suffix_on_the_last_byte():
    inner, last = ["a", "b", "c", "ab", "aa"], ["a</w>", "b</w>", "ab</w>", "aab</w>"]
    merges = [("a", "b</w>"), ("a", "ab</w>"), ("a", "b"), ("a", "a")]
    vocab = {token: id_ for id_, token in enumerate(inner + last)}
    backend = tokenizers.Tokenizer(models.BPE(vocab, merges, end_of_word_suffix="</w>"))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer, texts = Tokenizer(backend), random_words([1, 2, 3, 4, 5, 20] * 50)
    assert tokenizer.encode_batch(texts, device="cuda").tolist() == stock_ids(backend, texts)
    lacking = sum(text.endswith("c") for text in texts)
    assert encoder_for(tokenizer).words == {"device": len(texts) - lacking, "host": lacking}


@pytest.mark.parametrize("template", ["<s> $A </s>", "$A </s> $A"])
def test_templates_and_added_tokens(template):
    backend = small_backend()
    specials = [(token, backend.token_to_id(token)) for token in ("<s>", "</s>")]
    backend.post_processor = processors.TemplateProcessing(template, special_tokens=specials)
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer, texts = Tokenizer(backend), ["", "<s>", "ab<s></s>c a</s>", "", "abc " * 12_000]
    for add in True, False:
        assert tokenizer.encode_batch(texts, add, device="cuda").tolist() == stock_ids(backend, texts, add)


@pytest.mark.parametrize("threads", [1, 3])
def test_batches_larger_than_the_buffers(threads):
    backend = small_backend()
    backend.normalizer = normalizers.Replace("é", "ab,ca,")  # more bytes and items than the text had units
    sizes = SIZES._replace(round_units=80_000, area=1 << 17, items=1 << 14)
    bounded = Encoder(Tokenizer(backend).engine, Pool(DEVICE, sizes))
    words = random_words([2, 5, 12] * 6000)
    texts = [*words[:3000], " ".join(words), "", "é" * 25_000, *[""] * 20_000, "<s>ab" * 9000]
    lib.ft_set_threads(threads)
    try:
        assert bounded.encode_batch(texts, Options()).tolist() == stock_ids(backend, texts)
    finally:
        lib.ft_set_threads(settings.threads())
    assert 0 < bounded.words["host"] < bounded.words["device"]


# ---- The interface


@pytest.mark.parametrize("texts", [[], [""], ["ab", "", "é 世界 😀", "café"]])
def test_every_call_gives_the_cores_batch(small, texts):
    _, tokenizer = small
    expected = tokenizer.encode_batch(texts)
    assert_same(tokenizer.encode_batch(iter(texts), device="cuda:0"), expected)
    assert_same(tokenizer.encode_utf8(*utf8(texts), device="cuda"), expected)
    ids, offsets = encode_tensors(tokenizer, texts)
    assert (ids.device, ids.dtype, offsets.device, offsets.dtype) == (
        DEVICE,
        torch.int32,
        DEVICE,
        torch.int64,
    )
    tokenizer.encode_batch(["ccc ccc"], device="cuda")  # a result is the caller's own
    assert ids.tolist() == expected.ids.tolist() and offsets.tolist() == expected.offsets.tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda tokenizer, device: tokenizer.encode_batch("abc", device=device),
        lambda tokenizer, device: tokenizer.encode_batch(["a", b"b"], device=device),
        lambda tokenizer, device: tokenizer.encode_batch(["a", "b\ud800"], device=device),
        lambda tokenizer, device: tokenizer.encode_utf8(b"a\xff", [0, 2], device=device),
        lambda tokenizer, device: tokenizer.encode_utf8(
            b"a b" * 50_000 + b"\xf4", [0, 150_001], device=device
        ),
        lambda tokenizer, device: tokenizer.encode_utf8(b"abc", [0, 2, 4], device=device),
        lambda tokenizer, device: tokenizer.encode_utf8(b"abc", [2, 1], device=device),
        lambda tokenizer, device: tokenizer.encode_utf8(b"abc", [-1, 1], device=device),
    ],
)
def test_bad_input_fails_as_on_the_cpu(small, call):
    backend, tokenizer = small
    with pytest.raises((TypeError, ValueError)) as expected:
        call(tokenizer, "cpu")
    with pytest.raises(expected.type) as ours:
        call(tokenizer, "cuda")
    assert str(ours.value) == str(expected.value)
    assert tokenizer.encode_batch(["abc"], device="cuda").tolist() == stock_ids(backend, ["abc"])


def test_threads_and_models_share_the_buffers():
    backends = [small_backend(seed) for seed in (2, 3)]
    jobs = [(backends[seed % 2], random_words([9] * 200, seed)) for seed in range(8)]
    loaded = {backend: Tokenizer(backend) for backend in backends}
    with ThreadPoolExecutor(4) as threads:
        batches = threads.map(lambda job: loaded[job[0]].encode_batch(job[1], device="cuda"), jobs)
    assert [batch.tolist() for batch in batches] == [stock_ids(*job) for job in jobs]
    assert len(encoder._pools) == 1


def test_buffers_made_in_inference_mode_serve_later_calls(monkeypatch):
    monkeypatch.setattr(encoder, "_pools", {})
    backend = small_backend(seed=4)
    tokenizer = Tokenizer(backend)
    with torch.inference_mode():
        encoder_for(tokenizer)
    assert tokenizer.encode_batch(["abc"], device="cuda").tolist() == stock_ids(backend, ["abc"])


def test_the_tables_go_with_the_tokenizer():
    tokenizer = Tokenizer(small_backend(seed=5))
    uploaded = weakref.ref(encoder_for(tokenizer))
    del tokenizer
    gc.collect()
    assert uploaded() is None


@needs_gpu
def test_steady_state_allocates_nothing_on_the_device_or_pinned(small):
    def allocations():
        return torch.cuda.memory_stats()["allocation.all.allocated"], torch.cuda.host_memory_stats()

    _, tokenizer = small
    encoder_for(tokenizer)
    before = allocations()
    for size in 1, 1000, 3_000_000:
        tokenizer.encode_batch(["abc " * size], device="cuda")
    assert allocations() == before


def test_a_failed_probe_is_an_error(monkeypatch):
    def damaged(*arguments):
        uploaded = tables.upload_tables(*arguments)
        uploaded.parameters.view(torch.int64)[0] += 2
        return uploaded

    monkeypatch.setattr(encoder, "upload_tables", damaged)
    with pytest.raises(RuntimeError, match="other ids than the CPU for a probe"):
        Tokenizer(stock_backend("roberta")).encode_batch(["a"], device="cuda")


@pytest.mark.parametrize(
    "backend",
    [
        tokenizers.Tokenizer(models.BPE({"a": 0}, [])),
        tokenizers.Tokenizer(models.WordPiece({"a": 0, "[UNK]": 1})),
        small_backend(dropout=0.5),
    ],
)
def test_other_pipelines_are_refused(backend):
    with pytest.raises(ValueError, match="only byte-level BPE"):
        Tokenizer(backend).encode_batch(["a"], device="cuda")


@pytest.mark.parametrize("device", ["gpu", "cuda:", "cuda:x", None])
def test_unknown_devices_are_refused(small, device):
    with pytest.raises(ValueError, match="device must be"):
        small[1].encode_batch(["a"], device=device)
