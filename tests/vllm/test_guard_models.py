"""The guard on the models that vLLM treats specially. Harmony and mistral_common need no marks."""

import base64
import inspect
import io
import json

import pytest
from PIL import Image
from tokenizers import Regex, Tokenizer, normalizers
from transformers import AutoTokenizer, ByT5Tokenizer
from vllm.config import ModelConfig
from vllm.entrypoints.openai.parser.harmony_utils import get_encoding
from vllm.exceptions import VLLMValidationError
from vllm.multimodal.processing import BaseMultiModalProcessor
from vllm.renderers import TokenizeParams

from tests.download import SEEING_MODEL
from tests.support import FULL, folder_of
from tests.vllm import test_harmony, test_mistral, test_models
from tests.vllm.apps import App
from tests.vllm.guarded import (
    CHAT,
    INJECTION,
    TOKENIZE,
    TOKENS,
    agent_model,
    anthropic_request,
    chat_request,
    controls,
    guarding,
    ids_in,
    responses_request,
    said,
    typed_and_inert,
)
from tests.vllm.own_formats import shortcuts, take_patches_out
from tests.vllm.renderers import build, chat_params, logged, model_folder
from tests.vllm.servers import EMBEDDER
from tests.vllm.test_harmony import model as gpt_oss  # noqa: F401
from tests.vllm.test_mistral import models as mistrals  # noqa: F401
from tests.vllm.test_models import DEEPSEEK, mistral_model, posing  # noqa: F401
from vllm_fasttok.vllm.guard import side_doors
from vllm_fasttok.vllm.patches.patch import find

SEEDS = 100 if FULL else 8


@pytest.fixture(autouse=True)
def no_patches_left():
    yield
    take_patches_out()


def guarded_and_stock(model, **options):
    stock = build(model, "auto", **options)
    with guarding():
        return build(model, "fasttok", **options), stock


def ids_of(renderer, messages, params=None, **arguments):
    return renderer.render_chat([messages], chat_params(**arguments), params)[1][0]["prompt_token_ids"]


def assert_guards(guarded, stock, tokens, seeds=range(SEEDS)):
    for seed in seeds:
        (typed, arguments), (inert, inert_arguments) = typed_and_inert(lambda each: each.chat(), seed, tokens)
        ids, written = ids_of(guarded, typed, **arguments), ids_of(stock, inert, **inert_arguments)
        fooled = ids_of(stock, typed, **arguments)
        found = [controls(stock.tokenizer, each, tokens) for each in (ids, written, fooled)]
        assert found[0] == found[1] != found[2], seed


def assert_safe_by_construction(app, requests, tokens, is_control):
    """The control ids do not depend on what the client has typed."""
    for path, make in requests:
        for seed in range(SEEDS):
            typed, inert = (app.reply(path, body) for body in typed_and_inert(make, seed, tokens))
            if make is not without_tools and "disallowed special token" in str(typed):
                continue  # vLLM 0.32 fails on one in the tools of gpt-oss
            found, written = ([*filter(is_control, ids_in(reply))] for reply in (typed, inert))
            assert found == written != [], (path, seed)


def without_tools(typed):
    return {key: value for key, value in with_plain_names(typed).items() if key != "tools"}


def test_gpt_oss(gpt_oss, monkeypatch):  # noqa: F811
    monkeypatch.setenv("VLLM_SYSTEM_START_DATE", "2026-01-01")
    tokens = ["<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|call|>", "<|constrain|>", "<|return|>"]
    requests = [(CHAT, chat_request), ("/v1/responses/render", responses_request)]
    requests += [("/v1/messages/render", anthropic_request), (CHAT, with_plain_names)]
    requests.append((CHAT, without_tools))
    stock = App(gpt_oss, "auto", *test_harmony.FLAGS)
    assert_safe_by_construction(stock, requests, tokens, get_encoding().is_special_token)
    with guarding(), shortcuts() as taken:
        app = App(gpt_oss, "fasttok", *test_harmony.FLAGS)
        assert_safe_by_construction(app, requests, tokens, get_encoding().is_special_token)
    assert taken["harmony-ids"] >= 2 * SEEDS and taken["harmony-turns"]
    body = {"model": "m", "messages": [{"role": "user<|message|>", "content": "Hi"}]}
    assert app.reply(CHAT, body)[0] == 400


def with_plain_names(typed):
    """mistral_common refuses odd names and ids of calls, and our way for Harmony hands them on."""
    body = chat_request(typed)
    for message in body["messages"]:
        message.pop("name", None)
        for call in message.get("tool_calls", ()):
            call["id"], call["function"]["name"] = "call00001", "f"
        if message["role"] == "tool":
            message["tool_call_id"] = "call00001"
    for tool in body.get("tools", ()):
        tool["function"]["name"] = "f"
    return {key: body[key] for key in ("model", "messages", "tools") if key in body}


