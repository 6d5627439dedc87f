"""python -m benchmarks NAME [--help]

To add one, write a function that takes an ArgumentParser, adds its options and parses them, and give it a row
below. Its docstring is its help. It may return an exit status.
"""

import argparse
import inspect
import os
import sys
from importlib import import_module
from typing import NamedTuple


class Benchmark(NamedTuple):
    function: str  # MODULE.FUNCTION
    summary: str
    one_core: bool = False


BENCHMARKS = {
    "race": Benchmark("race.race", "The scoreboard for text to ids, beside other tokenizers"),
    "race-serving": Benchmark(
        "race_serving.race", "The scoreboard for a chat to ids, beside vLLM's front ends"
    ),
    "race-files": Benchmark("race_files.race", "`vllm-fasttok encode` beside gigatoken, as whole processes"),
    "chart": Benchmark("chart.draw", "Draws docs/speed.svg"),
    "inputs": Benchmark("input_kinds.inputs", "Base64, JSON, logs and emoji, by size", one_core=True),
    "growth": Benchmark("input_kinds.growth", "Long runs of one character"),
    "latency": Benchmark("lean_api.latency", "Single calls, and truncating a long text"),
    "threads": Benchmark("lean_api.threads", "Speed by the number of threads"),
    "loading": Benchmark("lean_api.loading", "The time and memory of loading"),
    "tiktoken": Benchmark("lean_api.tiktoken_ranks", "from_tiktoken beside tiktoken", one_core=True),
    "transformers": Benchmark("transformers_calls.calls", "AutoTokenizer's common calls", one_core=True),
    "templates": Benchmark("templates.templates", "Chat templates beside Jinja", one_core=True),
    "tokenize-chats": Benchmark("templates.tokenize_chats", "The Tokenize stage on chats", one_core=True),
    "encode": Benchmark("encode_command.encode", "`vllm-fasttok encode` on 1 GB of each format"),
    "gpu": Benchmark("gpu.gpu", 'device="cuda" beside the CPU'),
    "vllm-chat": Benchmark("vllm_server.chats", "The delay of a new chat over HTTP"),
    "vllm-agents": Benchmark("vllm_server.agents", "Concurrent agent chats, with and without the pool"),
    "vllm-engine": Benchmark("vllm_server.engine_chats", "An agent chat through a real engine"),
    "vllm-verify": Benchmark("live_checks.delays", "What live checks do to the p99"),
    "vllm-memory": Benchmark("vllm_server.memory", "The front end's memory"),
    "vllm-logprobs": Benchmark("vllm_server.logprobs", "Logprobs to text"),
    "vllm-rerank": Benchmark("vllm_server.rerank", "Reranking long documents"),
    "ray-data": Benchmark("ray_jobs.data", "The Tokenize stage beside Ray's own"),
    "ray-pool": Benchmark("ray_jobs.pool_round_trip", "One call to the serving pool"),
}


def main() -> int | None:
    name = sys.argv.pop(1) if len(sys.argv) > 1 else "--help"
    if name not in BENCHMARKS:
        print("usage: python -m benchmarks NAME [--help]\n")
        for each, benchmark in BENCHMARKS.items():
            print(f"  {each:15}{benchmark.summary}")
        return 0 if name in ("-h", "--help") else 2
    benchmark = BENCHMARKS[name]
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # they would break up the tables
    if benchmark.one_core:  # before any library is imported and counts the cores
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        os.environ.update(FASTTOK_THREADS="1", RAYON_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    module, attribute = benchmark.function.split(".")
    function = getattr(import_module(f"benchmarks.{module}"), attribute)
    parser = argparse.ArgumentParser(
        f"python -m benchmarks {name}",
        description=inspect.getdoc(function),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    return function(parser)


if __name__ == "__main__":
    sys.exit(main())
