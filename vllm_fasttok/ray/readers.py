"""Files as Ray datasets, through the readers that the command line uses."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from vllm_fasttok.corpus.blocks import ReadOptions, Records
from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.json_records import lossless_table
from vllm_fasttok.corpus.reading import (
    check_readable,
    describe_errors,
    parse_checked,
    read_blocks,
    without_rows,
)
from vllm_fasttok.corpus.sources import Source, find_sources

logger = logging.getLogger("vllm_fasttok")

Paths = str | os.PathLike | Iterable[str | os.PathLike]


def read_chats(paths: Paths, *, skip_bad: bool = False) -> ray.data.Dataset:
    """JSONL files of chats for Tokenize, read with no type inference.

        read_chats("chats.jsonl").map_batches(Tokenize(model), batch_format="pyarrow")

    Each key becomes a column. Lists and objects, such as `messages` and `tools`, are held as JSON text.
    `paths` and `skip_bad` are as for read_corpus.
    """
    return _read(paths, ReadOptions(format="json", whole_records=True), skip_bad)


def read_corpus(
    paths: Paths,
    *,
    column: str | None = None,
    keep: Sequence[str] = (),
    format: str | None = None,
    separator: str | None = None,
    skip_bad: bool = False,
) -> ray.data.Dataset:
    """The texts that `vllm-fasttok encode` would read, as the column `text` or `column`, and those kept.

        read_corpus("corpus/**/*.jsonl.zst", keep=["id"])

    Each path is a file, a folder, a glob or a URI that every worker can read. A text file is one document, or
    is cut at `separator`. A bad record raises CorpusError, or with `skip_bad` is logged and left out.
    """
    kept = (keep,) if isinstance(keep, str) else tuple(keep)
    return _read(
        paths, ReadOptions(format, column, separator.encode() if separator else None, keep=kept), skip_bad
    )


def _tables(source: Source, options: ReadOptions, skip_bad: bool) -> Iterator[pa.Table]:
    for block, _ in read_blocks(source, options):
        records = parse_checked(block)
        for bad_record in describe_errors(source, records):
            if not skip_bad:
                raise CorpusError(bad_record)
            logger.warning("skipped %s", bad_record)
        if len(records.documents) > len(records.errors):
            yield without_rows(_table_of(records, options), records.errors)


def _table_of(records: Records, options: ReadOptions) -> pa.Table:
    if options.whole_records:
        return lossless_table(records.documents)
    return pa.table({options.document_column: records.documents} | records.kept)


def _read(paths: Paths, options: ReadOptions, skip_bad: bool) -> ray.data.Dataset:
    names = [paths] if isinstance(paths, str | os.PathLike) else paths
    sources = find_sources(os.fspath(name) for name in names)
    if not sources:
        raise CorpusError("no paths were given")
    for source in sources:
        check_readable(source, options)
    return ray.data.read_datasource(Corpus(sources, partial(_tables, options=options, skip_bad=skip_bad)))


class Corpus(ray.data.Datasource):
    """Each task reads a run of whole files."""

    def __init__(self, sources: list[Source], read: Callable[[Source], Iterator[pa.Table]]) -> None:
        super().__init__()
        self._sources = sources
        self._read = read

    def estimate_inmemory_data_size(self) -> int:
        """The size of the files as they are stored."""
        return sum(source.size for source in self._sources)

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        """At most `parallelism` tasks."""
        files_per_task = -(-len(self._sources) // parallelism)
        tasks = []
        for start in range(0, len(self._sources), files_per_task):
            sources = self._sources[start : start + files_per_task]
            metadata = BlockMetadata(
                num_rows=None,
                size_bytes=sum(source.size for source in sources),
                input_files=tuple(source.name for source in sources),
                exec_stats=None,
            )
            tasks.append(ray.data.ReadTask(partial(_read_all, self._read, sources), metadata))
        return tasks


def _read_all(read: Callable[[Source], Iterator[pa.Table]], sources: list[Source]) -> Iterator[pa.Table]:
    for source in sources:
        yield from read(source)
