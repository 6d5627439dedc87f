"""The guard's logic, around stock transformers and with no vLLM."""

import copy
import inspect
import json
import random
from collections import OrderedDict
from dataclasses import dataclass
from functools import cache, reduce

import pytest
from tokenizers import AddedToken, normalizers
from transformers import AutoTokenizer, PreTrainedTokenizerBase

from tests.chat.support import Raised, new_tokenizer, outcome, real_templates
from tests.chat.typed_tokens import PRINTS_ALL, TypedTokens, tokenizer_for
from tests.support import FAMILIES, FULL, available, folder_of
from vllm_fasttok.chat.guard.chats import mark_arguments, mark_messages
from vllm_fasttok.chat.guard.encoding import Guard
from vllm_fasttok.chat.guard.finder import Finder
from vllm_fasttok.chat.guard.marks import Marks
from vllm_fasttok.chat.guard.template_text import TemplateText
from vllm_fasttok.chat.guard.vocabulary import Vocabulary

CHATS = 60 if FULL else 2
HAS_OPTION = (
    "sanitize_control_tokens" in inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters
)
needs_the_option = pytest.mark.skipif(not HAS_OPTION, reason="this transformers cannot sanitize")
SOME_FAMILIES = ("smollm2", "llama2", "qwen3", "ernie4.5", "minimax-m2", "phi3", "t5", "bert-uncased")


def parsed(messages):
    """With the tool arguments parsed, as in vLLM."""
    messages = copy.deepcopy(messages)
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return messages


class Guarded:
    def __init__(self, tokenizer):
        self.tokenizer, self.source = tokenizer, tokenizer.chat_template
        self.guard = Guard(Vocabulary(tokenizer), TemplateText.of_jinja(tokenizer.chat_template))
        self.tokens = self.guard.finder.tokens
        self.control_ids = set(tokenizer.convert_tokens_to_ids(list(self.tokens)))

    def text(self, messages, arguments):
        return self.tokenizer.apply_chat_template(
            parsed(messages), tokenize=False, add_generation_prompt=True, **arguments
        )

    def stock_ids(self, messages, arguments):
        return self.tokenizer.encode(self.text(messages, arguments), add_special_tokens=False)

    def ids(self, messages, arguments):
        marks = Marks(self.guard.finder)
        text = self.text(mark_messages(messages, marks), mark_arguments(arguments, marks))
        return self.guard.encode(self.guard.cut_at_disguised(marks.pieces(text))).ids

    def controls(self, ids):
        return self.tokenizer.convert_ids_to_tokens([number for number in ids if number in self.control_ids])


def with_template(template, *tokens, family=None):
    tokenizer = AutoTokenizer.from_pretrained(folder_of(family)) if family else new_tokenizer()
    tokenizer.add_tokens(list(tokens), special_tokens=True)
    tokenizer.chat_template = template
    return Guarded(tokenizer)


def user(content):
    return [{"role": "user", "content": content}]


@cache
def real_models():
    return {name: Guarded(tokenizer_for(template)) for name, template in real_templates().items()}


def some_models():
    """Of those whose prompts do not depend on the time."""
    models = [(name, model) for name, model in real_models().items() if "strftime_now" not in model.source]
    return dict(models if FULL else models[::5])


def is_subsequence(items, whole):
    rest = iter(whole)
    return all(item in rest for item in items)


def test_a_prompts_control_ids_are_only_those_that_the_template_wrote():
    rendered, fooled_stock, reacted = set(), set(), set()
    for name, model in real_models().items():
        for seed in range(CHATS):
            typed, inert = (
                TypedTokens(f"{name} {seed}", model.tokens, each).chat() for each in (False, True)
            )
            written, stock = (outcome(model.stock_ids, messages=m, arguments=a) for m, a in (inert, typed))
            if isinstance(written, Raised) or isinstance(stock, Raised):
                continue
            rendered.add(name)
            written, controls = model.controls(written), model.controls(model.ids(*typed))
            assert is_subsequence(controls, written), (name, seed)
            if controls != written:  # such as by not wrapping a tool's result that seems to be wrapped
                reacted.add(name)
            if model.controls(stock) != written:
                fooled_stock.add(name)
    assert len(fooled_stock) > (0.95 if FULL else 0.7) * len(real_models())
    assert len(reacted) < 0.03 * len(rendered)


