"""The options of every subcommand."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from vllm_fasttok import __version__
from vllm_fasttok.corpus.formats import READERS, WRITERS

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "0": "\0", "\\": "\\"}


def parse_arguments(arguments: list[str]) -> Namespace:
    """The options, with the subcommand's name in `command`."""
    parser = ArgumentParser(prog="vllm-fasttok", description="Fast, exact tokenization.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str, file_count: str) -> ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(command=name)
        command.add_argument("model", metavar="MODEL", help="a hub name, a folder or a tokenizer.json")
        _add_input_options(command, file_count)
        return command

    _add_encode_options(
        add_command("encode", "Write the ids of files to Parquet, .npy or Megatron's .bin.", "+")
    )
    add_command("check", "Compare ids and decoded text with the stock tokenizer's.", "*")
    bench = add_command("bench", "Time a model and text beside stock and any installed peer.", "*")
    bench.add_argument("--megabytes", type=_positive, default=12.0, help="the most text to use (default: 12)")

    if arguments and arguments[0] in commands.choices:  # options may stand between MODEL and FILE
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _add_input_options(command: ArgumentParser, file_count: str) -> None:
    command.add_argument(
        "files",
        metavar="FILE",
        nargs=file_count,
        help="a file, a folder, a quoted glob, a URI, or - for standard input",
    )
    group = command.add_argument_group("input")
    group.add_argument("--format", choices=READERS, help="default: by each file's name")
    group.add_argument(
        "--column", metavar="NAME", help="the key or column of the documents; a.b is nested (default: text)"
    )
    cut = group.add_mutually_exclusive_group()
    cut.add_argument(
        "--lines",
        dest="separator",
        action="store_const",
        const=b"\n",
        help="each line of a text file is a document (default: the whole file is one)",
    )
    cut.add_argument(
        "--separator",
        metavar="TEXT",
        type=_separator,
        help=r"what stands between the documents of a text file; understands \n \r \t \f \0 \\",
    )


def _add_encode_options(command: ArgumentParser) -> None:
    command.add_argument("--skip-bad", action="store_true", help="report each bad record, and go on")
    command.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="where to merge (default: cpu)"
    )
    command.add_argument("-q", "--quiet", action="store_true", help="no progress bar and no summary")

    add = command.add_argument_group("documents").add_argument
    add("--eos", action="store_true", help="end each with the tokenizer's eos_token, once")
    add("--eos-token", metavar="TOKEN", help="end each with this token instead")
    add(
        "--no-special-tokens",
        action="store_true",
        help="leave out what the model adds around a text, such as BOS",
    )
    add("--split-special-tokens", action="store_true", help="encode a literal <|endoftext|> as plain text")

    add = command.add_argument_group("chats").add_argument
    add("--chats", action="store_true", help="the column holds chats (implied by --column messages)")
    add("--chat-template", metavar="FILE", type=Path, help="a Jinja template, in place of the model's")
    add("--assistant-mask", action="store_true", help="add the column assistant_masks")

    add = command.add_argument_group("output").add_argument
    add(
        "-o", "--output", metavar="OUT", required=True, help="*.parquet, *.npy, *.bin, or a folder for shards"
    )
    add("--output-format", choices=WRITERS, help="of a folder's shards (default: parquet)")
    add("--output-column", metavar="NAME", default="input_ids", help="in Parquet (default: input_ids)")
    add("--keep", metavar="COLUMN", action="append", default=[], help="copy it to Parquet; may be repeated")
    dtypes = sorted({dtype for writer in WRITERS.values() for dtype in writer.dtypes})
    add("--dtype", choices=dtypes, help="of the ids (default: uint32 in .npy, and Megatron's choice in .bin)")


def _separator(text: str) -> bytes:
    if not text:
        raise ArgumentTypeError("must not be empty")
    return os.fsencode(re.sub(r"\\([nrtf0\\])", lambda match: _ESCAPES[match[1]], text))


def _positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ArgumentTypeError("must be more than 0")
    return float(text)
