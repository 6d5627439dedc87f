"""Where a job's tables go: to one output, or to a folder of shards (shards.py)."""

from dataclasses import astuple, dataclass
from pathlib import Path

import pyarrow as pa

from vllm_fasttok.corpus.draft import Draft
from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.formats import WRITERS
from vllm_fasttok.corpus.formats.writer import WriteOptions
from vllm_fasttok.corpus.sources import Source


@dataclass(frozen=True)
class Totals:
    """How much has been encoded."""

    documents: int = 0
    text_bytes: int = 0
    tokens: int = 0
    skipped: int = 0  # bad records

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class Output:
    """For each source in turn, `begin`, `write` and `end` are called; then `finish`; and always `close`."""

    def begin(self, source: Source) -> None:
        """The following tables are of this source."""

    def write(self, table: pa.Table) -> None:
        """Add these documents."""
        raise NotImplementedError

    def end(self, source: Source, totals: Totals, bad_records: list[str]) -> None:
        """All of the source has been written, but for bad records, of which these are the first."""

    def finish(self) -> None:
        """All sources have been written."""
        raise NotImplementedError

    def close(self) -> None:
        """Drop whatever is unfinished."""
        raise NotImplementedError


class SingleOutput(Output):
    """All documents in one file, or one pair of files."""

    def __init__(self, path: Path, format: str, options: WriteOptions) -> None:
        self._draft = Draft(path, format, options)

    @staticmethod
    def check(path: Path, format: str, sources: list[Source]) -> None:
        """Raises CorpusError if the output cannot be written, or would replace an input."""
        if not path.parent.is_dir():
            raise CorpusError(f"{path.parent}: no such folder")
        files = [source.path for source in sources if source.version and not source.filesystem]
        for output in WRITERS[format].paths_of(path):
            if output.exists() and any(map(output.samefile, files)):
                raise CorpusError(f"{output}: is an input too")

    def write(self, table: pa.Table) -> None:
        self._draft.write(table)

    def finish(self) -> None:
        self._draft.finish()
        self._draft.publish()

    def close(self) -> None:
        self._draft.close()
