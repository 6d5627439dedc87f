"""vllm-fasttok encode: turns the options into a job, runs it, and reports."""

import os
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from vllm_fasttok import __version__
from vllm_fasttok.cli.encode_model import EncodeModel, load_for_chats, load_for_texts
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.process import keep_pandas_from_pyarrow
from vllm_fasttok.cli.progress import progress_bar, say
from vllm_fasttok.core.cache.keys import digest_of
from vllm_fasttok.corpus.blocks import ReadOptions
from vllm_fasttok.corpus.encoding import MASK_COLUMN, BlockEncoder
from vllm_fasttok.corpus.formats import WRITER_OF_SUFFIX, WRITERS
from vllm_fasttok.corpus.formats.writer import WriteOptions
from vllm_fasttok.corpus.job import Job
from vllm_fasttok.corpus.outputs import SingleOutput, Totals
from vllm_fasttok.corpus.reading import check_readable
from vllm_fasttok.corpus.shards import ShardFolder, outside_of
from vllm_fasttok.corpus.sources import URI, find_sources


class _Target(NamedTuple):
    """OUT."""

    path: Path
    format: str
    is_folder: bool


def run(options: Namespace) -> int:
    """Write the ids of the files, and return the exit status."""
    # All that can be refused without the model is refused first.
    target = _target_of(options)
    read_options = _read_options(options)
    if options.owns_process and not (read_options.chats or read_options.keep):  # so no cell becomes an object
        keep_pandas_from_pyarrow()
    other_columns = _other_columns(options, read_options, target)
    sources = find_sources(options.files)
    if target.is_folder:
        sources = outside_of(target.path, sources)
    else:
        SingleOutput.check(target.path, target.format, sources)
    for source in sources:
        check_readable(source, read_options)

    model = load_for_chats(options) if read_options.chats else load_for_texts(options)
    write_options = WriteOptions(options.output_column, _dtype(options, target, model), other_columns)
    encoder = BlockEncoder(model.encode_documents, options.output_column, model.eos_id)
    shards = None
    if target.is_folder:
        recipe = _recipe(options, read_options, write_options, model)
        shards = ShardFolder(target.path, target.format, write_options, sources, recipe)
        sources = shards.to_do

    started = time.perf_counter()
    with (
        closing(shards or SingleOutput(target.path, target.format, write_options)) as output,
        progress_bar(sum(source.size for source in sources), options.quiet) as advance,
    ):
        job = Job(read_options, encoder, output, advance, _report_skipped if options.skip_bad else None)
        job.run(sources)
    seconds = time.perf_counter() - started

    earlier = _report_earlier_shards(shards, options.quiet) if shards else Totals()
    totals = job.totals + earlier
    if totals.skipped:
        say(f"skipped {_count(totals.skipped, 'bad record')}")
    if not options.quiet:
        names = [target.path] if shards else WRITERS[target.format].paths_of(target.path)
        say(
            f"{_count(totals.documents, 'document')}, {_count(totals.text_bytes, 'byte')}, "
            f"{_count(totals.tokens, 'token')} in {seconds:.1f} s "
            f"({job.totals.text_bytes / seconds / 1e6:,.1f} MB/s): {' and '.join(map(str, names))}"
        )
    return 0


def _target_of(options: Namespace) -> _Target:
    name = options.output
    if name.startswith("file://"):
        name = unquote(urlsplit(name).path)
    if not name or URI.match(name):
        raise CommandError(f"{name!r}: the output must be a path on this machine")
    path = Path(name)
    format = WRITER_OF_SUFFIX.get(path.suffix.lower())
    if name.endswith(os.sep) or not path.suffix or (path.is_dir() and not format):
        if path.exists() and not path.is_dir():
            raise CommandError(f"{path}: exists and is not a folder")
        return _Target(path, options.output_format or "parquet", is_folder=True)
    if format is None:
        raise CommandError(
            f"{path}: the output's name must end in .parquet or .npy or .bin, or in / for a folder"
        )
    if options.output_format not in (None, format):
        raise CommandError(f"{path}: is not named for --output-format {options.output_format}")
    return _Target(path, format, is_folder=False)


def _read_options(options: Namespace) -> ReadOptions:
    is_named_messages = (options.column or "").rpartition(".")[2] == "messages"
    chats = bool(is_named_messages or options.chats or options.assistant_mask or options.chat_template)
    keep = tuple(dict.fromkeys(options.keep))
    return ReadOptions(options.format, options.column, options.separator, chats, keep)


def _other_columns(options: Namespace, read_options: ReadOptions, target: _Target) -> tuple[str, ...]:
    columns = (MASK_COLUMN, *read_options.keep) if options.assistant_mask else read_options.keep
    if columns and not WRITERS[target.format].has_columns:
        raise CommandError(f"{'--keep' if options.keep else '--assistant-mask'} needs Parquet as the output")
    for column in columns:
        if (options.output_column, *columns).count(column) > 1:
            raise CommandError(f"the output would have two columns named {column!r}")
    return columns


def _dtype(options: Namespace, target: _Target, model: EncodeModel) -> str:
    writer = WRITERS[target.format]
    if options.dtype is None and not writer.dtype_follows_vocabulary:
        return writer.dtypes[0]
    return writer.choose_dtype(options.dtype, model.id_count())


def _recipe(options: Namespace, reading: ReadOptions, writing: WriteOptions, model: EncodeModel) -> str:
    """A digest of all that decides a shard's bytes, apart from its input."""
    settings = (
        __version__,
        reading,
        writing,
        model.eos_id,
        options.no_special_tokens,
        options.skip_bad,
    )
    return digest_of(ascii(settings), model.description()).hex()


def _report_earlier_shards(shards: ShardFolder, quiet: bool) -> Totals:
    """Returns the totals of the shards that were kept."""
    totals = Totals()
    for receipt in shards.kept:
        totals += Totals(**receipt.totals)
        for bad_record in receipt.bad_records:
            _report_skipped(bad_record)
    if shards.kept and not quiet:
        say(f"kept {_count(len(shards.kept), 'shard')} of an earlier run")
    if shards.removed:
        say(f"removed {_count(shards.removed, 'shard')} of other inputs or another format")
    return totals


def _report_skipped(bad_record: str) -> None:
    say(f"skipped {bad_record}")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
