"""Fetch the hub files that the tests use, so that they can then run offline: `python -m tests.download`."""

import argparse

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

from tests.hf.test_upstream import fetch_mixins
from tests.support import CORPORA, DATA, FAMILIES, HUB, corpus_file, folder_of
from tests.vllm.servers import CHAT_MODEL, EMBEDDER, MULTIMODAL, RERANKER

IN_DOCS = ["google-bert/bert-base-cased"]
SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"  # for the guard's tests
WITH_WEIGHTS = (CHAT_MODEL, EMBEDDER, RERANKER)
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", action="store_true", help="also those that vLLM runs, about 500 MB")
    with_models = parser.parse_args().models
    print("Fetching the tests' files", flush=True)
    disable_progress_bars()
    names = {*HUB.values(), *IN_DOCS}
    if with_models:
        names |= {*WITH_WEIGHTS, SEEING_MODEL, *MULTIMODAL.values()}
    for name in names:
        weights = ["model.safetensors"] if with_models and name in WITH_WEIGHTS else []
        snapshot_download(
            name, allow_patterns=SMALL_FILES + weights, ignore_patterns=["onnx/*", "openvino/*"]
        )
    if DATA:
        fetch_mixins()
    for family in FAMILIES:  # those from packages are converted now, once
        folder_of(family)
    for corpus in CORPORA:
        corpus_file(corpus)
