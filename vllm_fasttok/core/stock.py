"""The stock libraries behind one small interface, for what the core leaves to them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tokenizers

from vllm_fasttok.core.engine import Engine
from vllm_fasttok.core.loading import (
    has_own_decode,
    load_engine,
    load_tiktoken_engine,
    restore_backend,
    strip_settings,
)


class StockBackend:
    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        self._backend = backend

    def __getstate__(self) -> str:
        serialized: str = self._backend.to_str()
        return serialized

    def __setstate__(self, serialized: str) -> None:
        self._backend = restore_backend(serialized)

    def compile(self) -> Engine:
        return load_engine(self._backend)

    def has_own_decode(self) -> bool:
        return has_own_decode(self._backend)

    def encode(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        for text in texts:
            if not isinstance(text, str):  # tokenizers would take a tuple as a pair
                raise TypeError(f"text must be a str, not {type(text).__name__}")
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=bool(add_special_tokens))
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: Any, skip_special_tokens: bool) -> str:
        text: str = self._backend.decode(ids, skip_special_tokens)
        return text


class StockTiktoken:
    def __init__(self, encoding: Any) -> None:
        self._encoding = encoding

    def compile(self) -> Engine:
        return load_tiktoken_engine(self._encoding)

    def encode(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        return [self._encoding.encode(text, allowed_special="all") for text in texts]

    def decode(self, ids: Any, skip_special_tokens: bool) -> str:
        skipped = set(self._encoding._special_tokens.values()) if skip_special_tokens else ()
        text: str = self._encoding.decode([id_ for id_ in ids if id_ not in skipped])
        return text


def read_file(path: str | Path) -> tokenizers.Tokenizer:
    """A tokenizer.json as tokenizers reads it, without its stored padding and truncation."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        _check_subword_prefix(text)
        backend = tokenizers.Tokenizer.from_str(text)
    except (OSError, KeyboardInterrupt, MemoryError):
        raise
    except BaseException as error:  # tokenizers raises a plain Exception, or a panic that is not even that
        raise ValueError(f"{path} is not a valid tokenizer file: {error}") from error
    return strip_settings(backend)


def _check_subword_prefix(text: str) -> None:
    """tokenizers takes the prefix's length off each merge unseen, and aborts the process if that splits a
    character."""
    if not re.search(r'"continuing_subword_prefix"\s*:\s*"[^"]', text):
        return
    model = json.loads(text)["model"]
    if model.get("type", "BPE") == "BPE" and (prefix := model.get("continuing_subword_prefix")):
        for merge in model.get("merges", ()):
            right = merge.split(" ")[-1] if isinstance(merge, str) else merge[-1]
            if b"\x80" <= right.encode()[len(prefix.encode()) :] < b"\xc0":
                raise ValueError(f"the merge {merge!r} lacks the prefix {prefix!r}")


def load_backend(name_or_path: str | Path, **kwargs: Any) -> tokenizers.Tokenizer:
    """The pipeline of a tokenizer.json, or of a hub name or folder as transformers configures it."""
    if Path(name_or_path).suffix == ".json" or Path(name_or_path).is_file():
        return read_file(name_or_path)
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name_or_path, **kwargs)
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"the tokenizer files of {name_or_path} cannot be loaded: {error!r}") from error
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError(
            f"{name_or_path} loads as {type(tokenizer).__name__}, which has no tokenizers pipeline"
        )
    return strip_settings(tokenizer.backend_tokenizer)
