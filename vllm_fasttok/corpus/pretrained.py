"""Columns of texts and of chats to ids, with the results of a transformers tokenizer."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from transformers.utils import LEGACY_PROCESSOR_CHAT_TEMPLATE_FILE, cached_file

from vllm_fasttok import arrow
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.corpus.chats import Chat
from vllm_fasttok.corpus.errors import RowErrors, convert_all, convert_each
from vllm_fasttok.hf import AutoTokenizer, plain_encoder
from vllm_fasttok.hf.chatting import uses_jinja

_HUB_OPTIONS = ("cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token")
_GENERATION_TAG = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")


def load_tokenizer(model: Any, **options: Any) -> Any:
    """Our AutoTokenizer, with the template of the model's processor if the tokenizer has none itself."""
    tokenizer = AutoTokenizer.from_pretrained(model, **options)
    if uses_jinja(tokenizer) and tokenizer.chat_template is None:
        hub_options = {name: options[name] for name in _HUB_OPTIONS if name in options}
        with suppress(OSError):  # the model has no such file
            if path := cached_file(model, LEGACY_PROCESSOR_CHAT_TEMPLATE_FILE, **hub_options):
                tokenizer.chat_template = json.loads(Path(path).read_bytes())["chat_template"]
    return tokenizer


def description_of(tokenizer: Any) -> str:
    """Everything in the tokenizer that can change its results. It is the same in every process."""
    if hasattr(tokenizer, "backend_tokenizer"):
        pipeline = tokenizer.backend_tokenizer.to_str()
    else:
        pipeline = ascii(sorted(tokenizer.get_vocab().items()))
    names = ("chat_template", "special_tokens_map", "truncation_side", "init_kwargs")
    settings = [getattr(tokenizer, name, None) for name in names]
    return f"{type(tokenizer).__name__} {settings!a} {pipeline}"


def eos_id_of(tokenizer: Any, eos_token: str | None) -> int:
    """The id of `eos_token`, or else of the tokenizer's own. Raises ValueError if there is none."""
    if eos_token is None:
        if tokenizer.eos_token_id is None:
            raise ValueError("the tokenizer has no eos_token; name the token that ends a document")
        return tokenizer.eos_token_id
    token_id = tokenizer.get_vocab().get(eos_token)
    if token_id is None:
        raise ValueError(f"{eos_token!r} is not a token of this tokenizer")
    return token_id


def encode_texts(
    tokenizer: Any,
    texts: pa.LargeStringArray,
    add_special_tokens: bool,
    max_length: int | None = None,
    split_special_tokens: bool = False,
) -> pa.ListArray:
    """The ids of tokenizer(texts), with no Python object for each token where the engine can do it."""
    if engine := plain_encoder(tokenizer):
        options = Options(
            add_special_tokens=add_special_tokens,
            split_special_tokens=split_special_tokens,
            max_length=max_length,
            truncate_left=tokenizer.truncation_side == "left",
        )
        with suppress(Declined):
            return arrow.id_lists(engine.encode_utf8(*arrow.utf8_of(texts), options))
    call_options = _truncation(max_length)
    if split_special_tokens:
        call_options["split_special_tokens"] = True
    encoded = tokenizer(texts.to_pylist(), add_special_tokens=add_special_tokens, **call_options)
    return pa.array(encoded["input_ids"], arrow.IDS)


@dataclass(frozen=True)
class ChatEncoder:
    """The ids of apply_chat_template for each chat. A chat's own tools outrank those of the options."""

    tokenizer: Any
    template_options: Mapping[str, Any] = field(default_factory=dict)
    max_length: int | None = None
    with_masks: bool = False  # also say which tokens are the assistant's

    def check_template(self) -> None:
        """Raises ValueError for what is no row's fault: a template that is missing, or cannot give masks."""
        if uses_jinja(self.tokenizer):
            options = self.template_options
            self.tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
        if self.with_masks:
            self._check_marks_assistant(self.template_options.get("tools"))

    def encode(self, chats: Iterable[Chat | None], errors: RowErrors) -> list[pa.ListArray]:
        """The ids, and then any masks. A chat that is None must be in `errors` already."""
        if self.with_masks:
            rows = convert_each(self._ids_and_mask, chats, ([], []), errors)
            return [
                pa.array([ids for ids, _ in rows], arrow.IDS),
                pa.array([mask for _, mask in rows], arrow.MASKS),
            ]
        if self._ids_are_those_of_the_text():  # so all rows can be encoded in one call
            texts = pa.array(convert_each(self._render, chats, b"", errors), pa.large_string())
            encode = partial(
                encode_texts, self.tokenizer, add_special_tokens=False, max_length=self.max_length
            )
            return [convert_all(encode, texts, arrow.IDS, errors)]
        apply = partial(self._apply, return_dict=False, **_truncation(self.max_length))
        return [pa.array(convert_each(apply, chats, [], errors), arrow.IDS)]

    def _ids_are_those_of_the_text(self) -> bool:
        """Not so with mistral_common, or where control tokens in the messages are encoded as plain text."""
        name = "sanitize_control_tokens"
        sanitizes = self.template_options.get(name) or getattr(self.tokenizer, name, False)
        return (
            uses_jinja(self.tokenizer) and not sanitizes and "tokenizer_kwargs" not in self.template_options
        )

    def _check_marks_assistant(self, tools: Any) -> None:
        """Without the tag, transformers only warns, and gives masks of zeros."""
        name = self.template_options.get("chat_template")
        if not (
            uses_jinja(self.tokenizer)
            and _GENERATION_TAG.search(self.tokenizer.get_chat_template(name, tools))
        ):
            raise ValueError(
                "the chat template has no {% generation %} block, so it cannot give an assistant mask"
            )

    def _ids_and_mask(self, chat: Chat) -> tuple[list[int], list[int]]:
        if chat.tools is not None and isinstance(self.tokenizer.chat_template, dict):
            self._check_marks_assistant(chat.tools)  # tools may choose another of the model's templates
        encoded = self._apply(
            chat, return_dict=True, return_assistant_tokens_mask=True, **_truncation(self.max_length)
        )
        return encoded["input_ids"], encoded["assistant_masks"]

    def _render(self, chat: Chat) -> bytes:
        return self._apply(chat, tokenize=False).encode()

    def _apply(self, chat: Chat, **call_options: Any) -> Any:
        options = {**self.template_options, **call_options}
        if chat.tools is not None:
            options["tools"] = chat.tools
        return self.tokenizer.apply_chat_template(chat.messages, **options)


def _truncation(max_length: int | None) -> dict[str, Any]:
    return {"truncation": max_length is not None, "max_length": max_length}
