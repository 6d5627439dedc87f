"""The API process's CPU time for reranking 100 documents of 8,000 characters with max_tokens_per_doc=128.

    .venv-engine/bin/python -m benchmarks.vllm_rerank

On a CPU the model's own time hides the tokenizer's, so the wall time says nothing here.
"""

import statistics

from tests.vllm.servers import RERANKER, Server, engine, running
from tests.vllm.workloads import prose

ROUNDS = 5


def cpu_seconds(server: Server, seed: int) -> float:
    documents = [prose(8000, f"{seed}/{number}") for number in range(100)]
    before = server.cpu_seconds()
    request = {"query": prose(60, seed), "documents": documents, "max_tokens_per_doc": 128}
    server.post("/rerank", request).raise_for_status()
    return server.cpu_seconds() - before


if __name__ == "__main__":
    with running(Server(engine(RERANKER), "auto"), Server(engine(RERANKER), "fasttok")) as servers:
        rounds = [[cpu_seconds(server, seed) for server in servers] for seed in range(ROUNDS + 1)]
    stock, fast = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"stock {stock * 1e3:.0f} ms, fasttok {fast * 1e3:.0f} ms: {fast / stock:.2f} of stock's CPU time")
