"""MODEL on the command line."""

import tokenizers

from vllm_fasttok import settings
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.core.files import load_backend
from vllm_fasttok.core.tokenizer import Tokenizer


def load(model: str) -> tuple[Tokenizer, tokenizers.Tokenizer]:
    """The tokenizer, and the stock one that it must equal."""
    try:
        settings.threads()
        stock = load_backend(model)
        return Tokenizer(stock), stock
    except Exception as error:  # tokenizers raises the bare class
        raise CommandError(f"cannot load {model}: {error}") from error
