"""Real servers with a planted fault: the live check catches it, and replies then equal `auto`'s.

Until a request meets its fault, each also stands for a healthy server.
"""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.support import FULL, ROOT
from tests.vllm.apps import App
from tests.vllm.live_checks import WORD, checks, saying, settle, verdicts, wait_until, with_fault
from tests.vllm.own_formats import CHAT, take_patches_out
from tests.vllm.random_requests import TOKENIZE, RandomRequests
from tests.vllm.renderers import new_words
from tests.vllm.servers import CHAT_MODEL, HAS_ENGINE, Server, engine, front_end, running
from tests.vllm.workloads import agent_chat, chat, prose

COMPLETION = "/v1/completions/render"
COMMAND = front_end(
    *("--served-model-name", "m", "--trust-request-chat-template"),
    *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
)
REQUESTS = 5000 if FULL else 300


@pytest.fixture(scope="module")
def servers():
    with running(
        Server(COMMAND, "fasttok", FASTTOK_VERIFY="1", **with_fault("template")),
        Server(COMMAND, "fasttok", FASTTOK_VERIFY="1", FASTTOK_RAY_ACTORS="1", **with_fault("tables")),
    ) as both:
        for server in both:
            settle(server)
        yield dict(zip(("template", "tables"), both, strict=True))


def mixed_request(number):
    if number % 100 == 0:
        return CHAT, (chat(60_000, number) if number % 200 else agent_chat(number, steps=30)) | {"model": "m"}
    if number % 5 == 1:
        text = new_words(number, 20) + prose(300, number, ("english", "code", "multilingual")[number % 3])
        options = ({}, {"cache_salt": "a"}, {"truncate_prompt_tokens": 9}, {"prompt": [text, text[::-1]]})
        return COMPLETION, {"model": "m", "prompt": text} | options[number % 4]
    path, body = RandomRequests(number).request()
    return path if path == TOKENIZE else f"{path}/render", body


def test_mixed_requests_give_no_mismatch(servers):
    server, passed = servers["template"], 0
    before = verdicts(server.samples)
    with ThreadPoolExecutor(8) as clients:
        for first in range(0, REQUESTS, 50):  # each part is checked before the next, however slow the machine
            with checks(server.samples):
                replies = clients.map(lambda n: server.post(*mixed_request(n)), range(first, first + 50))
                passed += sum(reply.status_code == 200 for reply in replies)
    found = verdicts(server.samples) - before
    print(f"{REQUESTS} requests, {passed} passed: {dict(found)}")
    assert found.keys() == {"verified"} and found["verified"] >= passed > REQUESTS * 0.7


@pytest.mark.parametrize("fault", ["template", "tables"])
def test_a_planted_fault_is_caught(fault, servers):
    server = servers[fault]
    if fault == "template":
        wrong = CHAT, saying(f"Two {WORD}, please")
        line = r"from messages to text, at character 1\d\d of prompt 0 of a chat request"
    else:  # large enough for the pool
        server.wait_for("1 of 1 Ray actors are ready")
        wrong = CHAT, saying("An elephant. " + "word " * 25_000)
        line = r"from text to ids, at token 2\d of prompt 0 of a chat request"
    others = [
        (COMPLETION, {"model": "m", "prompt": f"An elephant and {WORD}"}),
        *map(mixed_request, range(40)),
    ]
    others.append(("/detokenize", {"model": "m", "tokens": list(range(49_000))}))
    take_patches_out()
    stock = App(CHAT_MODEL, "auto", *COMMAND[3:])
    expected = stock.reply(*wrong)

    with checks(server.samples) as found:
        assert server.reply(*wrong)[1]["token_ids"] != expected[1]["token_ids"]
    assert found == {"mismatches": 1}
    assert server.samples("fasttok_requests_total")["chatactor"] == (fault == "tables")
    (logged,) = (each for each in server.log().splitlines() if "fasttok: ids differ" in each)
    assert re.search(line, logged) and not re.search("xylophone|elephant", server.log())

    work = [server.samples(f"fasttok_{name}_total") for name in ("calls", "shortcuts", "ray_requests")]
    assert server.reply(*wrong) == expected
    for request in others:
        assert server.reply(*request) == stock.reply(*request)
    assert work == [
        server.samples(f"fasttok_{name}_total") for name in ("calls", "shortcuts", "ray_requests")
    ]

    assert server.metric("fasttok_native") == server.metric("fasttok_verify_share") == 0
    assert [key for key, on in server.samples("fasttok_patch_on").items() if on] == ["request-scopes"]
    assert server.samples("fasttok_requests_total")["chatstock"] > 10
    wait_until(lambda: all("tracker" in " ".join(each.cmdline()) for each in server.process.children()))


def test_each_series_that_the_manual_and_the_rules_name_exists(servers):
    rules = yaml.safe_load((ROOT / "deploy/alerts.yml").read_text(encoding="utf-8"))["groups"][0]["rules"]
    pages = [(ROOT / "docs" / page).read_text(encoding="utf-8") for page in ("production.md", "vllm.md")]
    text = "\n".join([*pages, *(rule["expr"] for rule in rules)])
    served = servers["tables"].client.get("/metrics").text
    families = set(re.findall(r"^# TYPE (fasttok_\w+)(?<!_created) ", served, re.MULTILINE))
    assert {re.sub("_(bucket|sum)$", "", name) for name in re.findall(r"\bfasttok_\w+", text)} == families
    for ways in re.findall(r'way[=!]~?"(.*?)"', text):
        assert all(f'way="{way}"' in served for way in ways.split("|"))
    assert re.findall(r"^\| `(Fasttok\w+)`", pages[0], re.MULTILINE) == [rule["alert"] for rule in rules]


if FULL and HAS_ENGINE:

    def test_several_api_servers_share_their_metrics_and_a_mismatch():
        command = engine(CHAT_MODEL, "--served-model-name", "m", "--max-model-len", "512")
        environment = with_fault("template") | {"FASTTOK_VERIFY": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
        with running(Server([*command, "--api-server-count", "2"], "fasttok", **environment)) as (server,):
            server.wait_for("Application startup complete", times=2)
            settle(server)
            with checks(server.samples) as found:
                for number in range(20):
                    server.post("/v1/chat/completions", saying(f"Hi {number}", max_tokens=1))
            assert found == {"verified": 20} and server.metric("fasttok_prepare_seconds_count") >= 20
            assert server.metric("fasttok_native") == server.metric("fasttok_verify_share") == 1

            wrong = server.reply(TOKENIZE, saying(WORD))
            server.wait_for("another API server has found a mismatch")
            (right,) = {json.dumps(server.reply(TOKENIZE, saying(WORD))) for _ in range(20)}
            assert right != json.dumps(wrong)
            assert (server.metric("fasttok_mismatches_total"), server.metric("fasttok_native")) == (1, 0)
            assert server.stop() == []
