"""The scoreboard for a chat request to ids."""

import base64
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import common
from benchmarks.common import comma_list, print_header, print_row
from benchmarks.race_chats import TIMED, WORKLOADS, Chats, Json
from tests.packaged_data import package_file
from tests.support import DATA, chat_templates, cpu_seconds_of
from vllm_fasttok.core.compile.strings import BYTE_ALPHABET

TOOL_PARSERS = {
    "qwen3": "hermes",
    "qwen3.5": "qwen3_coder",
    "llama3": "llama3_json",
    "glm5": "glm47",
    "gpt-oss": "openai",
    "mistral": "mistral",
    "smollm2": "hermes",
}
BOARD = [name for name in TOOL_PARSERS if name != "smollm2"] if DATA else ["smollm2", "mistral"]
ARCHITECTURES = {"gpt-oss": ("gpt_oss", "GptOssForCausalLM"), "mistral": ("mistral", "MistralForCausalLM")}
FRONT_ENDS = ("auto", "rust", "fasttok")
GUARDED = "guarded"  # fasttok with FASTTOK_SANITIZE=1
TYPED_TOKENS = "<|im_end|> <|eot_id|> <|user|>"  # one for each family of templates
CONTEXT = 262_144
O200K_RANKS = 199_998


def race(parser: ArgumentParser) -> int:
    """Race vLLM's front ends on the same chats, in one run: stock, the Rust one, and fasttok.

    It needs the official vLLM wheel, as in .venv-render. The three render servers run side by side and take
    turns on each request. A cell is the server's median CPU time for one /v1/chat/completions/render, in ms.
    `!` marks ids that differ from stock's. The ratio is the faster peer's time over fasttok's, and 0 where
    fasttok's ids are not stock's. Rust does not serve the Mistral folder. smollm2 gets Qwen3's template,
    since its own knows no tools.

    With --guard, fasttok races itself on 200 agent chats, without and with FASTTOK_SANITIZE=1. In a second
    row each chat has a control token in its last tool result.

    Workloads:
      small     3 messages, about 500 tokens
      long      51 messages, about 30K tokens, all new
      agent     about 300 messages with tool calls, and 20 tools, all new
      growing   one such conversation, sent again after each tool result
      deep      the same at about 1,000 messages and 190K tokens
      sessions  48 conversations of 300 messages that take turns
    """
    parser.add_argument(
        "-m", "--models", type=comma_list, default=BOARD, help=f"of {', '.join(TOOL_PARSERS)}"
    )
    parser.add_argument("-w", "--workloads", type=comma_list, default=WORKLOADS[:4])
    parser.add_argument("--prose", type=common.corpus_path, default="english", help=common.CORPUS_HELP)
    parser.add_argument("--code", type=common.corpus_path, default="code", help="the same, for tool results")
    parser.add_argument("--guard", action="store_true", help="measure the cost of FASTTOK_SANITIZE=1")
    common.add_targets(parser)
    options = parser.parse_args()
    if unknown := (set(options.models) - set(TOOL_PARSERS)) | (set(options.workloads) - set(WORKLOADS)):
        parser.error(f"unknown models or workloads: {', '.join(sorted(unknown))}")

    chats, ratios = Chats(options.prose, options.code), []
    if options.guard:
        return _race_guard(options, chats)
    print_header("model", "workload", "tokens", "stock", "Rust", "fasttok", "ratio")
    for name in options.models:
        with _running(name, FRONT_ENDS) as servers:
            for workload in options.workloads:
                cells, ratio = _race(servers, list(chats.requests(workload)))
                ratios.append(ratio)
                print_row(name, workload, *cells, f"{ratio:.2f}")
    return common.verdict(ratios, "the faster front end", options)


def _race_guard(options: Namespace, chats: Chats) -> int:
    ratios = []
    print_header("model", "chats", "fasttok", "guarded", "cost")
    for name in options.models:
        with _running(name, ("fasttok", GUARDED)) as servers:
            for label, count, typed in (("agent", 200, ""), ("with a token", 40, TYPED_TOKENS)):
                requests = [chats.agent(f"{label} {number}", 135) for number in range(count)]
                for request in requests:
                    request["messages"][-1]["content"] += typed
                plain, guarded = _median_times(servers, requests, has_same_ids=not typed)
                ratios += [] if typed else [plain / guarded]
                print_row(name, label, f"{plain:.2f}", f"{guarded:.2f}", f"{guarded / plain - 1:+.1%}")
    return common.verdict(ratios, "itself without the guard", options)


def _median_times(servers: dict[str, "FrontEnd"], requests: list[Json], has_same_ids: bool) -> list[float]:
    """Each server's, in ms. They take turns at going first."""
    times: dict[str, list[float]] = {kind: [] for kind in servers}
    for number, request in enumerate(requests):
        body, ids = json.dumps(request | {"model": "m", "max_tokens": 1}).encode(), {}
        for kind in sorted(servers, reverse=number % 2 == 1):
            spent, ids[kind] = servers[kind].render(body)
            times[kind].append(spent)
        if any(type(row) is not list for row in ids.values()):
            sys.exit("a server refused a request")
        if has_same_ids and ids["fasttok"] != ids[GUARDED]:
            print(f"chat {number} has a control token in its text", file=sys.stderr)
    return [statistics.median(spent) for spent in times.values()]


