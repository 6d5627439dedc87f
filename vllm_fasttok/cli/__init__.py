"""The vllm-fasttok command. Each subcommand is the module of its name, loaded when it is used."""

import argparse
import os
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from vllm_fasttok.cli.errors import CommandError

_ESCAPES = {"n": "\n", "t": "\t", "f": "\f", "0": "\0", "\\": "\\"}


def main(arguments: Sequence[str] | None = None) -> int:
    """0 on success, 1 when `check` finds a difference, 2 for bad input."""
    options = _parse(sys.argv[1:] if arguments is None else list(arguments))
    handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    try:
        return import_module(f"{__name__}.{options.command}").run(options)
    except (CommandError, OSError) as error:
        print(f"vllm-fasttok: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        signal.signal(signal.SIGTERM, handler)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="vllm-fasttok", description="Fast, exact tokenization.")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str, files: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(command=name)
        command.add_argument("model", metavar="MODEL", help="a hub name, a folder or a tokenizer.json")
        command.add_argument(
            "files", metavar="FILE", nargs=files, type=Path, help="text, JSONL or Parquet; .gz and .zst too"
        )
        command.add_argument(
            "--format", choices=["text", "jsonl", "parquet"], help="default: by each file's name"
        )
        command.add_argument(
            "--column", default="text", help="the JSONL key or Parquet column (default: text)"
        )
        command.add_argument(
            "--separator",
            type=_separator,
            default=b"\n",
            help=r"what parts the documents of a text file; understands \n \t \f \0 \\ (default: \n)",
        )
        return command

    encode = add_command("encode", "Write the ids of files to Parquet or .npy.", "+")
    encode.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help="*.parquet or *.npy")
    encode.add_argument("--output-column", default="input_ids", help="in Parquet (default: input_ids)")
    encode.add_argument("--no-special-tokens", action="store_true", help="leave out BOS, EOS and the like")
    encode.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="where to merge (default: cpu)"
    )
    encode.add_argument("-q", "--quiet", action="store_true", help="no progress bar and no summary")

    add_command("check", "Compare ids and decoded text with the stock tokenizer's.", "*")

    bench = add_command("bench", "Time a model and text beside stock and any installed peer.", "*")
    bench.add_argument("--megabytes", type=_positive, default=12.0, help="the most text to use (default: 12)")

    if arguments and arguments[0] in commands.choices:  # options may stand between MODEL and FILE
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _separator(text: str) -> bytes:
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return os.fsencode(re.sub(r"\\([ntf0\\])", lambda match: _ESCAPES[match[1]], text))


def _positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError("must be more than 0")
    return float(text)
