"""Compiles a tokenizer.json before stock has loaded it.

Stock holds the interpreter's lock while it loads, so only the core can work meanwhile, and its input must be
ready before. That input is what stock is expected to make of the file:

- Stock reads the file without its vocabulary, merges and added tokens, which takes no time, and so gives the
  stages and the model's options in their usual form.
- The vocabulary and the merges are read by the core. A merge that is listed twice counts at its last place in
  both. A token that is listed twice shows in the size of the vocabulary. Scores are rounded
  as stock rounds them, which is probed.
- The added tokens are taken as the file states them, though stock may number them otherwise.

The draft is used only if stock then agrees on the kind of model, that size and the added tokens.
"""

import json
from functools import cache
from typing import Any, NamedTuple

import tokenizers

from vllm_fasttok.core.compile.added import AddedToken
from vllm_fasttok.core.compile.edits import Compiled
from vllm_fasttok.core.compile.listed import Listed, read_lists
from vllm_fasttok.core.compile.pipeline import compile_pipeline
from vllm_fasttok.core.errors import is_panic
from vllm_fasttok.core.json_lists import ListReading

# Stock reads the first three one bit off.
_SCORES = b"-2.0122928619384766 -7.4715776443481445 -20.364553451538086 -12.953195571899414 -0.0 -14".split()


class Draft(NamedTuple):
    compiled: Compiled
    model_type: str
    vocab_size: int
    added: list[AddedToken]

    def matches(self, backend: tokenizers.Tokenizer, added: list[AddedToken]) -> bool:
        found = type(backend.model).__name__, backend.get_vocab_size(with_added_tokens=False), added
        return found == (self.model_type, self.vocab_size, self.added)


def draft_of(reading: ListReading) -> Draft | None:
    """None for a file that must wait for stock, which also reports whatever is wrong with it."""
    try:
        return _compile(read_lists(reading))
    except BaseException as error:
        if isinstance(error, Exception) or is_panic(error):
            return None
        raise


def _compile(listed: Listed) -> Draft | None:
    rest = json.loads(listed.rest, object_pairs_hook=_without_repeats)
    stated = sorted(rest.pop("added_tokens", ()), key=lambda token: token["id"])
    options = {}
    if listed.vocab.scores is not None:
        if not _stock_rounds_as_known():
            return None
        options["unk_id"] = rest["model"].pop("unk_id", None)  # which stock would miss in the vocabulary
    skeleton = tokenizers.Tokenizer.from_str(json.dumps(rest))
    normalizer = skeleton.normalizer
    added = [_expected(token, normalizer) for token in stated]
    config = listed.fill_in(json.loads(skeleton.to_str()))
    config["model"] |= options
    return Draft(compile_pipeline(config, added), config["model"]["type"], len(listed.vocab), added)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("a key that comes twice")
    return members


def _expected(token: dict[str, Any], normalizer: Any) -> AddedToken:
    content, normalized = token["content"], token["normalized"]
    pattern = normalizer.normalize_str(content) if normalized and normalizer is not None else content
    flags = token["special"], normalized, token["single_word"], token["lstrip"], token["rstrip"]
    return AddedToken(token["id"], content, pattern, *flags)


@cache
def _stock_rounds_as_known() -> bool:
    data = b'{"model":{"type":"Unigram","vocab":[%b]}}' % b",".join(b'["a",%b]' % score for score in _SCORES)
    ours = read_lists(ListReading(data, rounds_as_stock=True))
    theirs = read_lists(ListReading(tokenizers.Tokenizer.from_buffer(data).to_str().encode()))
    return bytes(ours.vocab.scores) == bytes(theirs.vocab.scores)  # type: ignore[arg-type]
