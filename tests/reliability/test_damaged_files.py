"""What fuzzing tokenizer files has found."""

import json

import pytest
import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from vllm_fasttok import Tokenizer


@pytest.mark.parametrize("merge", [["a", "中"], "a 中"])
def test_a_merge_that_would_abort_stock_is_an_error(tmp_path, merge):
    model = {"type": "BPE", "vocab": {"a": 0, "中": 1}, "merges": [merge], "continuing_subword_prefix": "##"}
    (path := tmp_path / "broken.json").write_text(json.dumps({"model": model}))
    with pytest.raises(ValueError, match=r"broken\.json.*lacks the prefix '##'"):
        Tokenizer.from_file(path)


def test_a_vocabulary_with_unused_ids_is_native():
    tokenizer = Tokenizer(tokenizers.Tokenizer(models.BPE({"a": 0, "b": 2, "ab": 5}, [("a", "b")])))
    assert tokenizer.is_native and tokenizer.encode("abb") == [5, 2]


def test_a_panic_of_stock_on_a_trial_call_does_not_stop_the_load():
    backend = tokenizers.Tokenizer(models.BPE({"a": 0}, []))
    backend.add_tokens(["x"])
    backend.decoder = decoders.Strip("x", right=2)
    tokenizer = Tokenizer(backend)
    assert "panics" in tokenizer.describe() and tokenizer.encode("ax") == [0, 1]


def test_byte_level_after_text_without_an_origin_stays_on_stock():
    backend = tokenizers.Tokenizer(models.BPE({"a": 0}, []))
    backend.normalizer = normalizers.Replace(Regex(r"(?<!\n)^"), "▁")
    backend.pre_tokenizer = pre_tokenizers.ByteLevel()
    assert "ByteLevel after a Replace with an empty match" in Tokenizer(backend).describe()
