"""apply_chat_template around the template: its arguments, its limits, and when it goes to stock."""

import copy
import dataclasses
import enum
import gc
import inspect
import signal
import sys
import threading
from collections import OrderedDict

import jinja2
import numpy as np
import pytest
from transformers import TokenizersBackend, tokenization_utils_base
from transformers.utils import chat_template_utils

from tests.chat.support import Raised, compare, compare_compiled, new_tokenizer, outcome, tokenizers
from vllm_fasttok.chat import OverBudget, templates, time_limit, versions, why_not_compiled
from vllm_fasttok.hf import accelerate_in_place, chatting
from vllm_fasttok.hf.report import fallbacks

TEMPLATE = (
    "{{ bos_token }}{{ tools }}{{ documents }}{{ extra }}{% for m in messages %}{{ m.keys()|list }}"
    "{% generation %}{{ m.reasoning_content }}{{ m.content }}{% endgeneration %}.{% endfor %}"
)
CHAT = [
    {"role": "user", "content": "é", "name": None},
    {"role": "assistant", "reasoning": "why", "thinking": None, "content": [{"type": "text", "text": "a "}]},
]
ENDLESS = "{% for a in range(10**5) %}{% for b in range(10**5) %}{% endfor %}{% endfor %}"


def add(a: int, b: int):
    """Adds.

    Args:
        a: One
        b: The other
    """


def render(template=TEMPLATE, chat=CHAT, **options):
    return tokenizers()[1].apply_chat_template(chat, chat_template=template, tokenize=False, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tools": [add, {"name": "b"}], "documents": [{"title": "t"}], "extra": (1, {2: None})},
        {"continue_final_message": True},
        {"conversation": [CHAT, CHAT[:1]], "continue_final_message": True},
        {"conversation": tuple(CHAT), "bos_token": "own"},
        {"tokenize": True, "return_dict": False, "truncation": True, "max_length": 9},
        {"tokenize": True, "return_assistant_tokens_mask": True},
        {
            "conversation": [CHAT, CHAT[:1]],
            "tokenize": True,
            "padding": True,
            "return_assistant_tokens_mask": True,
        },
        {"tokenize": True, "sanitize_control_tokens": True},
    ],
)
def test_arguments_mean_what_they_do_on_stock(options):
    before = copy.deepcopy(CHAT)
    assert not isinstance(compare_compiled(TEMPLATE, **{"conversation": CHAT} | options), Raised)
    tokenizers()[1].apply_chat_template(**{"conversation": CHAT, "chat_template": TEMPLATE} | options)
    assert before == CHAT


class Role(str, enum.Enum):
    USER = "user"


@dataclasses.dataclass
class Message:
    role: str
    content: object = None


@pytest.mark.parametrize(
    "value", [Role.USER, Message("user"), OrderedDict(a=None), np.bool_(False), np.arange(2), b"a", {1}, 1j]
)
def test_data_that_is_not_plain(value):
    for options in (
        {"extra": value},
        {"tools": [{"a": value}]},
        {"add_generation_prompt": value is Role.USER},
    ):
        compare(TEMPLATE, conversation=CHAT, **options)
    for chat in ([value], [{"content": value}], [{"content": [{"text": value}]}], value):
        compare(TEMPLATE, conversation=chat)


@pytest.mark.parametrize(
    "options",
    [{"messages": []}, {"conversations": []}, {"tools": [1]}, {"documents": [1]}, {"conversation": [1]}],
)
def test_bad_arguments_get_stocks_error(options):
    assert isinstance(compare(TEMPLATE, **{"conversation": CHAT} | options).outcome, Raised)


def test_transformers_own_options_are_no_variables():
    template = "{{ chat_template }}{{ continue_final_message }}{{ return_assistant_tokens_mask }}"
    assert compare_compiled(template, conversation=CHAT) == ""


def test_cyclic_and_deep_data():
    cycle, deep = {"role": "user"}, "end"
    cycle["content"] = [cycle]
    for _ in range(100):
        deep = [deep]
    compare(TEMPLATE, conversation=[cycle])
    assert "end" in compare("{{ messages|tojson }}", conversation=[{"content": deep}]).outcome


@pytest.mark.parametrize("name", ["conversation", "tools", "documents"])
def test_an_iterator_is_not_used_up_before_stock_sees_it(name):
    results = [
        outcome(
            tokenizer.apply_chat_template,
            **{"conversation": CHAT} | {name: iter(CHAT)},
            chat_template="{{ raise_exception(messages|list ~ tools ~ (documents or [])|list) }}",
        )
        for tokenizer in tokenizers()
    ]
    assert results[0] == results[1]