def chat_with_typed_contents(seed, tokens):
    typed = TypedTokens(seed, tokens)
    call = {"id": "call00001", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = user(typed.text())
    if typed.rng.random() < 0.5:
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "name": "f", "content": typed.text()})
    return messages


def compare_with_transformers(model, seed):
    """Whether transformers gave ids."""
    messages = chat_with_typed_contents(seed, model.tokens)
    options = {"sanitize_control_tokens": True, "return_dict": False, "add_generation_prompt": True}
    expected = outcome(model.tokenizer.apply_chat_template, conversation=parsed(messages), **options)
    assert isinstance(expected, Raised) or model.ids(messages, {}) == expected, seed
    return not isinstance(expected, Raised)


@needs_the_option
def test_ids_equal_transformers_on_every_template():
    models = some_models()
    same = [
        compare_with_transformers(model, f"{name} {n}")
        for name, model in models.items()
        for n in range(CHATS)
    ]
    assert sum(same) > 0.7 * len(same)


@pytest.mark.parametrize("family", FAMILIES if FULL else available(*SOME_FAMILIES))
def test_real_tokenizers(family):
    model = with_template(PRINTS_ALL, "<|im_start|>", "<|im_end|>", family=family)
    if HAS_OPTION:
        assert model.tokens == {*model.tokenizer._get_control_tokens(model.source)} - set("0123456789")
    model.control_ids.discard(model.guard.vocabulary.unknown_id)
    compared = 0
    for seed in range(10):
        compared += HAS_OPTION and compare_with_transformers(model, seed)
        typed, inert = (TypedTokens(seed, model.tokens, each).chat() for each in (False, True))
        assert model.controls(model.ids(*typed)) == model.controls(model.stock_ids(*inert))
        assert model.ids(*inert) == model.stock_ids(*inert)
    assert compared or not HAS_OPTION or model.guard.has_disguises


HARMLESS = [
    "a <",
    "[1]",
    "x[",
    "<|",
    "<|im_ ",
    "> quote",
    "|>",
    "<THINK>",
    "t",
    "\U000f0000\U000f0001",
    "1" * 30,
]


def test_a_chat_without_typed_tokens_has_stocks_ids():
    marked = 0
    for name, model in some_models().items():
        rng = random.Random(name)
        for _ in range(CHATS):
            texts = [text for text in HARMLESS if not any(token in text for token in model.tokens)]
            own = f"<think>{rng.choice(sorted(model.tokens))}</think>Yes"
            answer = {"role": "assistant", "content": own, "reasoning_content": own}
            messages = [*user(rng.choice(texts)), answer, *user(rng.choice(texts))]
            expected = outcome(model.stock_ids, messages=messages, arguments={})
            assert outcome(model.ids, messages=messages, arguments={}) == expected, (name, messages)
            marked += mark_messages(messages, Marks(model.guard.finder)) != messages
    assert marked > len(some_models()) / 2


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("text | lower", "a <|STOP|> b"),
        ("text | upper", "a [inst] b"),
        ("text | upper", "a [in\ufb06] b"),
        ("text | replace('/think', '')", "<|st/thinkop|>"),
        ("text.replace('/no', '').replace('/think', '')", "</th/noink|stop|>"),
        ("text | replace('-', 't')", "<|s-op|>"),
        ("text.split() | join", "<\n|s\u00a0top|>"),
        ("text.split('##') | join", "<|##stop|>"),
        ("text | trim ~ 'op|>'", "<|st \n"),
        ("text.strip('.') ~ 'op|>'", "<|st..."),
        ("'<' ~ text ~ '>'", "|stop|"),
        ("'<|' ~ text | trim", " stop|> and more"),
        ("'<' ~ text | replace('$', '') ~ '>'", "$$|st$op|"),
        ("[text] | string", "<|stop|>"),
        ("{text: 1} | tojson(ensure_ascii=True)", "<|stop|>"),
        ("text[:40]", "<|stop|>"),
        ("text[-40:]", "<|stop|>"),
        ("text ~ text", "op|>\U0001f642<|st"),
    ],
)
def test_a_token_that_the_template_would_make_of_a_text(expression, text):
    template = "{% set text = messages[0].content %}</s>{{ " + expression + " }}</s>"
    model = with_template(template, "<|stop|>", "[INST]")
    ids, stock = model.ids(user(text), {}), model.stock_ids(user(text), {})
    assert model.controls(ids) == ["</s>", "</s>"] != model.controls(stock)
    assert "40" in expression or model.tokenizer.decode(ids) == model.tokenizer.decode(stock)


