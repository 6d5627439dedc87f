"""What the options of `encode` ask of the model."""

import os
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from vllm_fasttok import arrow
from vllm_fasttok.cli import model
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.core.files import load_backend
from vllm_fasttok.core.pretrained import open_pretrained
from vllm_fasttok.core.tokenizer import Tokenizer
from vllm_fasttok.corpus.errors import RowErrors, convert_all


class EncodeModel(NamedTuple):
    """`id_count` and `description` are functions, since they take time and not every job needs them."""

    encode_documents: Callable[[Any, RowErrors], list[pa.ListArray]]
    eos_id: int | None
    id_count: Callable[[], int]  # one more than the highest id
    description: Callable[[], str]  # of everything in the model that can change an id


def load_for_texts(options: Namespace) -> EncodeModel:
    """Texts go through the lean API: it can use the GPU, and needs transformers only for a new model."""
    needs_own_eos = options.eos and options.eos_token is None
    if needs_own_eos and os.path.isfile(options.model):
        raise CommandError("--eos: a tokenizer.json names no eos_token; give its folder, or --eos-token")
    with model.explaining(options.model):
        stock, own_eos = open_pretrained(options.model)
        if needs_own_eos and own_eos is None:
            raise CommandError("--eos: the tokenizer has no eos_token; name a token with --eos-token")
        tokenizer = Tokenizer(stock)
    eos_token = own_eos if needs_own_eos else options.eos_token
    eos_id = None if eos_token is None else tokenizer.token_to_id(eos_token)
    if eos_token is not None and eos_id is None:
        raise CommandError(f"--eos-token: {eos_token!r} is not a token of this tokenizer")
    try:
        tokenizer.encode_batch([""], device=options.device)
    except Exception as error:
        raise CommandError(f"--device {options.device}: {error}") from error

    splits = options.split_special_tokens or stock.splits_special_tokens

    def encode(texts: pa.LargeStringArray) -> pa.ListArray:
        data, offsets = arrow.utf8_of(texts)
        return arrow.id_lists(
            tokenizer.encode_utf8(
                data, offsets, not options.no_special_tokens, options.device, split_special_tokens=splits
            )
        )

    def encode_documents(texts: pa.LargeStringArray, errors: RowErrors) -> list[pa.ListArray]:
        return [convert_all(encode, texts, arrow.IDS, errors)]

    if engine := tokenizer.engine:
        return EncodeModel(
            encode_documents, eos_id, lambda: engine.id_count, lambda: f"{splits} {engine.digest.hex()}"
        )
    return EncodeModel(
        encode_documents,
        eos_id,
        lambda: _id_count(stock.vocabulary()),
        lambda: f"{splits} {stock.serialize()}",
    )


def load_for_chats(options: Namespace) -> EncodeModel:
    """Chats go through apply_chat_template."""
    if options.split_special_tokens:
        raise CommandError(
            "--split-special-tokens is for texts: it would split the template's own tokens too"
        )
    if options.device != "cpu":
        raise CommandError(f"--device {options.device} is for texts, not chats")
    # Here, since importing transformers takes seconds.
    from transformers import PreTrainedTokenizerFast

    from vllm_fasttok.corpus import pretrained
    from vllm_fasttok.hf import accelerate_in_place

    with model.explaining(options.model):
        if os.path.isfile(options.model):
            tokenizer = accelerate_in_place(
                PreTrainedTokenizerFast(tokenizer_object=load_backend(options.model))
            )
        else:
            tokenizer = pretrained.load_tokenizer(options.model)
    if options.chat_template:
        tokenizer.chat_template = options.chat_template.read_text(encoding="utf-8-sig")
    encoder = pretrained.ChatEncoder(
        tokenizer, {"add_generation_prompt": False}, with_masks=options.assistant_mask
    )
    try:
        encoder.check_template()
    except ValueError as error:
        problem = error if tokenizer.chat_template else "it has no chat template"
        raise CommandError(f"{options.model}: {problem}; give one with --chat-template") from error
    eos_id = None
    if options.eos or options.eos_token is not None:
        try:
            eos_id = pretrained.eos_id_of(tokenizer, options.eos_token)
        except ValueError as error:
            raise CommandError(f"--eos-token: {error}") from error
    return EncodeModel(
        encoder.encode,
        eos_id,
        lambda: _id_count(tokenizer.get_vocab()),
        partial(pretrained.description_of, tokenizer),
    )


def _id_count(vocabulary: dict[str, int]) -> int:
    return max(len(vocabulary), max(vocabulary.values(), default=0) + 1)
