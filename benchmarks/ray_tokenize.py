"""Tokenize beside ray.data.llm's own tokenize stage: on batches with one core each, and as a whole job.

    python benchmarks/ray_tokenize.py MODEL CORPUS.jsonl [--megabytes 24]

Each stage warms up on a quarter of the text and is timed on the rest. A job reads Parquet, tokenizes in one
actor and writes Parquet; its time includes starting that actor and loading the model. Run it in an
environment with vLLM, whose dependencies ray.data.llm imports.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from vllm_fasttok.ray import Tokenize
from vllm_fasttok.ray.driver import private_head_environment

BATCH_ROWS = 256
ONE_CORE = {"FASTTOK_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
MAKE_BATCH = {
    "pyarrow": lambda texts: pa.table({"prompt": texts}),
    "numpy": lambda texts: {"prompt": np.array(texts, object)},
}


def read_prompts(corpus, megabytes):
    prompts, size = [], 0
    with open(corpus, encoding="utf-8") as lines:
        for line in lines:
            prompts.append(json.loads(line)["text"])
            size += len(prompts[-1].encode())
            if size >= megabytes * 1e6:
                break
    return prompts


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


def compare_jobs(model, prompts, folder):
    import ray

    ray.init(
        "local", num_cpus=3, num_gpus=0, resources={"TPU": 0}, include_dashboard=False, log_to_driver=False
    )
    ray.data.DataContext.get_current().enable_progress_bars = False
    pq.write_table(pa.table({"prompt": prompts}), source := f"{folder}/prompts.parquet")
    ray.data.read_parquet(source).write_parquet(f"{folder}/warm")
    one_actor = {"compute": ray.data.ActorPoolStrategy(size=1), "batch_size": BATCH_ROWS}
    kind, arguments = rays_stage(model)

    def with_rays(rows):  # as ray.data.llm's processor wraps its stages
        rows = rows.map(lambda row: {"__data": row})
        return rows.map_batches(kind, fn_constructor_kwargs=arguments, **one_actor).map(
            lambda row: row["__data"]
        )

    def with_ours(rows):
        return rows.map_batches(Tokenize, fn_constructor_args=(model,), batch_format="pyarrow", **one_actor)

    seconds = {}
    for job in (with_rays, with_ours):
        start = time.perf_counter()
        job(ray.data.read_parquet(source)).write_parquet(f"{folder}/{job.__name__}")
        seconds[job] = time.perf_counter() - start
    ray.shutdown()
    theirs, ours = seconds.values()
    print(f"job: Ray's stage {theirs:.1f} s, Tokenize {ours:.1f} s, {theirs / ours:.1f} times")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("corpus")
    parser.add_argument("--megabytes", type=float, default=24)
    parser.add_argument("--batch-format", choices=MAKE_BATCH, default="pyarrow", help="of the timed batches")
    parser.add_argument("--only", choices=["batch", "job"])
    options = parser.parse_args()
    prompts = read_prompts(options.corpus, options.megabytes)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(private_head_environment(Path(folder)) | ONE_CORE)  # before Ray is imported
        if options.only != "job":
            compare_batches(options.model, prompts, options.batch_format)
        if options.only != "batch":
            compare_jobs(options.model, prompts, folder)


if __name__ == "__main__":
    main()
