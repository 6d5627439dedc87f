"""Has the stock libraries load a tokenizer, and names the file when they cannot."""

import codecs
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import tokenizers

from vllm_fasttok.core.backends import strip_settings
from vllm_fasttok.core.collector import collector_paused
from vllm_fasttok.core.tekken import TekkenBackend, tekkenizer_of

_PIPELINE_FILE = "tokenizer.json"
_JSON_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", _PIPELINE_FILE)
_NO_FAULT_OF_A_FILE = (OSError, ImportError, MemoryError, KeyboardInterrupt, SystemExit)
_HEAD_BYTES = 2 << 20  # the added tokens come before the model's settings
_SUBWORD_PREFIX = re.compile(rb'"continuing_subword_prefix"\s*:\s*(?:null|""|(?P<set>"))')


class BadFileError(ValueError):
    """Its message names the file and the cause."""


def names_a_file(name_or_path: str | Path) -> bool:
    return Path(name_or_path).suffix == ".json" or Path(name_or_path).is_file()


def load_backend(name_or_path: str | Path, **kwargs: Any) -> tokenizers.Tokenizer:
    """The pipeline of a tokenizer.json, or of a hub name or folder as transformers configures it."""
    if names_a_file(name_or_path):
        return parse_file(read_bytes(name_or_path), str(name_or_path))
    return pipeline_of(load_configured(name_or_path, **kwargs), name_or_path)


def load_configured(name: str | Path, **kwargs: Any) -> Any:
    """load_pretrained, with a BadFileError for every fault of the files."""
    fault = f"the tokenizer files of {name} cannot be loaded"
    return _explaining(fault, lambda: load_pretrained(name, **kwargs))


def pipeline_of(tokenizer: Any, name: str | Path) -> tokenizers.Tokenizer:
    """Takes a transformers tokenizer's backend. For Tekken it is a TekkenBackend, which acts as one."""
    if tekkenizer := tekkenizer_of(tokenizer):
        return cast(tokenizers.Tokenizer, TekkenBackend(tekkenizer, tokenizer.mode.value == "finetuning"))
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError(f"{name} loads as {type(tokenizer).__name__}, which has no tokenizers pipeline")
    return strip_settings(tokenizer.backend_tokenizer)


def read_bytes(path: str | Path) -> bytes:
    return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)


def parse_file(data: bytes, name: str) -> tokenizers.Tokenizer:
    """A tokenizer.json as tokenizers reads it, without its stored padding and truncation."""

    def parse() -> tokenizers.Tokenizer:
        _check_subword_prefix(data)
        return tokenizers.Tokenizer.from_buffer(data)

    return strip_settings(_explaining(f"{name} is not a valid tokenizer file", parse))


@collector_paused()
def load_pretrained(name: Any, *inputs: Any, **kwargs: Any) -> Any:
    """transformers' AutoTokenizer.from_pretrained."""
    from transformers import AutoTokenizer

    if found := _find_local_file(name, _PIPELINE_FILE, kwargs):
        _explaining(f"{found} is malformed", partial(_check_file, found))
    try:
        return AutoTokenizer.from_pretrained(name, *inputs, **kwargs)
    except _NO_FAULT_OF_A_FILE:
        raise
    except BaseException as error:  # stock's error for a bad file does not say which
        paths = {file: _find_local_file(name, file, kwargs) for file in _JSON_FILES}
        for path in filter(None, paths.values()):
            _explaining(f"{path} is malformed", partial(_parse, path))
        if not paths[_PIPELINE_FILE] and "Couldn't instantiate the backend tokenizer" in str(error):
            raise BadFileError(f"{name} has no {_PIPELINE_FILE}. {error}") from error
        raise


def _explaining(fault: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except (*_NO_FAULT_OF_A_FILE, BadFileError):
        raise
    except BaseException as error:  # tokenizers raises a plain Exception, or a panic that is not even that
        # A KeyError and its like say little without their type.
        is_plain = type(error) is Exception or isinstance(error, ValueError)
        cause = error if is_plain else f"{type(error).__name__}: {error}"
        raise BadFileError(f"{fault}: {cause}") from error


def _find_local_file(name: Any, file: str, kwargs: dict[str, Any]) -> Path | None:
    """In the folder, or in the hub's cache."""
    from transformers.utils import cached_file

    place = {key: kwargs[key] for key in ("cache_dir", "revision", "subfolder") if key in kwargs}
    try:
        path = cached_file(name, file, local_files_only=True, **place)
    except (OSError, ValueError):
        return None
    return Path(path) if path else None


def _parse(path: Path) -> None:
    json.loads(path.read_text(encoding="utf-8"))
    if path.name == _PIPELINE_FILE:
        tokenizers.Tokenizer.from_file(str(path))


def _check_file(path: Path) -> None:
    """Reads only the file's head if that shows a model with no prefix, as it does for most."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
        prefix_setting = _SUBWORD_PREFIX.search(head)
        if not prefix_setting or prefix_setting["set"]:
            _check_subword_prefix(head + file.read())


def _check_subword_prefix(data: bytes) -> None:
    """tokenizers takes the prefix's length off each merge unseen, and aborts the process if that splits a
    character."""
    prefix_setting = _SUBWORD_PREFIX.search(data)
    if not prefix_setting or not prefix_setting["set"] or b'"merges"' not in data:
        return
    model = json.loads(data)["model"]
    if model.get("type", "BPE") == "BPE" and (prefix := model.get("continuing_subword_prefix")):
        for merge in model.get("merges", ()):
            right = merge.split(" ")[-1] if isinstance(merge, str) else merge[-1]
            if b"\x80" <= right.encode()[len(prefix.encode()) :] < b"\xc0":
                raise ValueError(f"the merge {merge!r} lacks the prefix {prefix!r}")
