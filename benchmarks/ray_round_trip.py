"""What one call to the serving pool costs, beside an ordinary Ray actor call, for a worker that does nothing.

python benchmarks/ray_round_trip.py
"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from vllm_fasttok.ray.driver import private_head_environment
from vllm_fasttok.ray.pool import ActorPool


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


async def compare():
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(private_head_environment(Path(home)))  # before Ray is imported
        asyncio.run(compare())
