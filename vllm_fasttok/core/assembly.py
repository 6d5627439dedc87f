"""Takes a tokenizers.Tokenizer apart, and puts one together that answers exactly alike."""

from operator import attrgetter
from typing import Any

import tokenizers
from tokenizers import Tokenizer
from tokenizers.models import Model

from vllm_fasttok.core.collector import collector_paused
from vllm_fasttok.core.compile.added import AddedToken, read_added_tokens
from vllm_fasttok.core.errors import Unsupported

STAGES = ("normalizer", "pre_tokenizer", "post_processor", "decoder")
Stages = tuple[bytes, ...]  # the JSON of each of STAGES

_get_stages = attrgetter(*STAGES)


def stage_json(stage: Any) -> bytes:
    try:
        return b"null" if stage is None else stage.__getstate__()
    except Exception as error:  # tokenizers raises the bare class
        raise Unsupported("a stage written in Python") from error


def read_stages(backend: Tokenizer) -> Stages:
    return tuple(map(stage_json, _get_stages(backend)))


@collector_paused()
def assemble(model: Model, stages: Stages, added: list[AddedToken]) -> Tokenizer:
    """A backend over the model itself, not a copy of it, with no truncation or padding."""
    fields = b"".join(
        b'"%b":%b,' % (name.encode(), stage) for name, stage in zip(STAGES, stages, strict=True)
    )
    backend = Tokenizer.from_buffer(b'{%b"model":{"type":"BPE","vocab":{},"merges":[]}}' % fields)
    backend.model = model
    if any(token.pattern != token.content and not token.normalized for token in added):
        # A token that was once added as normalized still decodes that way.
        backend.add_tokens([_stock_token(t._replace(normalized=t.pattern != t.content)) for t in added])
    backend.add_tokens([*map(_stock_token, added)])
    if read_added_tokens(backend) != added:
        raise Unsupported("added tokens that date from another model or normalizer")
    return backend


def _stock_token(token: AddedToken) -> tokenizers.AddedToken:
    flags = ("special", "normalized", "single_word", "lstrip", "rstrip")
    return tokenizers.AddedToken(token.content, **{flag: getattr(token, flag) for flag in flags})
