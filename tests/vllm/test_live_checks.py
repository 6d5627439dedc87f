"""Live checks of a server in this process: what they cover, what they cost, and no false alarm."""

import asyncio
import copy
import operator
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
from vllm.config import ParallelConfig
from vllm.multimodal.media import MediaConnector

from tests.support import folder_of
from tests.vllm.apps import App
from tests.vllm.live_checks import WORD, assert_caught, checks, local_samples, saying, verdicts, wait_until
from tests.vllm.own_formats import CHAT, take_patches_out
from tests.vllm.random_requests import TOKENIZE
from tests.vllm.renderers import build, chat_params, core_work, logged, model_folder
from tests.vllm.servers import CHAT_MODEL, MULTIMODAL
from tests.vllm.test_multimodal import render_image, render_speech
from tests.vllm.workloads import agent_chat, chat
from vllm_fasttok.chat.templates import Template
from vllm_fasttok.vllm.checks import budget, process, sample
from vllm_fasttok.vllm.checks.budget import Budget
from vllm_fasttok.vllm.patches import message_parsing

pytestmark = pytest.mark.usefixtures("checking_all")

COMPLETION = "/v1/completions/render"
VARIES = "the prompt varies"

# What it prints depends on the first word of the chat.
TEMPLATE = """{% set word = messages[0].content.split()[0] %}
{% if word == "date" %}{{ strftime_now("%d %b %Y") }}
{% elif word == "seconds" %}{{ strftime_now("%H:%M:%S") }}
{% elif word == "microseconds" %}{{ strftime_now("%f") }}
{% elif word == "coin" %}{{ ["heads", "tails"] | random }}
{% elif word == "lipsum" %}{{ lipsum(1) }}
{% elif word == "address" %}{{ {"a": 1}.items }} {{ messages | map(attribute="role") }}
{% elif word == "shouted" %}{{ messages[0].values | upper }}
{% endif %}{{ messages | tojson }}"""


def app_with(*flags, model=CHAT_MODEL, mode="fasttok"):
    return App(model, mode, "--served-model-name", "m", "--trust-request-chat-template", *flags)


@pytest.fixture
def app():
    return app_with("--chat-template", TEMPLATE)


def verdicts_on(app, *bodies, path=CHAT):
    with checks() as found:
        assert {app.post(path, body).status_code for body in bodies} == {200}
    return found


def checker_of(app):
    return psutil.Process(app.renderer.live_check._checker._pid)


def worker_of(app):
    wait_until(checker_of(app).children)
    return checker_of(app).children()[0]


@pytest.mark.parametrize("flags", [(), ("--enable-prompt-embeds",)], ids=["with text", "straight to ids"])
def test_a_template_that_varies_raises_no_false_alarm(flags):
    app = app_with("--chat-template", TEMPLATE, *flags)
    for word in ("microseconds", "coin", "lipsum", "address", "shouted"):
        found = verdicts_on(app, *[saying(word)] * 30)
        assert found[VARIES] and found.keys() <= {"verified", VARIES}, word


def test_a_template_that_prints_the_time_is_shown_that_of_the_request(app):
    worker = worker_of(app)
    with checks() as found:
        worker.suspend()
        for word in ("date", "seconds") * 3:
            app.post(CHAT, saying(word))
        time.sleep(1.1)
        worker.resume()
    assert found["verified"] >= 3 and found.keys() <= {"verified", VARIES}


def test_a_fault_is_caught_in_a_template_that_prints_the_date(monkeypatch):
    text = Template.text
    monkeypatch.setattr(Template, "text", lambda *args: text(*args).replace(WORD, "x"))
    assert_caught(app_with("--chat-template", TEMPLATE), CHAT, saying(f"date {WORD}"), "messages to text")


def test_a_template_that_a_request_brings_cannot_cause_a_mismatch(app):
    one_bit_of_an_address = "{{ (messages[0].items | string)[-3] in '01234567' }}"
    bodies = [saying("Hi", chat_template=one_bit_of_an_address)] * 20
    bodies += [saying("Hi", chat_template_kwargs={"chat_template": one_bit_of_an_address})] * 20
    assert verdicts_on(app, *bodies).keys() <= {"verified", VARIES}
    assert verdicts_on(app, saying("Hi", chat_template="{{ messages }}")) == {"verified": 1}


def test_a_fault_in_the_parsing_of_messages_is_caught(monkeypatch):
    """vLLM replaces the arguments in the request's own message, so a sample must be taken before."""
    body = agent_chat(0, steps=2) | {"model": "m"}
    take_patches_out()
    expected = app_with("--chat-template", TEMPLATE, mode="auto").reply(CHAT, body)
    monkeypatch.setattr(message_parsing, "_object_in", lambda text: {WORD: 1})
    assert assert_caught(app_with("--chat-template", TEMPLATE), CHAT, body, "messages to text") == expected


