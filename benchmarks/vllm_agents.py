"""Concurrent agent chats (301 messages, 20 tools) on stock, in fasttok mode, and with the serving pool.

    .venv-render/bin/python -m benchmarks.vllm_agents [--actors 2] [--clients 8] [--seconds 12]

Reports chats a second, the API process's CPU time for each, and the delay of small requests sent beside them.
The clients run on the same machine, so the pool can only win where it has cores of its own.
"""

import argparse
import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.vllm.servers import Server, agent_template_flags, front_end, running
from tests.vllm.workloads import agent_chat

PATH = "/v1/chat/completions/render"
SMALL = json.dumps({"messages": [{"role": "user", "content": "Hello"}]}).encode()


def measure(server: Server, clients: int, seconds: float) -> str:
    histories = [json.dumps(agent_chat(client)) for client in range(clients)]
    for history in histories:
        server.send(PATH, history.encode())
    start, cpu = time.perf_counter(), server.cpu_seconds()

    def agent(history: str) -> int:
        turn = 0
        while time.perf_counter() - start < seconds:  # the history stays, and its last tool result is new
            server.send(PATH, history.replace('"}], "tools"', f' {turn}"}}], "tools"').encode())
            turn += 1
        return turn

    delays = []
    with ThreadPoolExecutor(clients) as threads:
        turns = [threads.submit(agent, history) for history in histories]
        while (sent := time.perf_counter()) - start < seconds:
            server.send(PATH, SMALL)
            delays.append(time.perf_counter() - sent)
            time.sleep(0.02)
    chats, percentiles = (
        sum(t.result() for t in turns),
        statistics.quantiles(delays, n=100, method="inclusive"),
    )
    return (
        f"{chats / (time.perf_counter() - start):6.1f} chats/s"
        f"  API CPU {(server.cpu_seconds() - cpu) / chats * 1e3:5.1f} ms a chat"
        f"  small request p50 {percentiles[49] * 1e3:4.0f} ms, p99 {percentiles[98] * 1e3:4.0f} ms"
        f" ({len(delays)} sent)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=12)
    options = parser.parse_args()
    command = front_end(*agent_template_flags())
    servers = {
        "stock": Server(command, "auto"),
        "fasttok": Server(command, "fasttok"),
        "with the pool": Server(command, "fasttok", FASTTOK_RAY_ACTORS=str(options.actors)),
    }
    with running(*servers.values()):
        servers["with the pool"].wait_for(f"{options.actors} of {options.actors} Ray actors are ready")
        for name, server in servers.items():
            print(f"{name:14}", measure(server, options.clients, options.seconds), flush=True)
