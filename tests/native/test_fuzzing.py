"""A short seeded pass of what scripts/fuzz runs for hours."""

import pytest
from tokenizers import Tokenizer, models

from tests.native.differential import fuzz_files
from tests.native.entries import fuzz_entries
from tests.native.fixtures import compile_with_specs
from tests.native.fuzzing import TARGETS, run_fuzzer
from vllm_fasttok.core.building import build
from vllm_fasttok.core.errors import Unsupported


@pytest.mark.parametrize("target", TARGETS)
def test_libfuzzer(target, small, tmp_path):
    runs = TARGETS[target][1] // 8
    assert f"Done {runs} runs" in run_fuzzer(target, small[0].parent, tmp_path, 0, runs)


def test_whole_and_damaged_files_against_stock(tmp_path):
    assert fuzz_files(tmp_path, 0, 15, 8) > 20


def test_damaged_entries_of_the_cache_are_made_again(tmp_path):
    assert fuzz_entries(tmp_path, 0, 4, 8) > 20


@pytest.mark.parametrize("kind", ["wordpiece", "unigram", "bpe"])
def test_an_unknown_id_past_the_vocabulary_is_refused(kind):
    model, field = {
        "wordpiece": (models.WordPiece({"?": 0}, unk_token="?"), "unknown_id"),
        "unigram": (models.Unigram([("?", 0.0)], 0), "unknown_id"),
        "bpe": (models.BPE({"?": 0}, [], unk_token="?"), "unk"),
    }[kind]
    spec = compile_with_specs(Tokenizer(model))[1]["model"]
    spec[kind][field] = 1
    with pytest.raises(Unsupported, match="inconsistent"):
        build("model", spec)