def with_iterators(text, *more_parts):
    """For /tokenize, where pydantic leaves these tool calls, and parts that are not valid, as iterators."""
    call = {"id": "1", "type": "function", "function": {"name": text, "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Hi"}, *more_parts]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
    ]
    return {"model": "m", "messages": messages}


@pytest.fixture
def iterators_read(monkeypatch):
    """How many were found in each sample that had any."""
    counts, read_ahead = [], sample.read_ahead

    def counting(call):
        counts.append(len(found := read_ahead(call)))
        return found

    monkeypatch.setattr(sample, "read_ahead", counting)
    return counts


def test_a_request_with_iterators_is_served_as_ever_and_checked(iterators_read, monkeypatch):
    valid, wrong = with_iterators("Hi"), with_iterators(WORD)
    not_valid = with_iterators("Hi", {"type": "text", "text": 1}, 2)
    take_patches_out()
    stock = app_with("--chat-template", TEMPLATE, mode="auto")
    expected = [stock.reply(TOKENIZE, body) for body in (valid, not_valid, wrong)]
    assert "ValidatorIterator" in str(expected[1])

    text = Template.text
    monkeypatch.setattr(Template, "text", lambda *args: text(*args).replace(WORD, "x"))
    app = app_with("--chat-template", TEMPLATE)
    iterators_read.clear()
    with checks() as found:
        assert [app.reply(TOKENIZE, body) for body in (valid, not_valid)] == expected[:2]
    assert found == {"verified": 1}
    assert assert_caught(app, TOKENIZE, wrong, "messages to text") == expected[2]
    assert iterators_read == [1, 2, 1]


def test_iterators_are_not_read_ahead_for_a_request_that_is_not_sampled(app, iterators_read, monkeypatch):
    monkeypatch.setattr(Budget, "admits", lambda _: False)
    assert app.post(TOKENIZE, with_iterators("Hi")).status_code == 200 and not iterators_read


def test_completions(app):
    bodies = [{"prompt": "One"}, {"prompt": ["One", "two " * 200]}, {"prompt": "a b", "cache_salt": "s"}]
    bodies += [{"prompt": "two " * 200, "truncate_prompt_tokens": 9}, {"prompt": [1, 2]}]
    assert verdicts_on(app, *bodies, path=COMPLETION) == {"verified": 4}


def test_a_salted_or_private_request_is_checked_by_a_process_that_then_ends(app):
    first = worker_of(app)
    assert verdicts_on(app, saying("a"), saying("b")) == {"verified": 2} and first.is_running()
    for path, body in (CHAT, saying("a", cache_salt="tenant")), (TOKENIZE, saying("a")):
        current = worker_of(app)
        assert verdicts_on(app, body, path=path) == {"verified": 1}
        wait_until(lambda current=current: not current.is_running())


def test_a_check_that_cannot_be_made_is_neither_verified_nor_a_mismatch(monkeypatch, capfd):
    text = Template.text

    def lenient(template, variables):
        return "Hi" if variables["messages"][0]["content"] in ("endless", WORD) else text(template, variables)

    template = """{% if messages[0].content == "endless" %}
    {% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}
    {% elif messages[0].content[0] == "x" %}{{ raise_exception(messages[0].content) }}{% endif %}Hi"""
    monkeypatch.setattr(process, "CPU_SECONDS", 1)
    monkeypatch.setattr(Template, "text", lenient)
    app = app_with("--chat-template", template)
    capfd.readouterr()
    assert verdicts_on(app, saying("endless")) == {"the check did not finish": 1}
    assert verdicts_on(app, saying(WORD)) == {"stock failed": 1}
    assert verdicts_on(app, saying("Hello")) == {"verified": 1}
    assert WORD not in "".join(capfd.readouterr())


def test_the_queue_is_bounded_while_the_checker_stands_still(app, monkeypatch):
    monkeypatch.setattr(budget, "MOST_BYTES", 500_000)
    worker = worker_of(app)
    with checks() as found:
        worker.suspend()
        for seed in range(12):
            assert app.post(CHAT, chat(20_000, seed) | {"model": "m"}).status_code == 200
        worker.resume()
    assert 2 <= found["verified"] <= 5 and found["no room in the queue"] == 12 - found["verified"]
    assert verdicts_on(app, chat(20_000, 0) | {"model": "m"}) == {"verified": 1}


def test_refused_requests_give_their_room_back(app, monkeypatch):
    monkeypatch.setattr(budget, "MOST_SAMPLES", 2)
    for _ in range(3):
        assert app.post(CHAT, saying("a " * 9000)).status_code == 400
    assert verdicts_on(app, saying("a")) == {"verified": 1}


@pytest.mark.parametrize("cost", [0.0005, 0.05, 3])
@pytest.mark.parametrize("share", [0.01, 0.25])
def test_the_checks_keep_to_their_share(share, cost, monkeypatch):
    monkeypatch.setattr(budget, "SAVED_SECONDS", 5)
    now, spent, waiting = 0.0, 0.0, 0
    account = Budget(share, lambda: now)
    for _ in range(100_000):
        now += min(cost / share / 10, 1)  # ten times as many requests as can be checked, or more
        waiting += account.admits() and account.hold(1, 1000)
        while waiting and not account.pause():
            account.spend(cost)
            account.release(1000)
            spent, waiting = spent + cost, waiting - 1
    assert 0.9 * share * now < spent <= share * (now + 5) + cost


