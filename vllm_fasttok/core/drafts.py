"""Starts to build an engine from a tokenizer.json before stock has loaded it.

Stock holds the interpreter's lock while it loads, so only the core can work meanwhile, and its input must be
ready before. That input is what stock is expected to make of the file:

- Stock reads the file without its vocabulary, merges and added tokens, which takes no time, and so gives the
  stages and the model's options in their usual form.
- The vocabulary and the merges are read by the core. A merge that is listed twice counts at its last place in
  both. A token that is listed twice shows in the size of the vocabulary.
- The added tokens are taken as the file states them, though stock may number them otherwise.

The draft is used only if stock then agrees on the kind of model, that size and the added tokens.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import tokenizers

from vllm_fasttok.core.building import start_engine
from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.listed import read_lists
from vllm_fasttok.core.compile.pipeline import compile_pipeline
from vllm_fasttok.core.engine import Engine


class Draft(NamedTuple):
    finish: Callable[[], Engine]
    model_type: str
    vocab_size: int
    added: list[AddedToken]

    def matches(self, backend: tokenizers.Tokenizer, added: list[AddedToken]) -> bool:
        found = type(backend.model).__name__, backend.get_vocab_size(with_added_tokens=False), added
        return found == (self.model_type, self.vocab_size, self.added)


def start_draft(data: bytes) -> Draft | None:
    """None for a file that must wait for stock, which also reports whatever is wrong with it."""
    try:
        return _start(data)
    except BaseException as error:
        if isinstance(error, Exception) or type(error).__name__ == "PanicException":
            return None
        raise


def _start(data: bytes) -> Draft | None:
    listed = read_lists(data)
    if listed.vocab.scores is not None:  # stock's parser misses some by one bit, and its scores count
        return None
    rest = json.loads(listed.rest)
    stated = sorted(rest.pop("added_tokens", ()), key=lambda token: token["id"])
    skeleton = tokenizers.Tokenizer.from_str(json.dumps(rest))
    added = [_expected(token, skeleton.normalizer) for token in stated]
    config = listed.fill_in(json.loads(skeleton.to_str()))
    return Draft(
        start_engine(compile_pipeline(config, added)), config["model"]["type"], len(listed.vocab), added
    )


def _expected(token: dict[str, Any], normalizer: Any) -> AddedToken:
    content = token["content"]
    pattern = normalizer.normalize_str(content) if normalizer is not None and token["normalized"] else content
    return AddedToken(token["id"], content, pattern, *(token[flag] for flag in AddedToken._fields[3:]))
