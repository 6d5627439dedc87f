"""Real tokenizers and text for the tests.

Without FASTTOK_TEST_DATA the tests use a few tokenizers from the hub and the repository's own text. With it
they use every family and corpus in that folder. FASTTOK_TEST_FULL=1 takes the corpora whole.
"""

import json
import os
import random
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(folder) if (folder := os.environ.get("FASTTOK_TEST_DATA")) else None
FULL = bool(os.environ.get("FASTTOK_TEST_FULL"))

HUB = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "roberta": "FacebookAI/roberta-base",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "t5": "google-t5/t5-small",
    "bert-uncased": "google-bert/bert-base-uncased",
    "bert-multilingual": "google-bert/bert-base-multilingual-cased",
}
FAMILIES = (
    sorted(path.name for path in (DATA / "tokenizers").iterdir() if path.is_dir()) if DATA else sorted(HUB)
)
CORPORA = ("english", "code", "multilingual")

with open(ROOT / "vllm_fasttok/cli/cases.jsonl", encoding="utf-8") as lines:
    CASES = [json.loads(line)["text"] for line in lines]

wide = pytest.mark.skipif(DATA is None, reason="needs FASTTOK_TEST_DATA")


def available(*families):
    """Those of the families that this run has, for parametrizing."""
    return [family for family in families if family in FAMILIES]


@cache
def folder_of(family):
    if DATA:
        return DATA / "tokenizers" / family
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(HUB[family], allow_patterns=["tokenizer*.json", "config.json", "special_*.json"])
    )


def stock_backend(family):
    """The family's tokenizer.json, as tokenizers reads it, without padding and truncation."""
    from tokenizers import Tokenizer

    backend = Tokenizer.from_file(str(folder_of(family) / "tokenizer.json"))
    backend.no_padding()
    backend.no_truncation()
    return backend


@cache
def corpus(name):
    if not DATA:
        return [
            path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("vllm_fasttok/**/*.py"))
        ] + CASES
    with open(DATA / "corpora" / f"{name}.jsonl", encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def sample_texts(size, seed=0, corpora=CORPORA):
    """About `size` bytes of documents, in equal parts from the corpora."""
    rng, texts = random.Random(seed), []
    for name in corpora:
        left = size // len(corpora)
        for text in rng.sample(corpus(name), len(corpus(name))):
            texts.append(text[:20_000])
            left -= len(texts[-1].encode())
            if left <= 0:
                break
    return texts
