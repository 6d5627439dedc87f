"""A Ray dataset's ids to files, through the writers that the command line uses."""

import os
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray.data
from ray.data.block import BlockAccessor

from vllm_fasttok import arrow
from vllm_fasttok.corpus.draft import Draft
from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.formats import FORMATS, WRITERS
from vllm_fasttok.corpus.formats.writer import WriteOptions
from vllm_fasttok.corpus.sources import URI


def write_ids(
    dataset: ray.data.Dataset,
    folder: str | os.PathLike,
    *,
    vocab_size: int,
    format: str = "bin",
    column: str = "tokenized_prompt",
    dtype: str | None = None,
) -> None:
    """Write a column of ids as Megatron's .bin and .idx, or as .npy: one shard for each of Ray's write tasks.

        write_ids(dataset.map_batches(Tokenize(model, eos=True)), "/shared/ids", vocab_size=len(tokenizer))

    The folder must be new or empty, and on a file system that the workers share. `vocab_size` decides the
    dtype of a .bin, unless `dtype` is given.
    """
    if format not in WRITERS:
        raise CorpusError(f"format must be one of {', '.join(WRITERS)}, not {format!r}")
    if URI.match(os.fspath(folder)):
        raise CorpusError(f"{folder}: must be a path; Dataset.write_parquet writes to URIs")
    options = WriteOptions(column, WRITERS[format].choose_dtype(dtype, vocab_size))
    path = Path(folder).resolve()
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        raise CorpusError(f"{folder}: is not empty, and its files would be taken for this job's")
    dataset.write_datasink(Ids(path, format, options))


class Ids(ray.data.Datasink):
    """A task that Ray retries replaces its own shard."""

    def __init__(self, folder: Path, format: str, options: WriteOptions) -> None:
        self._folder = folder
        self._format = format
        self._options = options

    def write(self, blocks: Iterable[Any], ctx: Any) -> None:
        """Write one task's blocks as one shard."""
        name = self._options.ids_column
        columns = [BlockAccessor.for_block(block).to_arrow()[name] for block in blocks if len(block)]
        if any(column.null_count for column in columns):
            raise CorpusError(f"{name!r} is null in some rows; filter out those that error_column marks")
        if not columns:
            return
        shard = self._folder / f"{ctx.task_idx:06}{FORMATS[self._format].suffixes[0]}"
        with closing(Draft(shard, self._format, self._options)) as draft:
            for column in columns:
                draft.write(pa.table({name: column.cast(arrow.IDS)}))
            draft.finish()
            draft.publish()
