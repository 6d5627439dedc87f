"""vllm-fasttok encode: this thread reads blocks, a pool parses and encodes them, and one thread writes."""

import sys
import time
from argparse import Namespace
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm

from vllm_fasttok import arrow, settings
from vllm_fasttok.cli import model
from vllm_fasttok.cli.errors import CommandError
from vllm_fasttok.cli.reading import read_blocks, total_bytes
from vllm_fasttok.cli.reading.blocks import Block
from vllm_fasttok.cli.writing import open_output, output_paths
from vllm_fasttok.core.batch import Batch

MAX_BLOCKS_AT_ONCE = 16  # bounds memory; the core spreads each block over the remaining cores


def run(options: Namespace) -> int:
    size = total_bytes(options.files)
    outputs = output_paths(options.output)
    for output in outputs:
        if output.exists() and any(map(output.samefile, options.files)):
            raise CommandError(f"{output}: is an input too")
    tokenizer, _ = model.load(options.model)
    try:
        tokenizer.encode_batch([""], device=options.device)
    except Exception as error:
        raise CommandError(f"--device {options.device}: {error}") from error
    documents = ids = 0
    started = time.perf_counter()

    def encode(block: Block) -> Batch:
        data, offsets = arrow.utf8_of(block.parse(False))
        try:
            return tokenizer.encode_utf8(data, offsets, not options.no_special_tokens, options.device)
        except Exception as error:  # tokenizers raises the bare class
            block.parse(True)  # names the line, if the fault is bad UTF-8
            raise CommandError(f"{block.place}: {error}") from error

    def store(encoded: "Future[Batch]", bytes_read: int) -> None:
        nonlocal documents, ids
        write(batch := encoded.result())
        documents += len(batch)
        ids += len(batch.ids)
        progress.update(bytes_read)

    workers = min(settings.threads(), MAX_BLOCKS_AT_ONCE)
    with (
        open_output(outputs, options.output_column) as write,
        tqdm(total=size or None, unit="B", unit_scale=True, disable=options.quiet, leave=False) as progress,
        ThreadPoolExecutor(workers) as encoders,
        ThreadPoolExecutor(1) as writer,
    ):
        pending: deque[Future[None]] = deque()
        for block in read_blocks(options):
            pending.append(writer.submit(store, encoders.submit(encode, block), block.bytes_read))
            if len(pending) > workers + 1:
                pending.popleft().result()
        for stored in pending:
            stored.result()
    if not options.quiet:
        seconds = time.perf_counter() - started
        names = " and ".join(map(str, outputs))
        print(f"{documents:,} documents, {ids:,} ids in {seconds:.1f} s: {names}", file=sys.stderr)
    return 0
