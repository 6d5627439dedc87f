"""The vllm-fasttok command. Each subcommand is the module of its name, loaded when it is used."""

import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from vllm_fasttok.cli.arguments import parse_arguments
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.corpus.errors import CorpusError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Returns 0 on success, 1 when `check` finds a difference, and 2 for bad input."""
    options = parse_arguments(sys.argv[1:] if arguments is None else list(arguments))
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    try:
        return import_module(f"{__name__}.{options.command}").run(options)
    except (CommandError, CorpusError, OSError) as error:
        print(f"vllm-fasttok: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, handler)
