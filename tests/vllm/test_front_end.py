"""The official wheel's front end over HTTP: stock, fasttok, and fasttok with two Ray actors."""

import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import CASES
from tests.vllm.renderers import new_words
from tests.vllm.servers import HAS_ENGINE, Server, front_end, running
from tests.vllm.workloads import agent_chat, chat, prose

pytestmark = pytest.mark.skipif(HAS_ENGINE, reason="runs beside the official wheel")

CHAT, COMPLETION = "/v1/chat/completions/render", "/v1/completions/render"
CONTEXT = 50_000
ENDLESS = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"


@pytest.fixture(scope="module")
def servers():
    command = front_end("--trust-request-chat-template", "--enable-tokenizer-info-endpoint", context=CONTEXT)
    pool = {"FASTTOK_RAY_ACTORS": "2", "VLLM_CHAT_TEMPLATE_RENDER_TIMEOUT": "5"}
    with running(
        Server(command, "auto"), Server(command, "fasttok"), Server(command, "fasttok", **pool)
    ) as three:
        three[2].wait_for("2 of 2 Ray actors are ready")
        yield three


@pytest.fixture
def stock(servers):
    return servers[0]


@pytest.fixture
def fast(servers):
    return servers[1]


@pytest.fixture
def pooled(servers):
    return servers[2]


def long_chat(seed):
    return chat(120_000, seed)


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}


