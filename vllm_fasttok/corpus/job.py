"""Sources to an output. The calling thread reads, a pool parses and encodes, and one thread writes."""

from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import pyarrow.compute as pc

from vllm_fasttok import settings
from vllm_fasttok.corpus.blocks import ReadOptions
from vllm_fasttok.corpus.encoding import BlockEncoder, Encoded
from vllm_fasttok.corpus.errors import CorpusError
from vllm_fasttok.corpus.outputs import Output, Totals
from vllm_fasttok.corpus.reading import read_blocks
from vllm_fasttok.corpus.sources import Source

MAX_BLOCKS_AT_ONCE = 16  # bounds memory; the core spreads each block over the remaining cores
MAX_REMEMBERED_BAD_RECORDS = 100  # of each source


@dataclass
class _SourceState:
    """What the blocks of one source have shown so far."""

    source: Source
    totals: Totals = field(default_factory=Totals)
    bad_records: list[str] = field(default_factory=list)
    absent: set[str] | None = None  # the wanted keys that none of its records has had


@dataclass
class Job:
    """Documents keep their order. Only a few blocks are in memory at any time."""

    read_options: ReadOptions
    encoder: BlockEncoder
    output: Output
    on_progress: Callable[[int], object]  # gets each block's share of its file's bytes
    on_bad_record: Callable[[str], object] | None  # gets its place and fault; None: raise CorpusError
    totals: Totals = field(default_factory=Totals)
    _has_stopped: bool = False

    def run(self, sources: list[Source]) -> None:
        """Encode and write all of them, and finish the output."""
        workers = min(settings.threads(), MAX_BLOCKS_AT_ONCE)
        with ThreadPoolExecutor(workers) as encoders, ThreadPoolExecutor(1) as writer:
            pending: deque[Future[None]] = deque()
            try:
                with closing(self._writing_steps(sources, encoders)) as steps:
                    for step in steps:
                        pending.append(writer.submit(self._unless_stopped, step))
                        if len(pending) > workers + 1:
                            pending.popleft().result()
                for written in pending:
                    written.result()
            except BaseException:
                self._has_stopped = True
                raise
        self.output.finish()

    def _writing_steps(
        self, sources: list[Source], encoders: ThreadPoolExecutor
    ) -> Generator[Callable[[], None], None, None]:
        """Reads, and starts the encoding. Yields what the writing thread must then do, in order."""
        for source in sources:
            state = _SourceState(source)
            yield partial(self.output.begin, source)
            try:
                for block, bytes_read in read_blocks(source, self.read_options):
                    yield partial(
                        self._write, state, encoders.submit(self.encoder.encode, source, block), bytes_read
                    )
            except (
                CorpusError
            ) as error:  # waits its turn: earlier shards are finished, earlier faults come first
                yield partial(_raise, error)
                return
            yield partial(self._end, state)

    def _unless_stopped(self, step: Callable[[], None]) -> None:
        """After a failure, a step that is already queued must not publish an incomplete shard."""
        if not self._has_stopped:
            try:
                step()
            except BaseException:
                self._has_stopped = True
                raise

    def _write(self, state: _SourceState, encoding: "Future[Encoded]", bytes_read: int) -> None:
        table, text_bytes, bad_records, absent = encoding.result()
        for bad_record in bad_records:
            if self.on_bad_record is None:
                raise CorpusError(bad_record)
            self.on_bad_record(bad_record)
        state.bad_records += bad_records[: MAX_REMEMBERED_BAD_RECORDS - len(state.bad_records)]
        if absent is not None:
            state.absent = absent if state.absent is None else state.absent & absent
        self.output.write(table)
        tokens = pc.sum(pc.list_value_length(table[self.encoder.ids_column]), min_count=0).as_py()
        state.totals += Totals(len(table), text_bytes, tokens, len(bad_records))
        self.on_progress(bytes_read)

    def _end(self, state: _SourceState) -> None:
        self.totals += state.totals
        # A key that a whole file lacks is a mistyped option, and no fault of its records.
        for key in sorted(state.absent or ()):
            is_mistyped = (
                state.totals.documents > 0 if key in self.read_options.keep else not self.totals.documents
            )
            if is_mistyped:
                raise CorpusError(f"{state.source.name}: no record has the key {key!r}")
        self.output.end(state.source, state.totals, state.bad_records)


def _raise(error: Exception) -> None:
    raise error
