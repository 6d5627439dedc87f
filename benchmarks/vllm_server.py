"""Real vLLM servers, on stock and in fasttok mode. Run these in .venv-render, but rerank and engine in
.venv-engine."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, ArgumentTypeError
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from benchmarks.common import corpus_path
from benchmarks.race_chats import Chats
from benchmarks.race_serving import TOOL_PARSERS, make_model
from tests.support import DATA, available, chat_templates, folder_of
from tests.vllm.servers import (
    CHAT_MODEL,
    ENVIRONMENT,
    HAS_ENGINE,
    RERANKER,
    Server,
    engine,
    front_end,
    running,
)
from tests.vllm.workloads import agent_chat, chat, prose

WARM_UP, ROUNDS = 2, 21
PATH = "/v1/chat/completions/render"
RERANK_ROUNDS = 5
TINY_MODEL = {"hidden_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1, "num_hidden_layers": 1}
SMALL = json.dumps({"messages": [{"role": "user", "content": "Hello"}]}).encode()


def agent_template_flags() -> list[str]:
    """Qwen3.5's template, which renders tools and their calls."""
    path = DATA / "tokenizers/qwen3.5/chat_template.jinja" if DATA else chat_templates()["qwen3_5_think"]
    return ["--chat-template", str(path)]


def checkout(folder: str) -> str:
    """The absolute path of a folder that a server can import the package from."""
    folder = str(Path(folder).resolve())
    command = [sys.executable, "-c", "import vllm_fasttok; print(vllm_fasttok.__file__)"]
    imported = subprocess.check_output(command, cwd="/", env=os.environ | {"PYTHONPATH": folder}, text=True)
    if not imported.startswith(folder):
        raise ArgumentTypeError(f"Python imports {imported.strip()} instead; an editable install comes first")
    return folder


def compare_chats(flags: list[str], makers: dict) -> None:
    command = front_end(*flags)
    servers = {"stock": Server(command, "auto"), "fasttok": Server(command, "fasttok")}
    if HAS_ENGINE and find_spec("fastokens"):
        servers["fastokens"] = Server(command, "auto", VLLM_USE_FASTOKENS="1")
    with running(*servers.values()):
        for name, make_chat in makers.items():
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


def chats(parser: ArgumentParser) -> None:
    """Time vLLM's front end as it renders a new chat over HTTP.

    Beside vLLM 0.32 with fastokens installed, VLLM_USE_FASTOKENS=1 is timed too. The servers take turns on
    each request, and none has seen its text in that order.
    """
    parser.parse_args()
    sizes = {"short chat": 2000, "30K chat": 128_000, "120K chat": 512_000}
    compare_chats([], {name: lambda seed, chars=chars: chat(chars, seed) for name, chars in sizes.items()})
    compare_chats(agent_template_flags(), {"agent chat": agent_chat})


def measure_agents(server: Server, clients: int, seconds: float, steps: int) -> str:
    histories = [json.dumps(agent_chat(client, steps)) for client in range(clients)]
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
    count = sum(turn.result() for turn in turns)
    percentiles = statistics.quantiles(delays, n=100, method="inclusive")
    return (
        f"{count / (time.perf_counter() - start):6.1f} chats/s"
        f"  API CPU {(server.cpu_seconds() - cpu) / count * 1e3:5.1f} ms a chat"
        f"  small request p50 {percentiles[49] * 1e3:4.0f} ms, p99 {percentiles[98] * 1e3:4.0f} ms"
        f" ({len(delays)} sent)"
    )


def agents(parser: ArgumentParser) -> None:
    """Send concurrent agent chats, with 20 tools, to stock, fasttok mode and the serving pool.

    Reports chats a second, the API process's CPU time for each, and the delay of small requests beside them.
    The clients run on the same machine, so the pool can only win where it has cores of its own.
    """
    parser.add_argument("--actors", type=int, default=2)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=12)
    parser.add_argument("--steps", type=int, default=333, help="of three messages each")
    parser.add_argument("--other", type=checkout, help="a built checkout to time too, such as a release")
    options = parser.parse_args()
    command = front_end(*agent_template_flags())
    servers = {
        "stock": Server(command, "auto"),
        "fasttok": Server(command, "fasttok"),
        "with the pool": Server(command, "fasttok", FASTTOK_RAY_ACTORS=str(options.actors)),
    }
    if options.other:
        servers["other"] = Server(command, "fasttok", PYTHONPATH=options.other)
    with running(*servers.values()):
        servers["with the pool"].wait_for(f"{options.actors} of {options.actors} Ray actors are ready")
        for name, server in servers.items():
            print(
                f"{name:14}",
                measure_agents(server, options.clients, options.seconds, options.steps),
                flush=True,
            )


