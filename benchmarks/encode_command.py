"""The command line's corpus encoder."""

import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import (
    CORPUS_HELP,
    DEFAULT_MODEL,
    MODEL_HELP,
    comma_list,
    corpus_path,
    print_header,
    print_row,
    tokenizer_file,
)
from vllm_fasttok import Tokenizer
from vllm_fasttok.core.files import load_backend
from vllm_fasttok.corpus.blocks import ReadOptions
from vllm_fasttok.corpus.reading import read_blocks
from vllm_fasttok.corpus.sources import find_sources

INPUTS = "jsonl,json,csv,parquet,arrow,txt,jsonl.zst,jsonl.gz,jsonl.xz"
OUTPUTS = "bin,npy,parquet"
SEPARATOR = "\0"  # between the documents of the text file

# Prints the job's wall and CPU seconds, and the peak in kB: VmHWM, since ru_maxrss starts from the parent's.
COMMAND = """
import sys, time, pyarrow
from vllm_fasttok.cli import main
from vllm_fasttok.corpus.job import Job

def timed(job, sources, run=Job.run):
    wall, cpu = time.perf_counter(), time.process_time()
    run(job, sources)
    print(time.perf_counter() - wall, time.process_time() - cpu)

pyarrow.array([])  # the first call imports pandas, which is start-up
Job.run = timed
assert main(sys.argv[1:]) == 0
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def seconds_of(call):
    """Wall and CPU."""
    wall, cpu = time.perf_counter(), time.process_time()
    call()
    return time.perf_counter() - wall, time.process_time() - cpu


def file_parts(kind, texts):
    """The start of a file, the part that is repeated, and its end."""
    records = [
        json.dumps({"id": number, "text": text}, ensure_ascii=False) for number, text in enumerate(texts)
    ]
    if kind == "json":
        return b"[", ",\n".join([*records, ""]).encode(), b'{"text": ""}]'
    if kind == "csv":
        rows = io.StringIO(newline="")
        csv.writer(rows).writerows(enumerate(texts))
        return b"id,text\r\n", rows.getvalue().encode(), b""
    if kind == "txt":
        return b"", SEPARATOR.join([*texts, ""]).encode(), b""
    pack = {
        "jsonl": bytes,
        "jsonl.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
        "jsonl.gz": lambda data: gzip.compress(data, 1),
        "jsonl.xz": lambda data: lzma.compress(data, preset=0),
    }[kind]
    return b"", pack("\n".join([*records, ""]).encode()), b""


def write_inputs(kind, texts, copies_by_path):
    if kind in ("parquet", "arrow"):
        table = pa.table({"id": range(len(texts)), "text": texts})
        for path, copies in copies_by_path.items():
            with (pq.ParquetWriter if kind == "parquet" else pa.ipc.new_file)(path, table.schema) as writer:
                for _ in range(copies):
                    writer.write_table(table, 1000)
        return
    start, repeated, end = file_parts(kind, texts)
    for path, copies in copies_by_path.items():
        with open(path, "wb") as file:
            file.writelines([start, *[repeated] * copies, end])


def read_alone(path):
    (source,) = find_sources([str(path)])
    for block, _ in read_blocks(source, ReadOptions(separator=SEPARATOR.encode())):
        block.parse()


def run_command(model, source, output, eos_token):
    """The job's wall and CPU seconds, and the process's peak MB."""
    arguments = ["encode", model, source, "-o", output, "-q", "--separator", r"\0", "--eos-token", eos_token]
    printed = subprocess.check_output([sys.executable, "-c", COMMAND, *arguments])
    for path in output.parent.glob("out.*"):
        path.unlink()
    wall, cpu, peak = map(float, printed.split())
    return wall, cpu, peak / 1e3


def encode(parser: ArgumentParser) -> None:
    """Time `vllm-fasttok encode` on each format, beside encode_batch and its own reader alone, on all cores.

    The corpus is repeated up to the size, so the word cache is as warm for the command as for encode_batch.
    Speeds are MB of text a second, without the time to start and load the model. Every input is written to
    the first output, and the first input to every output. Files are under TMPDIR.
    """
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help=MODEL_HELP)
    parser.add_argument("corpus", nargs="?", default="english", type=corpus_path, help=CORPUS_HELP)
    parser.add_argument("--megabytes", type=float, default=1000)
    parser.add_argument("--inputs", type=comma_list, default=INPUTS, help=f"default: {INPUTS}")
    parser.add_argument("--outputs", type=comma_list, default=OUTPUTS, help=f"default: {OUTPUTS}")
    options = parser.parse_args()
    model = tokenizer_file(options.model)
    texts = [json.loads(line)["text"] for line in options.corpus.read_bytes().splitlines()]
    corpus_megabytes = sum(len(text.encode()) for text in texts) / 1e6
    copies = max(1, round(options.megabytes / corpus_megabytes))
    megabytes = copies * corpus_megabytes

    stock = load_backend(model)
    eos_token = stock.id_to_token(stock.get_vocab_size() - 1)
    tokenizer = Tokenizer(stock)
    assert tokenizer.is_native
    batches = [texts[start : start + 1024] for start in range(0, len(texts), 1024)] * copies
    batch_wall, batch_cpu = seconds_of(lambda: sum(len(tokenizer.encode_batch(batch)) for batch in batches))
    speed, cpu_speed = megabytes / batch_wall, megabytes / batch_cpu
    print(f"{megabytes:.0f} MB: encode_batch does {speed:.0f} MB/s, and {cpu_speed:.0f} MB a CPU second\n")
    print_header(
        "input",
        "output",
        "MB/s",
        "of encode_batch: wall, CPU",
        "of the reader: wall, CPU",
        "peak MB: a tenth, all",
    )
    for kind in options.inputs:
        with tempfile.TemporaryDirectory() as folder:
            tenth, whole = Path(folder, f"tenth.{kind}"), Path(folder, f"whole.{kind}")
            write_inputs(kind, texts, {tenth: max(1, round(copies / 10)), whole: copies})
            reader_wall, reader_cpu = seconds_of(partial(read_alone, whole))
            for output in options.outputs if kind == options.inputs[0] else options.outputs[:1]:
                *_, small_peak = run_command(model, tenth, Path(folder, f"out.{output}"), eos_token)
                wall, cpu, peak = run_command(model, whole, Path(folder, f"out.{output}"), eos_token)
                print_row(
                    kind,
                    output,
                    f"{megabytes / wall:.0f}",
                    f"{batch_wall / wall:.0%}, {batch_cpu / cpu:.0%}",
                    f"{reader_wall / wall:.0%}, {reader_cpu / cpu:.0%}",
                    f"{small_peak:.0f}, {peak:.0f}",
                )
