"""What every format's writer takes."""

from pathlib import Path
from typing import NamedTuple

import pyarrow as pa


class WriteOptions(NamedTuple):
    """How ids are stored."""

    ids_column: str = "input_ids"


class Writer:
    """Writes tables that have a column of ids, one row a document, to one output of one or more files."""

    def __init__(self, paths: list[Path], options: WriteOptions) -> None:
        self.paths = paths
        self.options = options

    @staticmethod
    def paths_of(output: Path) -> list[Path]:
        """The files that an output of this name consists of, itself first."""
        return [output]

    def write(self, table: pa.Table) -> None:
        """Add these documents."""
        raise NotImplementedError

    def finish(self) -> None:
        """Complete the files, after the last table."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the files, finished or not."""
        raise NotImplementedError
