"""All ids in one flat NAME.npy, and where each document starts in NAME.offsets.npy."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.lib.format import dtype_to_descr, write_array_header_1_0

from vllm_fasttok import arrow
from vllm_fasttok.corpus.formats.writer import WriteOptions, Writer


class NpyWriter(Writer):
    """Document i is ids[offsets[i] : offsets[i + 1]]."""

    dtypes = ("uint32", "uint16", "int32", "int64")

    def __init__(self, paths: list[Path], options: WriteOptions) -> None:
        super().__init__(paths, options)
        self._ids = _GrowingArray(paths[0], options.dtype)
        self._offsets = _GrowingArray(paths[1], "int64")
        self._offsets.append(np.zeros(1, np.int64))

    @staticmethod
    def paths_of(output: Path) -> list[Path]:
        return [output, output.with_suffix(".offsets.npy")]

    def write(self, table: pa.Table) -> None:
        for rows in table[self.options.ids_column].chunks:
            ids, offsets = arrow.flat_ids(rows)
            self._offsets.append(offsets[1:] + self._ids.length)
            self._ids.append(self.in_dtype(ids))

    def finish(self) -> None:
        self._ids.write_header()
        self._offsets.write_header()

    def close(self) -> None:
        self._ids.file.close()
        self._offsets.file.close()


class _GrowingArray:
    """numpy pads a header so that the length can grow without moving the data."""

    def __init__(self, path: Path, dtype: str) -> None:
        self.file = path.open("wb")
        self.length = 0
        self._dtype = np.dtype(dtype)
        self.write_header()

    def append(self, values: np.ndarray) -> None:
        self.file.write(values.data)
        self.length += len(values)

    def write_header(self) -> None:
        header = {"descr": dtype_to_descr(self._dtype), "fortran_order": False, "shape": (self.length,)}
        self.file.seek(0)
        write_array_header_1_0(self.file, header)