def test_stock_tokenizers_and_the_signature_stay_as_they_were():
    stock, fast = tokenizers()
    render()
    assert inspect.signature(fast.apply_chat_template) == inspect.signature(stock.apply_chat_template)
    assert tokenization_utils_base.render_jinja_template is chat_template_utils.render_jinja_template
    assert type(chat_template_utils._compile_jinja_template(TEMPLATE)) is jinja2.Template
    assert chat_template_utils._compile_jinja_template(TEMPLATE).environment.undefined is jinja2.Undefined


def test_a_models_own_method_runs_and_reaches_compiled_code():
    class Own(TokenizersBackend):
        def apply_chat_template(self, conversation):
            return super().apply_chat_template(conversation[:1], chat_template=TEMPLATE, tokenize=False) + "!"

    fast, expected = accelerate_in_place(new_tokenizer(Own)), new_tokenizer(Own).apply_chat_template(CHAT)
    assert why_not_compiled(TEMPLATE) is None
    with time_limit(3600):  # which refuses to run Jinja
        assert fast.apply_chat_template(CHAT) == expected


@pytest.mark.parametrize(
    ("owner", "name", "value"), [(jinja2, "__version__", "3.2.0"), (versions, "_KNOWN_DIGESTS", {})]
)
def test_unknown_versions_stay_on_stock(owner, name, value, monkeypatch, caplog):
    monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr(chatting, "unknown_library", versions.unknown_library.__wrapped__)
    chatting._compiled_method.cache_clear()
    try:
        before = sum(fallbacks().values())
        assert all(compare(TEMPLATE, conversation=CHAT).used_jinja for _ in range(2))
        assert sum(fallbacks().values()) == before + 2
        assert caplog.text.count("leaves chat templates on Jinja") == 1
    finally:
        chatting._compiled_method.cache_clear()


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (tokenization_utils_base.PreTrainedTokenizerBase, "apply_chat_template", lambda *_, **__: "patched"),
        (tokenization_utils_base, "render_jinja_template", lambda *_, **__: (["patched"], [])),
        (chat_template_utils, "_compile_jinja_template", lambda _: jinja2.Template("patched")),
    ],
)
def test_patches_of_transformers_take_effect(owner, name, patch, monkeypatch):
    render()
    monkeypatch.setattr(owner, name, patch)
    assert render() == "patched"


def test_the_cache_is_bounded_and_holds_no_chat():
    for number in range(12):
        assert render(f"{number}{{# {'x' * 900_000} #}}") == str(number)
    assert sum(map(len, templates._templates)) <= templates.MOST_CHARACTERS
    content = "".join(["only", "here"])
    references = sys.getrefcount(content)
    render(chat=[{"content": content}])
    gc.collect()
    assert sys.getrefcount(content) == references


@pytest.mark.parametrize("kind", [KeyboardInterrupt, TimeoutError])
def test_a_signal_ends_a_render(kind):
    def interrupt(*_):
        raise kind

    assert why_not_compiled(ENDLESS) is None
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
    try:
        with pytest.raises(kind):
            render(ENDLESS)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def test_threads_share_a_template():
    texts = {}

    def work(number):
        texts[number] = {render(chat=[{"content": f"<{number}>"}] * 300) for _ in range(20)}

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert texts == {
        n: {compare(TEMPLATE, conversation=[{"content": f"<{n}>"}] * 300).outcome} for n in range(4)
    }


@pytest.mark.parametrize(
    "template",
    [
        ENDLESS,
        "{% for a in range(10**5) if range(10**5)|list|length < 0 %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
    ],
)
def test_a_time_limit_ends_long_work(template):
    assert why_not_compiled(template) is None
    with time_limit(0.001), pytest.raises(OverBudget):
        render(template)


@pytest.mark.parametrize(
    "expression",
    [
        "'a' * n",
        "n ** 2",
        "'a'|center(n)",
        "'a'.zfill(n)",
        "'%*s' % (n, 1)",
        "'a'|indent(n)",
        "raise_exception(n)",
    ],
)
def test_a_time_limit_refuses_unbounded_steps_and_errors(expression):
    template = f"{{{{ {expression} }}}}"
    assert why_not_compiled(template) is None
    with time_limit(3600), pytest.raises(OverBudget):
        render(template, n=10**5)
    compare_compiled(template, conversation=CHAT, n=10**5)


def test_a_time_limit_refuses_to_compile():
    template = TEMPLATE + "new"
    with time_limit(3600), pytest.raises(OverBudget):
        render(template)
    expected = render(template)
    with time_limit(3600):
        assert render(template) == expected
