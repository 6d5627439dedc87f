"""Mistral's chats run on the core, with `auto`'s status, body and ids, in each version of their format."""

import base64
import io
import json
import random
from importlib.resources import files

import pytest
import vllm
from jsonschema import Draft7Validator
from mistral_common.tokens.tokenizers.base import SpecialTokens
from PIL import Image
from vllm.parser.engine import streaming_parser_engine
from vllm.parser.mistral import mistral_config

from tests.support import FULL
from tests.vllm import own_formats
from tests.vllm.apps import App
from tests.vllm.live_checks import WORD, assert_all_verified, assert_caught, saying
from tests.vllm.own_formats import new_chat, random_requests, shortcuts, take_patches_out
from tests.vllm.random_requests import WRONG
from tests.vllm.renderers import build, core_work, logged, model_folder
from vllm_fasttok.core.scope import within
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.mistral.tool_schemas import is_plain
from vllm_fasttok.vllm.patches.mistral.turns import VERSIONS, TurnWriter
from vllm_fasttok.vllm.patches.patch import When

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # stock gives thousands

REQUESTS = 5000 if FULL else 200


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A model for each version. Few tokens make them quick to load, and stock's parser quick to build."""
    tekken = json.loads((files("mistral_common") / "data/tekken_240911.json").read_bytes())
    special = [
        {"rank": n, "token_str": each.value, "is_control": True} for n, each in enumerate(SpecialTokens)
    ]
    tekken |= {"vocab": tekken["vocab"][:8000], "special_tokens": special}
    tekken["config"] |= {"default_vocab_size": 8050, "default_num_special_tokens": 50}
    folders = {}
    for version in VERSIONS:
        folder = tmp_path_factory.mktemp(f"mistral-v{version}")
        tekken["config"]["version"] = f"v{version}"
        if version == 15:
            effort = {"type": "enum", "accepts_none": True, "default": "none", "values": ["none", "high"]}
            tekken["model_settings_builder"] = {"reasoning_effort": effort}
        (folder / "tekken.json").write_text(json.dumps(tekken))
        (folder / "consolidated.safetensors").touch()
        folders[version] = model_folder(folder, tie_word_embeddings=False)
    yield folders
    take_patches_out()


def has_parsers(version):
    """With mistral_common 1.13, vLLM 0.32's own parser fails on every chat for which it writes a grammar."""
    return version < 11 or not vllm.__version__.startswith("0.32.")


def flags_for(version):
    flags = ["--served-model-name", "m", "--config-format", "hf"]
    if has_parsers(version):
        flags += ["--enable-auto-tool-choice", "--tool-call-parser", "mistral"]
        flags += ["--reasoning-parser", "mistral"] * (version >= 13)
    return flags


def stock_replies(model, version, requests):
    take_patches_out()
    stock = App(model, "auto", *flags_for(version))
    return [stock.reply(*request) for request in requests]


@pytest.mark.parametrize("version", VERSIONS)
def test_random_requests(version, models):
    requests = random_requests(REQUESTS, first_seed=version * REQUESTS)
    expected = stock_replies(models[version], version, requests)
    with logged() as lines:
        app = App(models[version], "fasttok", *flags_for(version))
    assert len(lines) == 1 and "patches on" in lines[0]
    with shortcuts() as taken:
        for number, request in enumerate(requests):
            assert app.reply(*request) == expected[number], number
    statuses = [status for status, _ in expected]
    assert statuses.count(200) > REQUESTS / 4 and statuses.count(400) > 20
    assert taken["tekken-chats"] > taken["tekken-turns"] > REQUESTS / 6
    assert taken["tool-schemas"] > REQUESTS / 20
    assert taken["parser-lexers"] > REQUESTS / 20 or not has_parsers(version)
    assert (taken["mistral-grammars"] > REQUESTS / 20) == (version >= 11 and has_parsers(version))