def test_a_client_that_knows_another_chats_marks_gains_nothing():
    model = with_template("{{ messages[0].content }}</s>")
    text = Marks(model.guard.finder).add_to("</s> <", hides_tokens=True)
    ids = model.ids(user(text), {})
    assert model.tokenizer.decode(ids) == f"{text}</s>" and model.controls(ids) == ["</s>"]


def test_a_token_that_appears_once_the_text_is_normalized():
    tokenizer = new_tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Lowercase()]
    )
    tokenizer.add_tokens(AddedToken("<stop>", normalized=True))
    tokenizer.chat_template = "{{ messages[0].content }}<stop>"
    model = Guarded(tokenizer)
    for text in ("a\uff1cstop\uff1eb", "<STOP>", "<\ufb06op>"):
        assert model.controls(model.stock_ids(user(text), {})) == ["<stop>"] * 2
        assert model.controls(model.ids(user(text), {})) == ["<stop>"]


def test_a_token_that_the_model_forms_from_plain_text():
    model = with_template("{{ messages[0].content }}</s>", family="xlm-roberta")
    for text in ("a </s> b", "a \uff1c/s\uff1e b"):
        assert model.controls(model.stock_ids(user(text), {})) == ["</s>"] * 2
        assert model.controls(model.ids(user(text), {})) == ["</s>"]


def test_which_added_tokens_are_control_tokens():
    tokenizer = new_tokenizer()
    tokenizer.add_tokens(["<think>", "<b>", "<|user|>", "\n\n", "7", "<img>"])
    template = TemplateText.of_jinja("<think>\n\n7{{ '<|' + role + '|>' }}")
    special = set(tokenizer.all_special_tokens)
    assert Vocabulary(tokenizer).control_tokens(template, "<img>").keys() - special == {
        "<think>",
        "<|user|>",
        "<img>",
    }
    tokenizer.init_kwargs["chat_control_tokens"] = ["<b>"]
    assert Vocabulary(tokenizer).control_tokens(template, "").keys() - special == {"<b>"}


def test_the_quick_pass_reports_just_the_strings_that_need_marks():
    template = TemplateText.of_jinja("<{{ a | replace('$', '') | replace('/no', '') }}>")
    finder = Finder(["<|a|>", "[AB]", "\uff5cD\uff5c", "]~b]", "<\U0001f642>"], template)
    alphabet = [*"<|a>[AbB]~$/no \n\0\u3000\u3c3c\u013c\uff5cD\U0001f642", *finder.tokens]
    rng = random.Random(0)
    texts = ["".join(rng.choices(alphabet, k=rng.randrange(7))) for _ in range(30_000)]
    expected = [number for number, text in enumerate(texts) if any(finder.find(text))]
    assert finder.suspects(texts) == expected and 0.2 < len(expected) / len(texts) < 0.8
    assert finder.suspects([{"x": [1, None, ({text: 2.5},)]} for text in texts]) == expected


def test_objects_are_marked_too_and_nothing_is_changed_in_place():
    @dataclass
    class Document:
        text: str

    marks = Marks(with_template("").guard.finder)
    deep = reduce(lambda inner, _: [inner], range(100), "</s>")
    arguments = {"a": Document("</s>"), "b": OrderedDict(text="</s>"), "c": ("</s>",), "d": deep}
    before = copy.deepcopy(arguments)
    marked = repr(mark_arguments(arguments | {"e": iter(["</s>"])}, marks))
    assert marked.count(marks.add_to("</s>", hides_tokens=False)) == 5 and arguments == before
