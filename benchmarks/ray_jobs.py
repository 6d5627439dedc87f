"""The Ray Data stages and the serving pool."""

import asyncio
import os
import statistics
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import (
    CORPUS_HELP,
    DEFAULT_MODEL,
    MODEL_HELP,
    corpus_path,
    model_folder,
)
from benchmarks.race_entrant import read_documents
from vllm_fasttok.ray import Tokenize
from vllm_fasttok.ray.driver import private_head_environment
from vllm_fasttok.ray.pool import ActorPool

BATCH_ROWS = 256
ONE_CORE = {"FASTTOK_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
MAKE_BATCH = {
    "pyarrow": lambda texts: pa.table({"prompt": texts}),
    "numpy": lambda texts: {"prompt": np.array(texts, object)},
}


def rays_stage(model):
    from ray.llm._internal.batch.stages.tokenize_stage import TokenizeUDF

    return TokenizeUDF, {"data_column": "__data", "expected_input_keys": ["prompt"], "model": model}


def time_batches(call, make_batch, prompts):
    """MB a CPU second, and the first timed result."""
    warm = len(prompts) // 4
    call(make_batch(prompts[:warm]))
    batches = [
        make_batch(prompts[start : start + BATCH_ROWS]) for start in range(warm, len(prompts), BATCH_ROWS)
    ]
    start = time.process_time()
    first = call(batches[0])
    for batch in batches[1:]:
        call(batch)
    seconds = time.process_time() - start
    return sum(len(prompt.encode()) for prompt in prompts[warm:]) / 1e6 / seconds, first


def compare_batches(model, prompts, batch_format):
    kind, arguments = rays_stage(model)
    stage = kind(**arguments)

    async def call_rays(batch):
        return [output async for output in stage(batch)]

    theirs, rows = time_batches(
        lambda batch: asyncio.run(call_rays(batch))[0]["__data"],
        lambda texts: {"__data": [{"prompt": text} for text in texts]},
        prompts,
    )
    ours, table = time_batches(Tokenize(model), MAKE_BATCH[batch_format], prompts)
    assert table["tokenized_prompt"].to_pylist() == [row["tokenized_prompt"] for row in rows]
    print(f"batch: Ray's stage {theirs:.1f} MB/s, Tokenize {ours:.1f} MB/s, {ours / theirs:.1f} times")


def compare_jobs(model, prompts, job_megabytes, folder):
    import ray

    ray.init(
        "local", num_cpus=3, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, log_to_driver=False
    )
    ray.data.DataContext.get_current().enable_progress_bars = False
    part = pa.table({"prompt": prompts})
    part_megabytes = sum(len(prompt.encode()) for prompt in prompts) / 1e6
    copies = max(1, round(job_megabytes / part_megabytes))
    for name, tables in {"one_row": [part[:1]], "part": [part], "whole": [part] * copies}.items():
        Path(folder, name).mkdir()
        for number, table in enumerate(tables):
            pq.write_table(table, f"{folder}/{name}/{number}.parquet")
    ray.data.read_parquet(f"{folder}/one_row").write_parquet(f"{folder}/warm")
    one_actor = {"compute": ray.data.ActorPoolStrategy(size=1), "batch_size": BATCH_ROWS}
    kind, arguments = rays_stage(model)

    def with_rays(rows):  # as ray.data.llm's processor wraps its stages
        rows = rows.map(lambda row: {"__data": row})
        return rows.map_batches(kind, fn_constructor_kwargs=arguments, **one_actor).map(
            lambda row: row["__data"]
        )

    def with_ours(rows):
        return rows.map_batches(Tokenize, fn_constructor_args=(model,), batch_format="pyarrow", **one_actor)

    def seconds_of(job, name):
        start = time.perf_counter()
        job(ray.data.read_parquet(f"{folder}/{name}")).write_parquet(f"{folder}/{job.__name__}_{name}")
        return time.perf_counter() - start

    their_start, their_part = seconds_of(with_rays, "one_row"), seconds_of(with_rays, "part")
    theirs = their_start + (their_part - their_start) * copies
    ours = seconds_of(with_ours, "whole")
    ray.shutdown()
    print(f"Ray's stage: {their_start:.1f} s for one row, {their_part:.1f} s for {part_megabytes:.0f} MB")
    print(
        f"job of {part_megabytes * copies:.0f} MB: Ray's stage {theirs:.0f} s by extrapolation, "
        f"Tokenize {ours:.1f} s, {theirs / ours:.1f} times"
    )


def data(parser: ArgumentParser) -> None:
    """Time Tokenize beside ray.data.llm's own tokenize stage: on batches with one core each, and as a job.

    Each stage warms up on a quarter of the text and is timed on the rest. A job reads Parquet, tokenizes in
    one actor and writes Parquet; its time includes starting that actor and loading the model. Our job
    gets the text repeated up to its size. Ray's is timed on the text once and on one row, and extrapolated.
    Run it in an environment with vLLM, whose dependencies ray.data.llm imports.
    """
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL, help=MODEL_HELP)
    parser.add_argument("corpus", nargs="?", default="english", type=corpus_path, help=CORPUS_HELP)
    parser.add_argument("--megabytes", type=float, default=24)
    parser.add_argument("--job-megabytes", type=float, default=1000)
    parser.add_argument("--batch-format", choices=MAKE_BATCH, default="pyarrow", help="of the timed batches")
    parser.add_argument("--only", choices=["batch", "job"])
    options = parser.parse_args()
    model = str(model_folder(options.model))
    prompts = read_documents(options.corpus, options.megabytes)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(private_head_environment(Path(folder)) | ONE_CORE)  # before Ray is imported
        if options.only != "job":
            compare_batches(model, prompts, options.batch_format)
        if options.only != "batch":
            compare_jobs(model, prompts, options.job_megabytes, folder)


class Worker:
    def encode(self, text):
        return np.zeros(len(text) // 4, np.uint32)


async def median_milliseconds(call, text):
    times = []
    for _ in range(200):
        start = time.perf_counter()
        await call(text)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


async def compare_calls():
    import ray

    ray.init("local", num_cpus=1, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
    actor = ray.remote(Worker).remote()
    pool = ActorPool(Worker, 1)
    pool.start()
    deadline = time.monotonic() + 120
    while not pool.ready and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    print("| text bytes | pool ms | Ray call ms |\n|---|---|---|")
    for size in (200, 12_000, 120_000, 1_200_000):
        ours = await median_milliseconds(lambda text: pool.call("encode", text), "x" * size)
        theirs = await median_milliseconds(actor.encode.remote, "x" * size)
        print(f"| {size:,} | {ours:.2f} | {theirs:.2f} |")
    pool.close()
    ray.shutdown()


def pool_round_trip(parser: ArgumentParser) -> None:
    """Time one call to the serving pool beside an ordinary Ray actor call, for a worker that does nothing."""
    parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(private_head_environment(Path(home)))  # before Ray is imported
        asyncio.run(compare_calls())