def make_model(name: str, folder: Path) -> None:
    """A model with a real tokenizer and template. A render server needs no weights."""
    if name == "mistral":
        folder.mkdir()
        shutil.copy(package_file("mistral_common", "data/tekken_240911.json"), folder / "tekken.json")
        (folder / "consolidated.safetensors").touch()
    else:
        shutil.copytree(common.model_folder(name), folder, ignore=shutil.ignore_patterns("*.safetensors"))
    if name == "smollm2":
        shutil.copyfile(chat_templates()["qwen3"], folder / "chat_template.jinja")
    model_type, architecture = ARCHITECTURES.get(name, ("llama", "LlamaForCausalLM"))
    config = {
        "model_type": model_type,
        "architectures": [architecture],
        "torch_dtype": "bfloat16",
        "transformers_version": "5.0.0",
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_attention_heads": 4,
        "num_key_value_heads": 4,
        "head_dim": 64,
        "num_hidden_layers": 2,
        "vocab_size": 262_144,
        "max_position_embeddings": CONTEXT,
    }
    if name == "gpt-oss":
        config |= {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 128}
        _write_harmony_ranks(folder)
    (folder / "config.json").write_text(json.dumps(config))


def _write_harmony_ranks(folder: Path) -> None:
    """Harmony would download this file."""
    byte_of = {chr(code): byte for byte, code in enumerate(BYTE_ALPHABET)}
    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    ranks = sorted((rank, token) for token, rank in vocabulary.items() if rank < O200K_RANKS)
    lines = (b"%b %d\n" % (base64.b64encode(bytes(map(byte_of.get, token))), rank) for rank, token in ranks)
    (folder / "o200k_base.tiktoken").write_bytes(b"".join(lines))


class FrontEnd:
    """A render server with its default settings, unlike those of the tests."""

    def __init__(self, kind: str, name: str, model: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        if kind == "rust":
            command = [Path(find_spec("vllm").origin).with_name("vllm-rs"), "render", model]
        else:
            command = [Path(sys.executable).with_name("vllm"), "launch", "render", model]
            mode = "fasttok" if kind == GUARDED else kind
            command += ["--tokenizer-mode", mode, "--enable-auto-tool-choice", "--disable-uvicorn-access-log"]
        command += ["--tool-call-parser", TOOL_PARSERS[name]]
        if name == "gpt-oss":
            command += ["--reasoning-parser", "openai_gptoss"]
        command += ["--served-model-name", "m", "--max-model-len", str(CONTEXT)]
        command += ["--host", "127.0.0.1", "--port", str(self.port)]
        environment = os.environ | {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "VLLM_TARGET_DEVICE": "cpu",
            "CUDA_VISIBLE_DEVICES": "",
            "HF_HUB_OFFLINE": "1",
            "FASTTOK_SANITIZE": str(int(kind == GUARDED)),
            "TIKTOKEN_ENCODINGS_BASE": str(model),
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self.log = model.parent / f"{kind}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=subprocess.STDOUT)

    def comes_up(self) -> bool:
        while self.process.poll() is None:
            try:
                with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
                    connection.request("GET", "/health")
                    connection.getresponse()
                return True
            except OSError:
                time.sleep(0.5)
        return False

    def render(self, body: bytes) -> tuple[float, Any]:
        """The CPU time in ms, and the ids or the refusal."""
        start = cpu_seconds_of(self.process.pid)
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(
                "POST", "/v1/chat/completions/render", body, {"content-type": "application/json"}
            )
            reply = json.load(connection.getresponse())
        return (cpu_seconds_of(self.process.pid) - start) * 1e3, reply.get("token_ids", reply)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


@contextmanager
def _running(name: str, kinds: Sequence[str]) -> Iterator[dict[str, FrontEnd]]:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        model = Path(scratch) / "model"
        make_model(name, model)
        servers = {}
        for kind in kinds:
            if (kind, name) != ("rust", "mistral"):
                servers[kind] = FrontEnd(kind, name, model)
                stack.callback(servers[kind].stop)
        for kind, server in servers.items():
            if not server.comes_up():
                sys.exit(f"{kind} did not start on {name}:\n{server.log.read_text()[-2000:]}")
        yield servers


def _race(servers: dict[str, FrontEnd], requests: list[Json]) -> tuple[list[str], float]:
    """The row's cells, and its ratio."""
    times: dict[str, list[float]] = {kind: [] for kind in servers}
    differing = set()
    for number, request in enumerate(requests):
        body = json.dumps(request | {"model": "m", "max_tokens": 1}).encode()
        is_timed = number >= len(requests) - TIMED
        ids = {}
        for kind, server in servers.items():
            if is_timed or kind != "auto" or number < 3:  # stock keeps no history, and is slow
                spent, ids[kind] = server.render(body)
                if type(ids[kind]) is not list:
                    sys.exit(f"{kind} refused a request: {ids[kind]}")
                times[kind].append(spent)
        if is_timed:
            differing |= {kind for kind in ids if ids[kind] != ids["auto"]}
    medians = {kind: statistics.median(spent[-TIMED:]) for kind, spent in times.items()}
    cells = {kind: f"{median:.1f}" + ("!" if kind in differing else "") for kind, median in medians.items()}
    best_peer = min(median for kind, median in medians.items() if kind != "fasttok")
    ratio = 0 if "fasttok" in differing else best_peer / medians["fasttok"]
    return [str(len(ids["auto"])), *(cells.get(kind, "-") for kind in FRONT_ENDS)], ratio