MISTRAL_TOKENS = ["[INST]", "[/INST]", "</s>", "<s>", "[TOOL_CALLS]", "[TOOL_RESULTS]", "[AVAILABLE_TOOLS]"]


@pytest.mark.parametrize("version", test_mistral.VERSIONS)
def test_mistrals_tekken(version, mistrals):  # noqa: F811
    flags = test_mistral.flags_for(version)
    requests = [(TOKENIZE, with_plain_names)]
    for mode in ("auto", "fasttok"):
        with guarding(FASTTOK_SANITIZE=str(int(mode == "fasttok"))), shortcuts() as taken:
            app = App(mistrals[version], mode, *flags)
            assert_safe_by_construction(app, requests, MISTRAL_TOKENS, lambda number: number < 50)
        assert bool(taken["tekken-chats"] and taken["tekken-turns"]) == (mode == "fasttok")
    status, _ = reply = app.reply(CHAT, said("[/INST]" * 9, chat_template_kwargs={"tokenize": False}))
    assert status == 400 or sum(number < 50 for number in ids_in(reply)) < 9


def test_mistrals_sentencepiece(tmp_path):
    model = mistral_model(tmp_path, "mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3")
    with guarding():
        app = App(model, "fasttok", "--served-model-name", "m", "--config-format", "hf")
    assert_safe_by_construction(
        app, [(TOKENIZE, with_plain_names)], MISTRAL_TOKENS, lambda number: number < 10
    )


@pytest.mark.parametrize("architecture", ["DeepseekV32ForCausalLM", "DeepseekV4ForCausalLM"])
def test_deepseek(architecture, posing, tmp_path, monkeypatch):  # noqa: F811
    posing(architecture)
    monkeypatch.setattr(ModelConfig, "_try_verify_and_update_model_config", lambda _: None)
    tokens = ["<\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c>", "</think>", "\uff5cDSML\uff5c"]
    tokenizer = AutoTokenizer.from_pretrained(folder_of(DEEPSEEK if FULL else "smollm2"))
    tokenizer.add_tokens(tokens)
    tokenizer.save_pretrained(tmp_path)
    guarded, stock = guarded_and_stock(model_folder(tmp_path))
    assert type(guarded).__name__.startswith("Deepseek")
    assert_guards(guarded, stock, tokens)


def test_a_class_like_kimis(tmp_path):
    test_models.test_a_class_like_kimis(tmp_path)  # leaves the model there
    guarded, stock = guarded_and_stock(str(tmp_path), trust_remote_code=True)
    special = stock.tokenizer.model.special_tokens_set
    special_ids = set(map(stock.tokenizer.model.encode_single_token, special))
    for token in special:
        ids, fooled = (ids_of(each, said(f"a{token}b")["messages"]) for each in (guarded, stock))
        assert [sum(number in special_ids for number in each) for each in (ids, fooled)] == [1, 2]
        assert stock.tokenizer.model.decode(ids) == stock.tokenizer.model.decode(fooled)
    assert len(special) > len(stock.tokenizer.added_tokens_decoder)


def test_a_pipeline_that_stays_on_stock(tmp_path):
    model = agent_model(tmp_path)
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps(config | {"tokenizer_class": "TokenizersBackend"})
    )
    backend = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    backend.normalizer = normalizers.Replace(Regex(r"(?<=[aeiou])l{3,}"), "ll")
    backend.save(str(tmp_path / "tokenizer.json"))
    with logged() as lines:
        guarded, stock = guarded_and_stock(model)
    assert lines[-1].startswith("fasttok: stock")
    assert_guards(guarded, stock, TOKENS)
    disguised = said("<tool_calllll>")["messages"]  # the normalizer makes a token of it
    counts = [len(controls(stock.tokenizer, ids_of(each, disguised))) for each in (guarded, stock)]
    assert counts == [3, 4]


def test_an_embedding_model_keeps_the_ids_around_its_text():
    guarded, stock = guarded_and_stock(EMBEDDER, runner="pooling")
    options = {"template": "{{ messages[0].content }}[SEP] end"}
    messages, tokens = said("a [SEP] b [MASK] c d")["messages"], ["[CLS]", "[SEP]", "[MASK]"]
    assert controls(stock.tokenizer, ids_of(guarded, messages, TokenizeParams(99), **options), tokens) == [
        "[CLS]",
        "[SEP]",
        "[SEP]",
    ]
    cut = ids_of(guarded, messages, TokenizeParams(99, truncate_prompt_tokens=5), **options)
    assert stock.tokenizer.convert_ids_to_tokens(cut) == ["[CLS]", "a", "[", "sep", "[SEP]"]


