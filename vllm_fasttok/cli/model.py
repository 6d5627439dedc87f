"""MODEL on the command line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import tokenizers

from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.core.files import load_backend
from vllm_fasttok.core.tokenizer import Tokenizer


def load(model: str) -> tuple[Tokenizer, tokenizers.Tokenizer]:
    """The tokenizer, and the stock one that it must equal."""
    with explaining(model):
        stock = load_backend(model)
        return Tokenizer(stock), stock


@contextmanager
def explaining(model: str) -> Iterator[None]:
    """Turns a failure to load this model into CommandError."""
    is_missing = not os.path.exists(model)
    can_be_hub_name = (
        model.count("/") < 2 and not model.startswith((".", "/", "~")) and not model.endswith(("/", ".json"))
    )
    if is_missing and not can_be_hub_name:
        raise CommandError(f"cannot load {model}: no such file or folder")
    try:
        yield
    except CommandError:
        raise
    except Exception as error:  # tokenizers raises the bare class
        not_local = (
            "no such file or folder, and the hub says: " if is_missing and isinstance(error, OSError) else ""
        )
        raise CommandError(f"cannot load {model}: {not_local}{error}") from error
