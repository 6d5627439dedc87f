"""Batches of ids to a file that appears whole or not at all."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib.format import dtype_to_descr, write_array_header_1_0

from vllm_fasttok import arrow
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.core.batch import Batch

ROW_GROUP_IDS = 4 << 20

Write = Callable[[Batch], None]


def output_paths(output: Path) -> list[Path]:
    """The files that this output consists of."""
    if output.suffix.lower() not in (".parquet", ".npy"):
        raise CommandError(f"{output}: the output's name must end in .parquet or .npy")
    if not output.parent.is_dir():
        raise CommandError(f"{output.parent}: no such folder")
    paths = [output, output.with_suffix(".offsets.npy")] if output.suffix.lower() == ".npy" else [output]
    for path in paths:
        if path.exists() and not path.is_file():
            raise CommandError(f"{path}: exists and is not a file")
    return paths


@contextmanager
def open_output(paths: list[Path], column: str) -> Iterator[Write]:
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=paths[0].parent) as folder:
        drafts = [Path(folder, path.name) for path in paths]
        with _open_npy(*drafts) if len(drafts) == 2 else _open_parquet(drafts[0], column) as write:
            yield write
        if len(paths) == 2:  # the ids go first and come last, so they never stand beside other ids' offsets
            paths[0].unlink(missing_ok=True)
            drafts[1].replace(paths[1])
        drafts[0].replace(paths[0])


@contextmanager
def _open_parquet(path: Path, column: str) -> Iterator[Write]:
    schema = pa.schema({column: arrow.IDS})
    group: list[pa.ListArray] = []

    def flush() -> None:
        writer.write_table(pa.table([pa.chunked_array(group, arrow.IDS)], schema))
        group.clear()

    def write(batch: Batch) -> None:
        group.append(arrow.id_lists(batch))
        if sum(len(rows.values) + len(rows) for rows in group) >= ROW_GROUP_IDS:
            flush()

    # One thread writes, and with a dictionary or compression it would be far slower than encoding.
    options = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    with pq.ParquetWriter(path, schema, **options) as writer:
        yield write
        if group:
            flush()


@contextmanager
def _open_npy(ids_path: Path, offsets_path: Path) -> Iterator[Write]:
    with open(ids_path, "wb") as ids_file, open(offsets_path, "wb") as offsets_file:
        ids, offsets = _GrowingArray(ids_file, np.uint32), _GrowingArray(offsets_file, np.int64)
        offsets.append(np.zeros(1, np.int64))

        def write(batch: Batch) -> None:
            offsets.append(batch.offsets[1:] + ids.length)
            ids.append(batch.ids)

        yield write
        ids.write_header()
        offsets.write_header()


class _GrowingArray:
    """numpy pads a header so that the length can grow without moving the data."""

    def __init__(self, file: IO[bytes], dtype: Any) -> None:
        self._file = file
        self._description = {"descr": dtype_to_descr(np.dtype(dtype)), "fortran_order": False}
        self.length = 0
        self.write_header()

    def append(self, values: np.ndarray) -> None:
        self._file.write(values.data)
        self.length += len(values)

    def write_header(self) -> None:
        self._file.seek(0)
        write_array_header_1_0(self._file, {**self._description, "shape": (self.length,)})
