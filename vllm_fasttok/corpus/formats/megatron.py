"""Megatron's IndexedDataset: all ids in NAME.bin, and their index in NAME.idx. Both are little-endian.

NAME.idx:  _HEADER
           int32[n]      each sequence's length in ids
           int64[n]      where it starts in NAME.bin, in bytes
           int64[n + 1]  where each document starts, in sequences; here each document is one sequence
"""

import os
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa

from vllm_fasttok import arrow
from vllm_fasttok.corpus.formats.writer import WriteOptions, Writer

_HEADER = struct.Struct("<9sQBQQ")  # magic, version, dtype's code, n, n + 1
_DTYPE_CODES = {"uint16": 8, "int32": 4, "int64": 5}
_UINT16_BELOW = 65_500  # Megatron's own rule, in DType.optimal_dtype
INDEX_STEP = 1 << 18  # how many sequences' entries are in memory at once


class MegatronWriter(Writer):
    """The lengths go straight to the index, and the rest of it is computed from them at the end."""

    dtypes = tuple(_DTYPE_CODES)
    dtype_follows_vocabulary = True

    def __init__(self, paths: list[Path], options: WriteOptions) -> None:
        super().__init__(paths, options)
        self._ids = paths[0].open("wb")
        self._index = paths[1].open("w+b")
        self._index.seek(_HEADER.size)
        self._count = 0

    @staticmethod
    def paths_of(output: Path) -> list[Path]:
        return [output, output.with_suffix(".idx")]

    @classmethod
    def usual_dtype(cls, id_count: int) -> str:
        return "uint16" if id_count < _UINT16_BELOW else "int32"

    def write(self, table: pa.Table) -> None:
        for rows in table[self.options.ids_column].chunks:
            ids, offsets = arrow.flat_ids(rows)
            self._ids.write(self.in_dtype(ids).data)
            self._index.write(np.diff(offsets).astype(np.int32).data)
            self._count += len(rows)

    def finish(self) -> None:
        self._index.flush()
        id_size = np.dtype(self.options.dtype).itemsize
        ids_before = 0
        for start in range(0, self._count, INDEX_STEP):
            count = min(INDEX_STEP, self._count - start)
            lengths = np.frombuffer(
                os.pread(self._index.fileno(), 4 * count, _HEADER.size + 4 * start), np.int32
            )
            ends = ids_before + np.cumsum(lengths, dtype=np.int64)
            self._index.write(((ends - lengths) * id_size).data)
            ids_before = int(ends[-1])
        for start in range(0, self._count + 1, INDEX_STEP):
            self._index.write(np.arange(start, min(start + INDEX_STEP, self._count + 1), dtype=np.int64).data)
        self._index.seek(0)
        code = _DTYPE_CODES[self.options.dtype]
        self._index.write(_HEADER.pack(b"MMIDIDX\0\0", 1, code, self._count, self._count + 1))

    def close(self) -> None:
        self._ids.close()
        self._index.close()
