"""Columns of texts and of chats to ids, with the results of a transformers tokenizer."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from transformers import PreTrainedTokenizerBase
from transformers.utils import LEGACY_PROCESSOR_CHAT_TEMPLATE_FILE, cached_file

from vllm_fasttok import arrow
from vllm_fasttok.core.engine import Options
from vllm_fasttok.core.errors import Declined
from vllm_fasttok.corpus.chats import Chat
from vllm_fasttok.corpus.errors import RowErrors, convert_all, convert_each
from vllm_fasttok.hf import AutoTokenizer, plain_encoder

_HUB_OPTIONS = ("cache_dir", "local_files_only", "proxies", "revision", "subfolder", "token")


def load_tokenizer(model: Any, **options: Any) -> Any:
    """Our AutoTokenizer, with the template of the model's processor if the tokenizer has none itself."""
    tokenizer = AutoTokenizer.from_pretrained(model, **options)
    if _uses_jinja(tokenizer) and tokenizer.chat_template is None:
        hub_options = {name: options[name] for name in _HUB_OPTIONS if name in options}
        with suppress(OSError):  # the model has no such file
            if path := cached_file(model, LEGACY_PROCESSOR_CHAT_TEMPLATE_FILE, **hub_options):
                tokenizer.chat_template = json.loads(Path(path).read_bytes())["chat_template"]
    return tokenizer


def encode_texts(
    tokenizer: Any, texts: pa.LargeStringArray, add_special_tokens: bool, max_length: int | None = None
) -> pa.ListArray:
    """The ids of tokenizer(texts), with no Python object for each token where the engine can do it."""
    if engine := plain_encoder(tokenizer):
        options = Options(
            add_special_tokens=add_special_tokens,
            max_length=max_length,
            truncate_left=tokenizer.truncation_side == "left",
        )
        with suppress(Declined):
            return arrow.id_lists(engine.encode_utf8(*arrow.utf8_of(texts), options))
    encoded = tokenizer(texts.to_pylist(), add_special_tokens=add_special_tokens, **_truncation(max_length))
    return pa.array(encoded["input_ids"], arrow.IDS)


@dataclass(frozen=True)
class ChatEncoder:
    """The ids of apply_chat_template for each chat. A chat's own tools outrank those of the options."""

    tokenizer: Any
    template_options: Mapping[str, Any] = field(default_factory=dict)
    max_length: int | None = None

    def check_template(self) -> None:
        """Raises ValueError for what is no row's fault: the model has no template."""
        if _uses_jinja(self.tokenizer):
            options = self.template_options
            self.tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))

    def encode(self, chats: Sequence[Chat | None], errors: RowErrors) -> pa.ListArray:
        """A chat that is None must be in `errors` already."""
        if self._ids_are_those_of_the_text():  # so all rows can be encoded in one call
            texts = pa.array(convert_each(self._render, chats, b"", errors), pa.large_string())
            encode = partial(
                encode_texts, self.tokenizer, add_special_tokens=False, max_length=self.max_length
            )
            return convert_all(encode, texts, arrow.IDS, errors)
        apply = partial(self._apply, return_dict=False, **_truncation(self.max_length))
        return pa.array(convert_each(apply, chats, [], errors), arrow.IDS)

    def _ids_are_those_of_the_text(self) -> bool:
        """Not so with mistral_common, or where control tokens in the messages are encoded as plain text."""
        name = "sanitize_control_tokens"
        sanitizes = self.template_options.get(name) or getattr(self.tokenizer, name, False)
        return (
            _uses_jinja(self.tokenizer) and not sanitizes and "tokenizer_kwargs" not in self.template_options
        )

    def _render(self, chat: Chat) -> bytes:
        return self._apply(chat, tokenize=False).encode()

    def _apply(self, chat: Chat, **call_options: Any) -> Any:
        options = {**self.template_options, **call_options}
        if chat.tools is not None:
            options["tools"] = chat.tools
        return self.tokenizer.apply_chat_template(chat.messages, **options)


def _uses_jinja(tokenizer: Any) -> bool:
    """Whether the model's class leaves chats to transformers. Our own subclasses of it change no result."""
    classes = (kind for kind in type(tokenizer).__mro__ if not kind.__module__.startswith("vllm_fasttok."))
    owner = next(kind for kind in classes if "apply_chat_template" in vars(kind))
    return owner is PreTrainedTokenizerBase


def _truncation(max_length: int | None) -> dict[str, Any]:
    return {"truncation": max_length is not None, "max_length": max_length}
