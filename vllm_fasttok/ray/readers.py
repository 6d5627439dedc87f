"""Files as Ray datasets, through the readers that the command line uses."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from vllm_fasttok.corpus.blocks import ReadOptions
from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.json_records import lossless_table
from vllm_fasttok.corpus.reading import check_readable, describe_errors, read_blocks
from vllm_fasttok.corpus.sources import Source, find_sources

Paths = str | os.PathLike | Iterable[str | os.PathLike]


def read_chats(paths: Paths) -> ray.data.Dataset:
    """JSONL files of chats for Tokenize, read with no type inference.

        read_chats("chats.jsonl").map_batches(Tokenize(model), batch_format="pyarrow")

    Each key becomes a column. Lists and objects, such as `messages` and `tools`, are held as JSON text.
    """
    options = ReadOptions(format="jsonl", whole_records=True)
    return _read(paths, options, partial(_chat_tables, options=options))


def _chat_tables(source: Source, options: ReadOptions) -> Iterator[pa.Table]:
    for block, _ in read_blocks(source, options):
        records = block.parse()
        if records.errors:
            raise CorpusError(describe_errors(source, records)[0])
        if records.documents:
            yield lossless_table(records.documents)


def _read(
    paths: Paths, options: ReadOptions, read: Callable[[Source], Iterator[pa.Table]]
) -> ray.data.Dataset:
    names = [paths] if isinstance(paths, str | os.PathLike) else paths
    sources = find_sources(os.fspath(name) for name in names)
    for source in sources:
        check_readable(source, options)
    return ray.data.read_datasource(Corpus(sources, read))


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