def engine_chats(parser: ArgumentParser) -> None:
    """The API process's CPU time for a growing agent chat, through the generating endpoints of a real engine.

    Run it in .venv-engine. The model is tiny, with random weights, so that a CPU can read 60K tokens.
    """
    parser.add_argument("-m", "--model", default="qwen3" if available("qwen3") else "smollm2")
    parser.add_argument("--other", type=checkout, help="a built checkout to time too, such as a release")
    options = parser.parse_args()
    chats_of = Chats(corpus_path("english"), corpus_path("code"))
    with tempfile.TemporaryDirectory() as scratch:
        make_model(options.model, folder := Path(scratch, "model"))
        config = json.loads((folder / "config.json").read_text()) | TINY_MODEL
        (folder / "config.json").write_text(json.dumps(config))
        command = engine(str(folder), "--load-format", "dummy", "--served-model-name", "m")
        command += ["--max-model-len", "90000", "--enable-auto-tool-choice"]
        command += ["--tool-call-parser", TOOL_PARSERS[options.model]]
        apart = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
        servers = {"stock": Server(command, "auto", **apart), "fasttok": Server(command, "fasttok", **apart)}
        if options.other:
            servers["other"] = Server(command, "fasttok", PYTHONPATH=options.other, **apart)
        with running(*servers.values()):
            cpu = defaultdict(list)
            for request in chats_of.requests("growing"):
                body = json.dumps(request | {"model": "m", "max_tokens": 1, "temperature": 0}).encode()
                replies = []
                for mode, server in servers.items():
                    start = server.cpu_seconds()
                    reply = json.loads(server.send("/v1/chat/completions", body))
                    cpu[mode].append(server.cpu_seconds() - start)
                    replies.append((reply["choices"], reply["usage"]))
                assert all(each == replies[0] for each in replies)
    print(f"{reply['usage']['prompt_tokens']} tokens, API CPU  {medians(cpu)}")


def memory(parser: ArgumentParser) -> None:
    """The memory of vLLM's front end and its child processes, after it has rendered some long chats.

    It is their proportional set size, in which pages that they share count once.
    """
    parser.add_argument("-m", "--model", default="qwen3" if available("qwen3") else "smollm2")
    command = front_end("--tokenizer", str(folder_of(parser.parse_args().model)))
    servers = {
        "stock": Server(command, "auto"),
        "fasttok": Server(command, "fasttok"),
        "no checks": Server(command, "fasttok", FASTTOK_VERIFY="0"),
    }
    for name, server in servers.items():
        with running(server):  # alone, or it would share its libraries' pages with the others
            for seed in range(ROUNDS):
                server.send(PATH, json.dumps(chat(128_000, seed)).encode())
            processes = [server.process, *server.process.children(recursive=True)]
            print(f"{name:10}{sum(each.memory_full_info().pss for each in processes) >> 20:6} MB")


def logprobs(parser: ArgumentParser) -> None:
    """Time vLLM's conversion of top-5 logprobs to text, on the renderer's own tokenizer."""
    parser.parse_args()
    os.environ.update(ENVIRONMENT)
    from vllm.tokenizers.detokenizer_utils import convert_ids_list_to_tokens

    from tests.vllm.renderers import both

    for family in available("smollm2", "qwen3", "llama2"):
        tokenizers = [r.tokenizer for r in both(CHAT_MODEL, tokenizer=str(folder_of(family)))]
        steps = [random.Random(step).sample(range(len(tokenizers[0])), 5) for step in range(2000)]
        first, later = [], []
        for tokenizer in tokenizers:
            for times, part in ((first, steps[:1]), (later, steps)):
                start = time.process_time()
                for ids in part:
                    convert_ids_list_to_tokens(tokenizer, ids)
                times.append((time.process_time() - start) / len(part))
        print(
            f"{family:8} a token: stock {later[0] * 1e6:.1f} µs, fasttok {later[1] * 1e6:.1f} µs"
            f" ({later[0] / later[1]:.1f}x); the first: {first[0] * 1e3:.1f} ms, {first[1] * 1e3:.1f} ms"
        )


def rerank_seconds(server: Server, seed: int) -> float:
    documents = [prose(8000, f"{seed}/{number}") for number in range(100)]
    before = server.cpu_seconds()
    request = {"query": prose(60, seed), "documents": documents, "max_tokens_per_doc": 128}
    server.post("/rerank", request).raise_for_status()
    return server.cpu_seconds() - before


def rerank(parser: ArgumentParser) -> None:
    """The API process's CPU time to rerank 100 documents of 8,000 characters, with max_tokens_per_doc=128.

    On a CPU the model's own time hides the tokenizer's, so the wall time says nothing here.
    """
    parser.parse_args()
    with running(Server(engine(RERANKER), "auto"), Server(engine(RERANKER), "fasttok")) as servers:
        rounds = [[rerank_seconds(server, seed) for server in servers] for seed in range(RERANK_ROUNDS + 1)]
    stock, fast = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"stock {stock * 1e3:.0f} ms, fasttok {fast * 1e3:.0f} ms: {fast / stock:.2f} of stock's CPU time")
