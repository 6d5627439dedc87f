"""Real tiktoken encodings, made without tiktoken's own downloads."""

import base64
import json
from importlib.resources import files
from unittest import mock

import tiktoken
from tiktoken_ext import openai_public

from tests.support import available, folder_of
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET

# The pattern, and the family whose tokens are the ranks. None stands for the family's own pattern.
_REBUILT = {
    "r50k": ("r50k_base", "gpt2"),
    "cl100k": ("cl100k_base", "gpt2"),
    "o200k": ("o200k_base", "gpt2"),
    "harmony": ("o200k_harmony", "gpt-oss"),
    "kimi": (None, "kimi-k2"),
}
NAMES = ["tekken", *(name for name, (_, family) in _REBUILT.items() if available(family))]


def own_pattern(name):
    """As the installed tiktoken spells it."""
    with mock.patch.object(openai_public, "load_tiktoken_bpe"):
        return getattr(openai_public, name)()["pat_str"]


def _tekken():
    tekken = json.loads(files("mistral_common").joinpath("data/tekken_240911.json").read_bytes())
    config = tekken["config"]
    tokens = tekken["vocab"][: config["default_vocab_size"] - config["default_num_special_tokens"]]
    return config["pattern"], {base64.b64decode(token["token_bytes"]): token["rank"] for token in tokens}, {}


def _rebuilt(pattern_name, family):
    config = json.loads((folder_of(family) / "tokenizer.json").read_bytes())
    specials = {token["content"]: token["id"] for token in config["added_tokens"]}
    to_bytes = {int(code): byte for byte, code in enumerate(BYTE_ALPHABET)}
    vocab = {token: id_ for token, id_ in config["model"]["vocab"].items() if token not in specials}
    ranks = {token.translate(to_bytes).encode("latin-1"): id_ for token, id_ in vocab.items()}
    if pattern_name:
        return own_pattern(pattern_name), ranks, specials
    return config["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"], ranks, specials


def encoding_of(name):
    pattern, ranks, specials = _tekken() if name == "tekken" else _rebuilt(*_REBUILT[name])
    return tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials)