def test_the_setting_turns_the_checks_off(monkeypatch):
    monkeypatch.setenv("FASTTOK_VERIFY", "0")
    children, before = set(psutil.Process().children()), verdicts()
    assert app_with().post(CHAT, saying("Hi")).status_code == 200
    assert set(psutil.Process().children()) <= children and verdicts() == before
    monkeypatch.setenv("FASTTOK_VERIFY", "5%")
    with pytest.raises(ValueError, match="FASTTOK_VERIFY"):
        build(CHAT_MODEL, "fasttok")


def test_the_server_goes_on_if_the_checker_is_killed(app):
    family = [checker_of(app), worker_of(app)]
    with logged() as lines:
        for member in family:
            member.kill()
        assert app.post(CHAT, saying("Hi")).status_code == 200
        wait_until(lambda: lines and local_samples("fasttok_verify_share") == {"": 0})
    assert lines == ["fasttok: live checks are off, because the checker process has ended"]
    assert app.post(CHAT, saying("Hi")).status_code == 200 and not app.renderer.is_on_stock


def test_the_checker_keeps_none_of_the_servers_files_and_ends_with_the_renderer(app):
    checker = checker_of(app)
    wait_until(checker.children)
    files = Counter(
        os.readlink(f"/proc/{checker.pid}/fd/{fd}") for fd in os.listdir(f"/proc/{checker.pid}/fd")
    )
    del files[os.devnull]
    assert files.total() == 1
    app.renderer.shutdown()
    wait_until(lambda: not checker.is_running())


def test_a_mismatch_reaches_the_other_api_servers(tmp_path, monkeypatch):
    text = Template.text
    monkeypatch.setattr(Template, "text", lambda *args: text(*args).replace(WORD, "x"))
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path))
    monkeypatch.setattr(ParallelConfig, "_api_process_count", property(lambda _: 2, lambda *_: None))
    one, other = app_with(), app_with()
    with checks() as found:
        one.post(CHAT, saying(WORD))
        wait_until(lambda: other.renderer.is_on_stock)
    assert found == {"mismatches": 1}


def test_threads_on_stock_do_not_disturb_each_other(tmp_path):
    """Each call sets its truncation on the backend. T5's ties fall otherwise in each deep copy."""
    options = {"tokenizer": str(folder_of("t5"))}
    stock, fast = (build(model_folder(tmp_path), mode, **options) for mode in ("auto", "fasttok"))
    texts = ["a " + mark * count + " b" * 300 for mark in "-.=*" for count in range(1, 40)]

    def encode_all(tokenizer):
        with ThreadPoolExecutor(3) as threads:
            calls = (partial(tokenizer, t, truncation=True, max_length=9 + n) for n, t in enumerate(texts))
            return [each["input_ids"] for each in threads.map(operator.call, calls)]

    fast.fall_back()
    with core_work() as work:
        assert encode_all(fast.tokenizer) == encode_all(stock.tokenizer)
        assert copy.deepcopy(fast.tokenizer).encode("Hi") == stock.tokenizer.encode("Hi")
    assert not work["calls"]


@pytest.mark.parametrize("kind", MULTIMODAL)
def test_a_request_with_media_is_checked_without_fetching_them(kind, monkeypatch, tmp_path):
    async def warm_up():
        renderer.warmup(chat_params())

    monkeypatch.setattr(MediaConnector, "fetch_image", lambda *args, **kwargs: (tmp_path / "fetched").touch())
    renderer = build(MULTIMODAL[kind], "fasttok")
    asyncio.run(warm_up())
    with checks() as found:
        {"speech": render_speech, "image": render_image}[kind](renderer)
    assert found == {"verified": 1} and not (tmp_path / "fetched").exists()


def test_requests_are_counted_by_their_way_and_timed(app):
    def counted(path, body):
        names = "fasttok_requests_total", "fasttok_prepare_seconds_count"
        before = [Counter(local_samples(name)) for name in names]
        app.post(path, body)
        return [Counter(local_samples(name)) - old for name, old in zip(names, before, strict=True)]

    assert counted(CHAT, saying("Hi")) == [{"chatnative": 1}, {"chat": 1}]
    assert counted(CHAT, saying("Hi", chat_template="{% block a %}Hi{% endblock %}"))[0] == {"chatjinja": 1}
    assert counted(COMPLETION, {"prompt": ["a", "b"]}) == [{"completionnative": 1}, {"completion": 1}]
    assert counted(COMPLETION, {"prompt": [1, 2]})[0] == {"completionids": 1}
    assert counted(COMPLETION, {"prompt": "a " * 9000}) == [{}, {}]
    app.renderer.fall_back()
    assert counted(CHAT, saying("Hi"))[0] == {"chatstock": 1}