REQUESTS = {
    "short chat": (CHAT, lambda: saying("Hello"), 200),
    "long chat": (CHAT, lambda: long_chat(0), 200),
    "salted chat": (CHAT, lambda: long_chat(0) | {"cache_salt": "tenant"}, 200),
    "agent chat": (CHAT, lambda: agent_chat(0), 200),
    "truncated chat": (CHAT, lambda: long_chat(1) | {"truncate_prompt_tokens": 100}, 200),
    "continued chat": (
        CHAT,
        lambda: chat(60_000, 2, turns=8) | {"continue_final_message": True, "add_generation_prompt": False},
        200,
    ),
    "own template": (CHAT, lambda: long_chat(3) | {"chat_template": "{{ messages | tojson }}"}, 200),
    "template that refuses": (
        CHAT,
        lambda: long_chat(4) | {"chat_template": "{{ raise_exception('no') }}"},
        400,
    ),
    "template that escapes": (CHAT, lambda: long_chat(4) | {"chat_template": "{{ messages.pop() }}"}, 400),
    "too many tokens": (CHAT, lambda: chat(300_000, 5), 400),
    "too many characters": (CHAT, lambda: saying("a " * 2_500_000), 400),
    "broken Unicode": (CHAT, lambda: saying(prose(50_000, 6) + "\ud800"), 400),
    "broken Unicode that the reply repeats": (CHAT, lambda: long_chat(6) | {"stop": ["\ud800"]}, 400),
    "long completion": (COMPLETION, lambda: {"prompt": prose(100_000, 7, "code")}, 200),
    "list": (COMPLETION, lambda: {"prompt": [prose(10_000, n, "multilingual") for n in range(10)]}, 200),
    "hard texts": (COMPLETION, lambda: {"prompt": [text for text in CASES if 0 < len(text) < 5000]}, 200),
    "offsets": (
        COMPLETION,
        lambda: {"prompt": prose(500, 8, "multilingual"), "return_token_offsets": True},
        200,
    ),
    "tokenize": ("/tokenize", lambda: {"prompt": prose(500, 9), "return_token_strs": True}, 200),
    "tokenize a chat": ("/tokenize", lambda: {"messages": long_chat(10)["messages"]}, 200),
    "detokenize": ("/detokenize", lambda: {"tokens": list(range(0, 49_000, 7))}, 200),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_replies_equal_stocks(stock, fast, pooled, name):
    path, make_body, status = REQUESTS[name]
    expected = stock.reply(path, make_body())
    assert expected[0] == status
    assert fast.reply(path, make_body()) == expected
    assert pooled.reply(path, make_body()) == expected


def test_tokenizer_info(stock, fast):
    expected = stock.client.get("/tokenizer_info").raise_for_status().json()
    assert fast.client.get("/tokenizer_info").json() == expected


def test_one_line_says_what_is_native(stock, fast):
    (line,) = (line for line in fast.log().splitlines() if "fasttok: " in line)
    assert "BPE" in line and "stock" not in line
    assert "fasttok: " not in stock.log() and "fasttok_" not in stock.client.get("/metrics").text


def test_metrics(fast):
    names = ("tokens", "bytes", "seconds", "stock_calls")

    def counted(body):
        before = {name: fast.metric(f"fasttok_{name}_total") for name in names}
        reply = fast.reply(CHAT, body)[1]
        return reply, {name: fast.metric(f"fasttok_{name}_total") - before[name] for name in names}

    assert fast.metric("fasttok_native") == 1
    reply, new = counted(chat(18_000, "metrics"))
    assert new["tokens"] == len(reply["token_ids"]) and new["bytes"] > 18_000
    assert new["seconds"] > 0 and not new["stock_calls"]
    assert (
        counted(saying("\ud800"))[1]["stock_calls"] and fast.samples("fasttok_stock_calls_total")["bad input"]
    )


def test_no_series_tells_a_right_guess_from_a_wrong_one(fast):
    timed = re.compile("seconds|verified")  # whether a request is sampled depends on the time

    def counts(text):
        def values():
            found = re.findall(r"^(fasttok_.+) (\S+)$", fast.client.get("/metrics").text, re.MULTILINE)
            return Counter({name: float(value) for name, value in found if not timed.search(name)})

        before = values()
        fast.reply(CHAT, saying(text))
        return values() - before

    secret = new_words("a secret")
    assert counts(secret) == counts(secret) != {}


def mixed_request(number):
    rng = random.Random(number)
    text = new_words(number, 20) + prose(rng.choice((30, 300, 1000)), number, rng.choice(("english", "code")))
    if number % 500 == 1:
        return CHAT, rng.choice((chat(250_000, number), saying("a " * 2_500_000)))
    return rng.choice(
        [
            (CHAT, saying(text)),
            (CHAT, chat(1500, number // 50, turns=rng.choice((3, 5))) | {"cache_salt": rng.choice("ab")}),
            (CHAT, saying(rng.choice(CASES)[:2000])),
            (CHAT, saying(text + rng.choice(("\ud800", "\udc00\ud800", "\x00\ufffe")))),
            (COMPLETION, {"prompt": [text, text[::-1]]}),
            (COMPLETION, {"prompt": text, "truncate_prompt_tokens": rng.randrange(1, 99)}),
            (COMPLETION, {"prompt": rng.choice(("", 7.5, [], [-1]))}),
            ("/tokenize", {"prompt": text, "add_special_tokens": rng.random() < 0.5}),
            ("/detokenize", {"tokens": [rng.randrange(-1, 50_000) for _ in range(50)]}),
        ]
    )


def test_five_thousand_mixed_requests(stock, fast):
    def differs(number):
        request = mixed_request(number)
        if number % 100 == 0:
            fast.hang_up(CHAT, long_chat(number), after=number % 7 / 1000)
        return fast.reply(*request) != stock.reply(*request)

    memory = []
    with ThreadPoolExecutor(32) as clients:
        for numbers in (range(2500), range(2500, 5000)):
            assert [n for n, wrong in zip(numbers, clients.map(differs, numbers), strict=True) if wrong] == []
            memory.append(fast.process.memory_info().rss)
    assert memory[1] - memory[0] < 40 << 20
    assert fast.metric("fasttok_verified_total") > 0 and not fast.metric("fasttok_mismatches_total")


def served_by_actors(pooled, requests, clients=1):
    """The replies, and how many requests each actor prepared."""
    before = pooled.samples("fasttok_ray_requests_total")
    with ThreadPoolExecutor(clients) as threads:
        replies = list(threads.map(lambda request: pooled.reply(*request), requests))
    after = pooled.samples("fasttok_ray_requests_total")
    return replies, {
        int(pid): count - before.get(pid, 0) for pid, count in after.items() if count != before.get(pid)
    }


def test_both_actors_encode_long_chats(pooled):
    local = pooled.metric("fasttok_tokens_total")
    replies, work = served_by_actors(pooled, [(CHAT, long_chat(f"both {n}")) for n in range(16)], clients=4)
    assert len(work) == 2 and sum(work.values()) == 16
    tokens = sum(len(reply["token_ids"]) for _, reply in replies)
    assert pooled.metric("fasttok_tokens_total") - local == tokens  # so nothing was encoded again here


def test_what_goes_to_actors(pooled):
    small = [(CHAT, saying("Hi")), (COMPLETION, {"prompt": "Hi"})]
    large = [(name[0], name[1]()) for name in map(REQUESTS.get, ("agent chat", "long completion", "list"))]
    assert served_by_actors(pooled, small)[1] == {}
    assert sum(served_by_actors(pooled, large)[1].values()) == 3


def test_a_conversation_returns_to_the_actor_that_has_its_history(pooled):
    messages = chat(170_000, "returning", turns=25)["messages"]
    _, work = served_by_actors(pooled, [(CHAT, {"messages": messages[:turns]}) for turns in (19, 21, 23, 25)])
    assert list(work.values()) == [4]


def actors_cpu_seconds(pooled):
    actors = pooled.samples("fasttok_ray_requests_total")
    return sum(psutil.Process(int(pid)).cpu_times().user for pid in actors)


def assert_all_are_idle(pooled):
    """The template never ends by itself, so a process that still ran it would never get here."""

    def idle_for_a_second():
        actors, server = actors_cpu_seconds(pooled), pooled.cpu_seconds()
        time.sleep(1)
        return pooled.cpu_seconds() - server < 0.1 and actors_cpu_seconds(pooled) - actors < 0.1

    assert any(idle_for_a_second() for _ in range(30))


def test_a_template_that_times_out_is_stopped_and_not_run_again(pooled):
    _, reply = pooled.reply(CHAT, long_chat(11) | {"chat_template": ENDLESS})
    assert "timed out after 5.0s" in reply["error"]["message"]
    assert_all_are_idle(pooled)


def test_a_client_that_hangs_up_cancels_its_work(pooled):
    body = {"messages": long_chat(12)["messages"], "chat_template": ENDLESS}
    before = actors_cpu_seconds(pooled)
    # vLLM watches for hang-ups here, and not on the render routes.
    pooled.hang_up("/tokenize", body, after=1.5)
    assert_all_are_idle(pooled)
    assert 0 < actors_cpu_seconds(pooled) - before < 4  # the timeout would have ended it only after 5 seconds


def test_ending_an_actor_under_load_loses_no_request(fast, pooled):
    requests = [(CHAT, agent_chat(n)) for n in range(8)] * 6
    expected = [fast.reply(*request) for request in requests[:8]] * 6
    (victim,) = served_by_actors(pooled, requests[:1])[1]
    assert psutil.Process(victim) in pooled.process.children(recursive=True)
    with ThreadPoolExecutor(8) as clients:
        replies = [clients.submit(pooled.reply, *request) for request in requests]
        replies[8].result()
        psutil.Process(victim).kill()
    assert [reply.result() for reply in replies] == expected
    pooled.wait_for("2 of 2 Ray actors are ready", times=2)


def test_stopping_the_server_leaves_no_process(pooled):
    assert len(pooled.process.children(recursive=True)) > 3
    assert pooled.stop() == []
