"""Text that is chosen to be slow, or to learn what others sent. tests/native counts the work on runs."""

import pytest

from tests.core.parity import cache_budget
from tests.reliability.processes import native
from tests.reliability.runs import runs_for
from tests.support import FULL, available, stock_backend
from vllm_fasttok.core.engine import statistics


def counted(name, call, *arguments, **keywords):
    before = statistics()[name]
    call(*arguments, **keywords)
    return statistics()[name] - before


@pytest.mark.parametrize("family", available("gpt2", "llama2", "t5", "bert-uncased"))
def test_runs_have_stock_ids(family):
    tokenizer, backend = native(family), stock_backend(family)
    for name, unit in runs_for(backend).items():
        text = unit * ((2_000_000 if FULL else 70_000) // len(unit))
        assert tokenizer.encode(text) == backend.encode_batch_fast([text])[0].ids, name


@pytest.mark.parametrize("shape", [" collidin{}", " {}collidin", " " + "x" * 40 + "{}" + "x" * 40])
def test_words_that_differ_in_few_bytes_all_stay_cached(shape):
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = [shape.format(a + b + c) for a in letters[:5] for b in letters for c in letters]
    tokenizer, text = native("gpt2"), "".join(words)
    with cache_budget(64 << 20):
        expected = stock_backend("gpt2").encode(text).ids
        assert tokenizer.encode(text, reuse=True) == expected  # with reuse, it stays on this thread
        assert counted("word_misses", tokenizer.encode, text + "!", reuse=True) < len(words) / 20


@pytest.mark.parametrize("family", ["gpt2", "t5", "bert-uncased"])
@pytest.mark.parametrize("copies", [1, 3000])  # the longer text is spread over threads
def test_a_salted_call_leaves_no_trace(family, copies):
    tokenizer, secret = native(family), "zqxjk vvbnmq the plorgish wxyzzyx of Quuxington-upon-Frobnitz "

    def misses(**options):
        return counted("word_misses", tokenizer.encode, secret, **options)

    def reused(salt):
        return counted("reused_bytes", tokenizer.encode, secret * copies, reuse=True, cache_salt=salt)

    with cache_budget(64 << 20):
        cold = misses(cache_salt="observer")
        tokenizer.encode(secret * copies, cache_salt="tenant")
        assert reused("tenant") == 0 < reused("tenant")
        assert [reused(salt) for salt in ("", "tenan", "tenant\0", "Tenant")] == [0] * 4
        assert misses() == cold > misses()
        assert reused(None) == 0
