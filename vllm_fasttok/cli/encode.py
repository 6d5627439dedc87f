"""vllm-fasttok encode: this thread reads blocks, a pool parses and encodes them, and one thread writes."""

import sys
import time
from argparse import Namespace
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
from tqdm import tqdm

from vllm_fasttok import arrow, settings
from vllm_fasttok.cli import model
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.inputs import find_inputs
from vllm_fasttok.corpus.blocks import Block
from vllm_fasttok.corpus.errors import convert_all
from vllm_fasttok.corpus.formats import FORMAT_OF_SUFFIX, WRITERS
from vllm_fasttok.corpus.formats.writer import WriteOptions
from vllm_fasttok.corpus.reading import describe_errors, read_blocks
from vllm_fasttok.corpus.sources import Source
from vllm_fasttok.corpus.writing import Draft

MAX_BLOCKS_AT_ONCE = 16  # bounds memory; the core spreads each block over the remaining cores


def run(options: Namespace) -> int:
    """Write the ids of the files, and return the exit status."""
    sources, read_options = find_inputs(options)
    format = FORMAT_OF_SUFFIX.get(options.output.suffix.lower(), "")
    if format not in WRITERS:
        raise CommandError(f"{options.output}: the output's name must end in .parquet or .npy")
    if not options.output.parent.is_dir():
        raise CommandError(f"{options.output.parent}: no such folder")
    outputs = WRITERS[format].paths_of(options.output)
    for output in outputs:
        if output.exists() and any(output.samefile(source.path) for source in sources):
            raise CommandError(f"{output}: is an input too")
    tokenizer, _ = model.load(options.model)
    try:
        tokenizer.encode_batch([""], device=options.device)
    except Exception as error:
        raise CommandError(f"--device {options.device}: {error}") from error
    documents = ids = 0
    started = time.perf_counter()

    def encode_texts(texts: pa.LargeStringArray) -> pa.ListArray:
        data, offsets = arrow.utf8_of(texts)
        return arrow.id_lists(
            tokenizer.encode_utf8(data, offsets, not options.no_special_tokens, options.device)
        )

    def encode(source: Source, block: Block) -> pa.ListArray:
        records = block.parse()
        rows = convert_all(encode_texts, records.documents, arrow.IDS, records.errors)
        if records.errors:
            records.mark_bad_utf8([*records.errors])
            raise CommandError(describe_errors(source, records)[0])
        return rows

    def store(encoded: "Future[pa.ListArray]", bytes_read: int) -> None:
        nonlocal documents, ids
        rows = encoded.result()
        draft.write(pa.table({options.output_column: rows}))
        documents += len(rows)
        ids += len(rows.values)
        progress.update(bytes_read)

    workers = min(settings.threads(), MAX_BLOCKS_AT_ONCE)
    size = sum(source.size for source in sources)
    with (
        closing(Draft(options.output, format, WriteOptions(options.output_column))) as draft,
        tqdm(total=size or None, unit="B", unit_scale=True, disable=options.quiet, leave=False) as progress,
        ThreadPoolExecutor(workers) as encoders,
        ThreadPoolExecutor(1) as writer,
    ):
        pending: deque[Future[None]] = deque()
        for source in sources:
            for block, bytes_read in read_blocks(source, read_options):
                pending.append(writer.submit(store, encoders.submit(encode, source, block), bytes_read))
                if len(pending) > workers + 1:
                    pending.popleft().result()
        for stored in pending:
            stored.result()
        draft.publish()
    if not options.quiet:
        seconds = time.perf_counter() - started
        names = " and ".join(map(str, outputs))
        print(f"{documents:,} documents, {ids:,} ids in {seconds:.1f} s: {names}", file=sys.stderr)
    return 0