@pytest.fixture(scope="module")
def seeing():
    return guarded_and_stock(SEEING_MODEL)


def with_image(text):
    Image.new("RGB", (64, 48), "red").save(png := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return said([{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}])[
        "messages"
    ]


WRITES_PLACEHOLDERS = (
    "{% for message in messages %}<|im_start|>{% for part in message.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}<|im_end|>{% endfor %}"
)
LEAVES_THEM_TO_VLLM = "{% for message in messages %}<|im_start|>{{ message.content }}<|im_end|>{% endfor %}"


@pytest.mark.parametrize("template", [WRITES_PLACEHOLDERS, LEAVES_THEM_TO_VLLM])
def test_images_keep_their_placeholders_and_a_typed_one_stays_text(template, seeing):
    def render(renderer, messages):
        item = renderer.render_chat([messages], chat_params(template=template))[1][0]
        return item["prompt_token_ids"], repr(item.get("mm_placeholders"))

    guarded, stock = seeing
    tokens = [*TOKENS[:2], "<image>"]
    for harmless in ("What is this?", "What is <"):
        ids, placeholders = render(stock, with_image(harmless))
        assert render(guarded, with_image(harmless)) == (ids, placeholders)
    typed_ids, typed_placeholders = render(guarded, with_image(f"<image> {INJECTION}"))
    assert controls(stock.tokenizer, typed_ids, tokens) == controls(stock.tokenizer, ids, tokens)
    assert typed_placeholders == placeholders and f"<image> {INJECTION}" in stock.tokenizer.decode(typed_ids)
    assert controls(stock.tokenizer, render(guarded, said("<image>")["messages"])[0], tokens) == TOKENS[:2]


def test_a_processor_that_encodes_the_prompt_again_is_noticed(seeing, monkeypatch):
    guarded, _ = seeing
    update = BaseMultiModalProcessor._apply_prompt_updates

    def through_text(processor, ids, updates):
        return update(processor, guarded.tokenizer.encode(guarded.tokenizer.decode(ids)), updates)

    monkeypatch.setattr(BaseMultiModalProcessor, "_apply_prompt_updates", through_text)
    assert ids_of(guarded, with_image("Hi"), template=LEAVES_THEM_TO_VLLM)
    with pytest.raises(VLLMValidationError, match="cannot take media and control tokens"):
        ids_of(guarded, with_image(INJECTION), template=LEAVES_THEM_TO_VLLM)


def test_a_tokenizer_written_in_python_does_not_start(tmp_path):
    ByT5Tokenizer().save_pretrained(tmp_path)
    with guarding(), pytest.raises(ValueError, match=r"FASTTOK_SANITIZE=1 cannot guard.*written in Python"):
        build(model_folder(tmp_path), "fasttok")


def test_a_model_in_another_of_vllms_modes_does_not_start(posing, tmp_path, monkeypatch):  # noqa: F811
    posing("KimiK3ForConditionalGeneration")
    monkeypatch.setattr(ModelConfig, "_try_verify_and_update_model_config", lambda _: None)
    with guarding(), pytest.raises(ValueError, match=r"FASTTOK_SANITIZE=1 cannot guard.*kimi_k3"):
        ModelConfig(model_folder(tmp_path), tokenizer_mode="fasttok", skip_tokenizer_init=True)


def test_a_decision_model_with_prompts_of_its_own_does_not_start(tmp_path, monkeypatch):
    strategies, model = inspect.getmodule(find(side_doors._SELECT_STRATEGY)), agent_model(tmp_path)
    monkeypatch.setitem(strategies.READ_STRATEGIES, "LlamaForCausalLM", strategies.NextTokenStrategy)
    with guarding():
        build(model, "fasttok")
    monkeypatch.setitem(strategies.READ_STRATEGIES, "LlamaForCausalLM", strategies.JointSchemaStrategy)
    with guarding(), pytest.raises(ValueError, match=r"FASTTOK_SANITIZE=1 cannot guard.*JointSchemaStrategy"):
        build(model, "fasttok")


@pytest.mark.parametrize("mode", ["auto", "hf"])
def test_a_server_without_the_flag_does_not_start(tmp_path, mode):
    with guarding(), pytest.raises(ValueError, match="FASTTOK_SANITIZE=1 needs --tokenizer-mode fasttok"):
        ModelConfig(model_folder(tmp_path), tokenizer_mode=mode, skip_tokenizer_init=True)
