"""What fuzzing tokenizer files has found."""

import json

import pytest
import tiktoken
import tokenizers
from tiktoken_ext.openai_public import r50k_pat_str
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from vllm_fasttok import AutoTokenizer, Tokenizer


def save(folder, model):
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    (path := folder / "tokenizer.json").write_text(json.dumps({"added_tokens": [], "model": model}))
    return path


@pytest.mark.parametrize("merge", [["a", "中"], "a 中"])
def test_a_merge_that_would_abort_stock_is_an_error(tmp_path, merge):
    model = {"type": "BPE", "vocab": {"a": 0, "中": 1}, "merges": [merge], "continuing_subword_prefix": "##"}
    path = save(tmp_path, model)
    for load, name in (
        (Tokenizer.from_file, path),
        (Tokenizer.from_pretrained, tmp_path),
        (AutoTokenizer.from_pretrained, tmp_path),
    ):
        with pytest.raises(ValueError, match=r"tokenizer\.json.*lacks the prefix '##'"):
            load(name)


def test_a_file_on_which_stock_panics_is_named(tmp_path):
    model = {"type": "BPE", "vocab": {"a": 0}, "merges": [["a", "a"]], "continuing_subword_prefix": "##"}
    save(tmp_path, model)
    with pytest.raises(ValueError, match=r"tokenizer\.json is malformed"):
        AutoTokenizer.from_pretrained(tmp_path)


def test_ranks_past_the_limit_on_ids_stay_on_tiktoken():
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding(
        "wide", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={"<s>": 2**31}
    )
    tokenizer = Tokenizer.from_tiktoken(encoding)
    assert "ids of" in tokenizer.describe()
    assert tokenizer.encode("a<s>") == encoding.encode("a<s>", allowed_special="all")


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
