"""What the benchmarks share: their tokenizers and text, their tables, and the scoreboards' verdict."""

import statistics
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from tests.support import CORPORA, FAMILIES, corpus_file, folder_of

MODEL_HELP = "a family such as gpt2, a folder, a tokenizer.json, or a name on the hub"
CORPUS_HELP = f"{', '.join(CORPORA)}, or a JSONL file with a text field"

# The families of the published figures that the tests do not download. Meta's and Google's need a login.
ON_THE_HUB = {
    "deepseek-v3": "deepseek-ai/DeepSeek-V3.1",
    "gemma3": "google/gemma-3-4b-it",
    "glm5": "zai-org/GLM-5.1",
    "gpt-oss": "openai/gpt-oss-20b",
    "llama2": "meta-llama/Llama-2-7b-hf",
    "llama3": "meta-llama/Llama-3.1-8B-Instruct",
    "qwen3": "Qwen/Qwen3-8B",
    "qwen3.5": "Qwen/Qwen3.5-9B",
}
DEFAULT_MODEL = "llama3" if "llama3" in FAMILIES else "mistral-tekken"


def model_folder(name: str) -> Path:
    from huggingface_hub import snapshot_download

    if name in FAMILIES:
        return folder_of(name)
    if Path(name).is_dir():
        return Path(name)
    files = ["tokenizer*.json", "config.json", "special_*.json", "*.jinja"]
    return Path(snapshot_download(ON_THE_HUB.get(name, name), allow_patterns=files))


def tokenizer_file(name: str) -> str:
    return name if Path(name).is_file() else str(model_folder(name) / "tokenizer.json")


def corpus_path(name: str) -> Path:
    return corpus_file(name) if name in CORPORA else Path(name)


def comma_list(text: str) -> list[str]:
    return [item for item in text.split(",") if item]


def print_header(*cells: object) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def add_targets(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--need", type=float, default=0, help="fail unless the geometric mean ratio reaches this"
    )
    parser.add_argument("--floor", type=float, default=0, help="fail if any row's ratio is below this")


def verdict(ratios: Sequence[float], rival: str, options: Namespace) -> int:
    """Prints a scoreboard's last line, and returns its exit status."""
    mean = statistics.geometric_mean(ratios) if all(ratios) else 0.0
    print(f"fasttok over {rival}: geometric mean {mean:.2f}, worst {min(ratios):.2f}")
    return int(mean < options.need or min(ratios) < options.floor)
