"""How long vLLM's front end takes to render a new chat over HTTP, on stock and in fasttok mode.

    .venv-render/bin/python -m benchmarks.vllm_chat

Beside vLLM 0.32 with fastokens installed, VLLM_USE_FASTOKENS=1 is timed too. The servers take turns on each
request, and none has seen its text in that order. FASTTOK_TEST_DATA supplies the text.
"""

import json
import statistics
import time
from collections import defaultdict
from importlib.util import find_spec

from tests.vllm.servers import HAS_ENGINE, Server, agent_template_flags, front_end, running
from tests.vllm.workloads import agent_chat, chat

WARM_UP, ROUNDS = 2, 21
PATH = "/v1/chat/completions/render"


def compare(flags: list[str], chats: dict) -> None:
    command = front_end(*flags)
    servers = {"stock": Server(command, "auto"), "fasttok": Server(command, "fasttok")}
    if HAS_ENGINE and find_spec("fastokens"):
        servers["fastokens"] = Server(command, "auto", VLLM_USE_FASTOKENS="1")
    with running(*servers.values()):
        for name, make_chat in chats.items():
            wall, cpu = defaultdict(list), defaultdict(list)
            for number in range(WARM_UP + ROUNDS):
                payload, replies = json.dumps(make_chat(f"{name} {number}")).encode(), []
                for mode, server in servers.items():
                    cpu_start, start = server.cpu_seconds(), time.perf_counter()
                    replies.append(server.send(PATH, payload))
                    wall[mode].append(time.perf_counter() - start)
                    cpu[mode].append(server.cpu_seconds() - cpu_start)
                stock_ids, ids = (json.loads(reply)["token_ids"] for reply in replies[:2])
                assert ids == stock_ids
            print(
                f"{name}, {len(ids)} tokens\n  delay    {medians(wall)}\n  API CPU  {medians(cpu)}",
                flush=True,
            )


def medians(seconds: dict[str, list[float]]) -> str:
    times = {mode: statistics.median(samples[WARM_UP:]) for mode, samples in seconds.items()}
    return "  ".join(f"{mode} {t * 1e3:6.1f} ms ({t / times['fasttok']:5.2f}x)" for mode, t in times.items())


if __name__ == "__main__":
    sizes = {"short chat": 2000, "30K chat": 128_000, "120K chat": 512_000}
    compare([], {name: lambda seed, chars=chars: chat(chars, seed) for name, chars in sizes.items()})
    compare(agent_template_flags(), {"agent chat": agent_chat})
