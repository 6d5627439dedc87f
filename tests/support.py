"""Real tokenizers, chat templates and text, for the tests and the benchmarks.

With FASTTOK_TEST_DATA they are all that this folder holds. Without it they come from the hub and from
installed packages. FASTTOK_TEST_FULL=1 takes the corpora whole.
"""

import json
import os
import random
import time
from functools import cache
from pathlib import Path

import pytest

from tests import packaged_data

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(folder) if (folder := os.environ.get("FASTTOK_TEST_DATA")) else None
FULL = bool(os.environ.get("FASTTOK_TEST_FULL"))

HUB = {
    "gpt2": "openai-community/gpt2",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "modernbert": "answerdotai/ModernBERT-base",
    "roberta": "FacebookAI/roberta-base",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "t5": "google-t5/t5-small",
    "bert-uncased": "google-bert/bert-base-uncased",
    "bert-multilingual": "google-bert/bert-base-multilingual-cased",
}
if DATA:
    FAMILIES = sorted(path.name for path in (DATA / "tokenizers").iterdir() if path.is_dir())
else:
    FAMILIES = sorted([*HUB, *packaged_data.TOKENIZERS])
_STAND_INS = {"llama2": "mistral-v1"}  # of the same kind
CORPORA = ("english", "code", "multilingual")

with open(ROOT / "vllm_fasttok/cli/cases.jsonl", encoding="utf-8") as lines:
    CASES = [json.loads(line)["text"] for line in lines]

wide = pytest.mark.skipif(DATA is None, reason="needs FASTTOK_TEST_DATA")


def available(*families):
    """Those of the families that this run has, or has a stand-in for. For parametrizing."""
    chosen = (family if family in FAMILIES else _STAND_INS.get(family) for family in families)
    return [family for family in dict.fromkeys(chosen) if family in FAMILIES]


@cache
def folder_of(family):
    if DATA:
        return DATA / "tokenizers" / family
    if family in packaged_data.TOKENIZERS:
        return packaged_data.tokenizer_folder(family)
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


def cpu_seconds_of(pid):
    """Of all the process's threads and none of its children, from the clock of clock_getcpuclockid."""
    return time.clock_gettime(~pid << 3 | 2)


def chat_templates():
    """The path of each template, by its name."""
    folder = DATA / "templates" if DATA else packaged_data.template_folder()
    return {path.stem.removeprefix("trl--"): path for path in sorted(folder.glob("*.jinja"))}


def corpus_file(name):
    return DATA / "corpora" / f"{name}.jsonl" if DATA else packaged_data.corpus_file(name)


@cache
def corpus(name):
    with open(corpus_file(name), encoding="utf-8") as lines:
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
