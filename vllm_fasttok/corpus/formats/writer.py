"""What every format's writer takes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from vllm_fasttok.corpus.errors import CorpusError


class WriteOptions(NamedTuple):
    """How ids are stored."""

    ids_column: str = "input_ids"
    dtype: str = "int32"
    other_columns: tuple[str, ...] = ()  # that follow the ids in every table


class Writer:
    """Writes tables that have a column of ids, one row a document, to one output of one or more files."""

    dtypes: tuple[str, ...] = ("int32",)  # that its ids may have; the first is the default
    dtype_follows_vocabulary = False  # whether `usual_dtype` looks at its argument
    has_columns = False  # whether it stores more than the ids

    def __init__(self, paths: list[Path], options: WriteOptions) -> None:
        self.paths = paths
        self.options = options

    @staticmethod
    def paths_of(output: Path) -> list[Path]:
        """The files that an output of this name consists of, itself first."""
        return [output]

    @classmethod
    def usual_dtype(cls, id_count: int) -> str:
        """The dtype for ids below `id_count`, if the user names none."""
        return cls.dtypes[0]

    @classmethod
    def choose_dtype(cls, wanted: str | None, id_count: int) -> str:
        """The wanted dtype or the usual one. Raises CorpusError if it cannot be had."""
        dtype = wanted or cls.usual_dtype(id_count)
        if dtype not in cls.dtypes:
            raise CorpusError(f"this output's dtype may be {' or '.join(cls.dtypes)}, not {dtype}")
        if id_count - 1 > np.iinfo(dtype).max:
            raise CorpusError(
                f"the dtype {dtype} cannot hold this tokenizer's ids, which go up to {id_count - 1}"
            )
        return dtype

    def in_dtype(self, ids: np.ndarray) -> np.ndarray:
        """The uint32 ids as they are stored."""
        dtype = np.dtype(self.options.dtype)
        if dtype.itemsize == ids.itemsize:
            return ids.view(dtype)
        if dtype.itemsize < ids.itemsize and ids.max(initial=0) > np.iinfo(dtype).max:
            raise CorpusError(f"the id {ids.max()} does not fit {dtype}")
        return ids.astype(dtype)

    def write(self, table: pa.Table) -> None:
        """Add these documents."""
        raise NotImplementedError

    def finish(self) -> None:
        """Complete the files, after the last table."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the files, finished or not."""
        raise NotImplementedError
