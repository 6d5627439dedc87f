"""Fetch the hub files that the tests use, so that they can then run offline: `python -m tests.download`."""

from huggingface_hub import snapshot_download

from tests.hf.test_upstream import fetch_mixins
from tests.support import DATA, HUB
from tests.vllm.servers import CHAT_MODEL, EMBEDDER, MULTIMODAL, RERANKER

IN_DOCS = ["google-bert/bert-base-cased"]
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja"]

if __name__ == "__main__":
    for name in {*HUB.values(), *IN_DOCS, CHAT_MODEL, EMBEDDER, RERANKER, *MULTIMODAL.values()}:
        weights = ["model.safetensors"] if name in (CHAT_MODEL, EMBEDDER, RERANKER) else []
        snapshot_download(
            name, allow_patterns=SMALL_FILES + weights, ignore_patterns=["onnx/*", "openvino/*"]
        )
    if DATA:
        fetch_mixins()
