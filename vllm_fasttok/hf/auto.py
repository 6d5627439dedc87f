"""AutoTokenizer: transformers loads, and the result is accelerated."""

import json
from pathlib import Path
from typing import Any

import tokenizers
import transformers
from transformers.utils import cached_file

from vllm_fasttok.hf.loading import accelerate_in_place

_JSON_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "tokenizer.json")


class AutoTokenizer:
    """transformers' AutoTokenizer, with each tokenizer that it loads accelerated."""

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *inputs: Any, **kwargs: Any) -> Any:
        name = pretrained_model_name_or_path
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, *inputs, **kwargs)
        except (OSError, ImportError, MemoryError):
            raise
        except Exception as error:  # stock's error for a bad file does not say which
            if fault := _find_fault(name, kwargs, error):
                raise ValueError(fault) from error
            raise
        return accelerate_in_place(tokenizer)

    @staticmethod
    def register(*args: Any, **kwargs: Any) -> None:
        transformers.AutoTokenizer.register(*args, **kwargs)


def _find_fault(name: Any, kwargs: dict[str, Any], error: Exception) -> str | None:
    place = {key: kwargs[key] for key in ("cache_dir", "revision", "subfolder") if key in kwargs}
    for file in _JSON_FILES:
        try:
            path = cached_file(name, file, local_files_only=True, **place)
        except OSError:
            path = None
        if path is None:
            continue
        try:
            json.loads(Path(path).read_text(encoding="utf-8"))
            if file == "tokenizer.json":
                tokenizers.Tokenizer.from_file(path)
        except Exception as cause:  # tokenizers raises the bare class
            return f"{path} is malformed: {cause}"
    if path is None and "Couldn't instantiate the backend tokenizer" in str(error):
        return f"{name} has no tokenizer.json. {error}"
    return None
