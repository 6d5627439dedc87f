"""What live checks do to a server's delays. Run it in .venv-render."""

import json
import random
import statistics
import time
from argparse import ArgumentParser
from collections import defaultdict
from itertools import chain

from benchmarks.common import print_header, print_row
from benchmarks.vllm_server import PATH, agent_template_flags
from tests.vllm.servers import Server, front_end, running
from tests.vllm.workloads import agent_chat, chat

TURN_SECONDS = 1.5
AGENT_SHARE = 0.1  # of the requests
RESAMPLES = 300

Turns = list[list[float]]  # the delays of each turn


def percentile(turns: Turns, percent: int) -> float:
    delays = sorted(chain(*turns))
    return delays[len(delays) * percent // 100] * 1e3


def describe_change(turns: Turns, baseline: Turns) -> str:
    """The change of the p99, and its 95% interval when the rounds are drawn again."""
    rng, rounds = random.Random(0), list(zip(turns, baseline, strict=True))
    draws = (zip(*rng.choices(rounds, k=len(rounds)), strict=True) for _ in range(RESAMPLES))
    cuts = statistics.quantiles([percentile(one, 99) - percentile(other, 99) for one, other in draws], n=40)
    return f"{percentile(turns, 99) - percentile(baseline, 99):+.2f} ({cuts[0]:+.2f} to {cuts[-1]:+.2f})"


def take_turn(server: Server, payloads: dict[str, list[bytes]], seed: int) -> dict[str, list[float]]:
    """One client, which never waits. Each request ends in new text."""
    rng, delays, end = random.Random(seed), defaultdict(list), time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < end:
        kind = "agent" if rng.random() < AGENT_SHARE else "small"
        payload = rng.choice(payloads[kind]).replace(b'"}], "', b' %d"}], "' % rng.getrandbits(32), 1)
        start = time.perf_counter()
        server.send(PATH, payload)
        delays[kind].append(time.perf_counter() - start)
    return delays


def delays(parser: ArgumentParser) -> None:
    """The p99 of small chats and agent chats, with the default FASTTOK_VERIFY and with none.

    Three servers take turns. Two of them make no checks, so the difference between those is noise. A server
    saves up its share while it waits, so the default is charged three times what it costs a busy one.
    """
    parser.add_argument("--seconds", type=float, default=90, help="of measuring, after the servers are up")
    parser.add_argument("--share", default="", help="another FASTTOK_VERIFY than the default")
    options = parser.parse_args()
    command = front_end(*agent_template_flags())
    shares = {"off": "0", "off again": "0", options.share or "default": options.share}
    servers = {name: Server(command, "fasttok", FASTTOK_VERIFY=share) for name, share in shares.items()}
    payloads = {
        "small": [json.dumps(chat(2000, seed, turns=3)).encode() for seed in range(200)],
        "agent": [json.dumps(agent_chat(seed)).encode() for seed in range(8)],
    }
    turns: dict[tuple[str, str], Turns] = defaultdict(list)
    with running(*servers.values()):
        *_, checked = servers.values()
        for server in servers.values():
            take_turn(server, payloads, -1)
        series = ("fasttok_verified_total", "fasttok_verify_seconds_total")
        before, start = [*map(checked.metric, series)], time.perf_counter()
        for number in range(round(options.seconds / TURN_SECONDS / len(servers))):
            for name in random.Random(number).sample([*servers], len(servers)):
                for kind, found in take_turn(servers[name], payloads, number).items():
                    turns[kind, name].append(found)
        checks, seconds = (checked.metric(name) - old for name, old in zip(series, before, strict=True))
        share = seconds / (time.perf_counter() - start)
        assert checks and not checked.metric("fasttok_mismatches_total")

    print_header("Chat", "Checks", "Requests", "p50, ms", "p99, ms", "Change of p99 (95% interval)")
    for kind in payloads:
        for name in servers:
            found = turns[kind, name]
            change = "" if name == "off" else describe_change(found, turns[kind, "off"])
            times = (f"{percentile(found, percent):.2f}" for percent in (50, 99))
            print_row(kind, name, sum(map(len, found)), *times, change)
    print(f"{checks:.0f} checks took {share:.2%} of one core")
