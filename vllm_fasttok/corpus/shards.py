"""A folder with one shard for each input, which an interrupted job can go on with.

The shard of data/2031/a.jsonl.zst, found in data/, is FOLDER/2031/a.jsonl.zst.parquet. Each has a receipt in
FOLDER/.fasttok/, which says what it was made from and how large its files are. A receipt is written before
its files appear and removed after they are gone, so a run that is killed at any moment leaves no shard that
the next one does not know. A shard is kept only if its receipt and its files are what this job would make.
"""

import hashlib
import json
import os
import shutil
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa

from vllm_fasttok.corpus.draft import Draft, exclusive
from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.formats import FORMATS, WRITERS
from vllm_fasttok.corpus.formats.writer import WriteOptions
from vllm_fasttok.corpus.outputs import Output, Totals
from vllm_fasttok.corpus.sources import Source

RECEIPTS = ".fasttok"


@dataclass(frozen=True)
class Receipt:
    """What is known of one shard."""

    origin: str | None  # a digest of the input and the recipe; None for a pipe, which cannot be recognised
    sizes: dict[str, int]  # of its files, by their paths within the folder
    totals: dict[str, int]
    bad_records: list[str]


def outside_of(folder: Path, sources: list[Source]) -> list[Source]:
    """The sources, less what was found by searching a folder that has the output folder within it."""
    folder = folder.resolve()
    outside = []
    for source in sources:
        if source.filesystem or not source.version or not source.path.is_relative_to(folder):
            outside.append(source)
        elif source.root.is_relative_to(folder):
            raise CorpusError(
                f"{source.name}: is in the output folder; give the shards a folder of their own"
            )
    if not outside:
        raise CorpusError(f"{folder}: there is no input outside this output folder")
    return outside


class ShardFolder(Output):
    """`recipe` must describe all that decides a shard's bytes, apart from its input."""

    def __init__(
        self, folder: Path, format: str, options: WriteOptions, sources: list[Source], recipe: str
    ) -> None:
        self._folder = folder
        self._format = format
        self._options = options
        self._recipe = recipe
        self._shards = _shard_paths(folder, format, sources)
        self._draft: Draft | None = None
        self._receipts = folder / RECEIPTS
        self._receipts.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            stack.enter_context(exclusive(self._receipts / "lock", folder))
            shutil.rmtree(self._receipts / "draft", ignore_errors=True)  # of a killed run
            self._stale = {path: _read_receipt(path) for path in self._receipts.glob("*.json")}
            self.kept: list[Receipt] = []  # the shards that are there already
            self.to_do: list[Source] = []
            for source in sources:
                receipt_path = self._receipt_path(source)
                if receipt_path in self._stale and self._is_current(self._stale[receipt_path], source):
                    self.kept.append(self._stale.pop(receipt_path))
                else:
                    self.to_do.append(source)
            self.removed = len(self._stale.keys() - set(map(self._receipt_path, sources)))  # of other inputs
            self._lock = stack.pop_all()

    def begin(self, source: Source) -> None:
        self._draft = Draft(self._shards[source.path], self._format, self._options, self._receipts / "draft")

    def write(self, table: pa.Table) -> None:
        assert self._draft
        self._draft.write(table)

    def end(self, source: Source, totals: Totals, bad_records: list[str]) -> None:
        assert self._draft
        sizes = self._draft.finish()
        self._remove_stale()  # only now, so that a mistyped option costs no earlier work
        for path in sizes:
            path.unlink(missing_ok=True)  # or the receipt might vouch for a stranger of the same size
        named_sizes = {str(path.relative_to(self._folder)): size for path, size in sizes.items()}
        receipt = Receipt(self._origin(source), named_sizes, asdict(totals), bad_records)
        unfinished = self._receipts / "draft" / "receipt"
        unfinished.write_text(json.dumps(asdict(receipt)))
        unfinished.replace(self._receipt_path(source))
        self._shards[source.path].parent.mkdir(parents=True, exist_ok=True)
        self._draft.publish()
        self._draft.close()

    def finish(self) -> None:
        self._remove_stale()

    def close(self) -> None:
        with self._lock:
            if self._draft:
                self._draft.close()

    def _receipt_path(self, source: Source) -> Path:
        shard = self._shards[source.path].relative_to(self._folder)
        return self._receipts / f"{_digest(str(shard))}.json"

    def _origin(self, source: Source) -> str | None:
        if source.version is None:
            return None
        kind = source.filesystem and source.filesystem.type_name
        return _digest(json.dumps([self._recipe, kind, str(source.path), source.version]))

    def _is_current(self, receipt: Receipt, source: Source) -> bool:
        if receipt.origin is None or receipt.origin != self._origin(source):
            return False
        files = {self._folder / name: size for name, size in receipt.sizes.items()}
        return all(path.is_file() and path.stat().st_size == size for path, size in files.items())

    def _remove_stale(self) -> None:
        """Only files that a receipt names are ever removed."""
        while self._stale:
            receipt_path, receipt = self._stale.popitem()
            for name in receipt.sizes:
                (self._folder / name).unlink(missing_ok=True)
                with suppress(OSError):  # up to the first folder that is not empty
                    os.removedirs((self._folder / name).parent)
            receipt_path.unlink()


def _shard_paths(folder: Path, format: str, sources: list[Source]) -> dict[os.PathLike, Path]:
    """By the path of each source. They mirror the inputs beneath the folder that those have in common."""
    root = os.path.commonpath([os.path.join("/", source.root) for source in sources])
    shards: dict[os.PathLike, Path] = {}
    makers: dict[Path, Source] = {}
    for source in sources:
        name = os.path.relpath(os.path.join("/", source.path), root)
        shards[source.path] = folder / (name + FORMATS[format].suffixes[0])
        for path in WRITERS[format].paths_of(shards[source.path]):
            if path in makers:
                raise CorpusError(f"{path}: would be the shard of both {makers[path].name} and {source.name}")
            makers[path] = source
    return shards


def _read_receipt(path: Path) -> Receipt:
    try:
        receipt = Receipt(**json.loads(path.read_bytes()))
    except (ValueError, TypeError):  # as a power cut may leave it; its shard is made again
        return Receipt(None, {}, {}, [])
    if any(Path(name).is_absolute() or ".." in Path(name).parts for name in receipt.sizes):
        raise CorpusError(f"{path}: names a file outside its folder")
    return receipt


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]