@pytest.mark.parametrize("key", [patch.key for patch in table.PATCHES if When.TEKKEN in patch.when])
def test_replies_are_equal_with_any_one_patch_off(key, models, monkeypatch):
    requests = random_requests(40)
    expected = stock_replies(models[13], 13, requests)
    monkeypatch.setenv("FASTTOK_PATCHES_OFF", key)
    app = App(models[13], "fasttok", *flags_for(13))
    with shortcuts() as taken:
        assert [app.reply(*request) for request in requests] == expected
    assert not taken[key]


def test_privacy(models):
    own_formats.assert_chats_are_private(App(models[13], "fasttok", *flags_for(13)))


@pytest.mark.parametrize("version", [3, 13])
def test_a_chat_with_an_image_is_equal_and_not_reused(version, models):
    renderer = build(models[version], "fasttok", config_format="hf")
    Image.new("RGB", (40, 20)).save(picture := io.BytesIO(), "png")
    url = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    text = {"type": "text", "text": "th"}
    question = {"role": "user", "content": [text, {"type": "image_url", "image_url": {"url": url}}, text]}
    for at in range(4):
        messages = [{"role": "system", "content": "Be brief"}, *new_chat("image")["messages"]]
        messages[1 + at : 2 + at] = [question]
        expected = table.TEKKEN_CHATS.stock(renderer.tokenizer, messages)
        with within(renderer.new_request(None)), core_work() as work:
            assert [renderer.tokenizer.apply_chat_template(messages) for _ in range(2)] == [expected] * 2
        assert work["calls"] == 2 and not work["reused_bytes"]


def test_another_format_turns_the_patch_off(models, monkeypatch):
    monkeypatch.setattr(TurnWriter, "_text_of", lambda self, content: str(content))
    with logged() as lines:
        tokenizer = build(models[7], "fasttok", config_format="hf").tokenizer
    assert lines[0].endswith("plain turns is off, because mistral_common has changed")
    assert lines[-1].endswith("and off: tekken-turns")
    with shortcuts() as taken:
        tokenizer.apply_chat_template(new_chat("off")["messages"])
    assert taken == {"tekken-chats": 1}


def test_parsers_share_a_lexer_only_with_the_same_markup(models):
    tokenizer = build(models[13], "fasttok", config_format="hf").tokenizer
    shapes = []
    for encoding in ("special_token", "text", "none") * 2:
        config = mistral_config(reasoning_encoding=encoding)
        ours = streaming_parser_engine._build_drop_info(config, tokenizer)
        stock = table.PARSER_LEXERS.stock(config, tokenizer)
        assert ours.extra_token_ids == stock.extra_token_ids
        assert sorted(ours.lexer_shape.literal_strings) == sorted(stock.lexer_shape.literal_strings)
        shapes.append(ours.lexer_shape)
    assert shapes[:3] == shapes[3:] and len(set(shapes)) == 3


def test_only_valid_schemas_are_plain():
    rng, meta = random.Random(0), Draft7Validator.META_SCHEMA
    values = [*WRONG, -1, "string", ["string", "null"], ["null", "null"], ("a",), meta["$schema"]]

    def value(depth):
        if depth > 2 or rng.random() < 0.7:
            return rng.choice(values)
        return rng.choice((schema(depth + 1), [schema(depth + 1)], {"a": schema(depth + 1)}))

    def schema(depth=0):
        return {rng.choice(list(meta["properties"])): value(depth) for _ in range(rng.choice((1, 1, 2)))}

    plain = [each for each in (schema() for _ in range(30_000)) if is_plain(each)]
    for each in plain:
        Draft7Validator.check_schema(each)
    assert len({keyword for each in plain for keyword in each}) == 24


def test_live_checks_pass_until_a_planted_fault_shows(models, checking_all, monkeypatch):
    request = own_formats.CHAT, saying(f"Two {WORD}, please")
    (expected,) = stock_replies(models[13], 13, [request])
    own_formats.drop_an_id(monkeypatch, WORD)
    app = App(models[13], "fasttok", *flags_for(13))
    assert_all_verified(app, random_requests(REQUESTS // 2))
    assert assert_caught(app, *request, "from messages to ids") == expected
    with core_work() as work:
        assert app.post("/v1/completions/render", {"model": "m", "prompt": "Hello"}).status_code == 200
    assert not work["calls"]
