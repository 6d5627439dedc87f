"""The vllm-fasttok command. Each subcommand is the module of its name, loaded when it is used."""

import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from vllm_fasttok import settings
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.process import start_encode_quickly


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Returns 0 on success, 1 when `check` finds a difference, and 2 for bad input."""
    try:
        settings.threads()
        settings.cache_bytes()
    except ValueError as error:  # which importing the core would raise
        return _refuse(error)
    owns_process = arguments is None
    if owns_process and sys.argv[1:2] == ["encode"]:
        start_encode_quickly()
    from vllm_fasttok.cli.arguments import parse_arguments  # only now, since these import numpy and pyarrow
    from vllm_fasttok.corpus.errors import CorpusError

    options = parse_arguments(sys.argv[1:] if arguments is None else list(arguments))
    options.owns_process = owns_process
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    try:
        return import_module(f"{__name__}.{options.command}").run(options)
    except (CommandError, CorpusError, OSError) as error:
        return _refuse(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, handler)


def _refuse(error: Exception) -> int:
    print(f"vllm-fasttok: {error}", file=sys.stderr)
    return 2
