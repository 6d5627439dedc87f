"""A model that `auto` treats specially is served as `auto` serves it, or refused by name."""

import base64
import inspect
import json
import re
import shutil
from importlib.resources import files

import pytest
from tokenizers import Regex, Tokenizer, normalizers
from vllm.config import ModelConfig, VllmConfig
from vllm.model_executor.models import ModelRegistry
from vllm.renderers.registry import renderer_from_config
from vllm.tokenizers import cached_tokenizer_from_config

from tests.hf import kimi_like
from tests.support import CASES, available, folder_of
from tests.vllm import own_formats
from tests.vllm.apps import App
from tests.vllm.live_checks import WORD, assert_all_verified, assert_caught, saying
from tests.vllm.renderers import both, build, chat_params, core_work, logged, model_folder, new_words, outcome
from tests.vllm.workloads import chat, prose
from vllm_fasttok.hf import engine_of
from vllm_fasttok.hf.tiktoken import FastEncoding
from vllm_fasttok.vllm.modes import STOCK_MODES
from vllm_fasttok.vllm.request import Request

SPECIAL = re.search(
    r'if self.tokenizer_mode == "auto":(.*?)"Defaulting', inspect.getsource(ModelConfig), re.S
)
ARCHITECTURES = re.findall(r'"([A-Z]\w+)"', SPECIAL[1])
DEEPSEEK = [*available("deepseek-v4"), "smollm2"][0]


@pytest.fixture
def posing(monkeypatch):
    """Has SmolLM2 resolve to another architecture, whose model code needs a GPU to import."""

    def pose_as(architecture):
        inspect_model = type(ModelRegistry).inspect_model_cls
        monkeypatch.setattr(
            type(ModelRegistry), "inspect_model_cls", lambda *args: (inspect_model(*args)[0], architecture)
        )
        monkeypatch.setattr(VllmConfig, "try_verify_and_update_config", lambda _: None)

    return pose_as


def assert_same_and_native(stock, fast, tokenize=False):
    assert [kind.__name__ for kind in type(fast).__mro__[2:]] == [
        kind.__name__ for kind in type(stock).__mro__
    ]
    texts = [text for text in CASES if 0 < len(text) < 2000] + [prose(20_000, 0, "multilingual")]
    messages = chat(9000, 1)["messages"]

    def render(renderer):
        completions = outcome(renderer.render_cmpl, [{"prompt": text} for text in texts])
        return completions + outcome(renderer.render_chat, [messages], chat_params(tokenize))

    with core_work() as work:
        inputs = render(fast)
    assert inputs == render(stock) and len(inputs) == len(texts) + 1
    assert work["tokens"] >= sum(len(item["prompt_token_ids"]) for item in inputs) - len(texts) - 20


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_keeps_its_mode(architecture, posing, tmp_path):
    posing(architecture)
    model = model_folder(tmp_path)
    options = {"skip_tokenizer_init": True, "dtype": "float32"}
    with pytest.MonkeyPatch.context() as patch, logged() as lines:
        patch.setattr(ModelConfig, "_try_verify_and_update_model_config", lambda _: None)
        stock, fast = (ModelConfig(model, tokenizer_mode=mode, **options) for mode in ("auto", "fasttok"))
    assert stock.tokenizer_mode != "auto"
    assert STOCK_MODES.get(fast.tokenizer_mode, fast.tokenizer_mode) == stock.tokenizer_mode
    if fast.tokenizer_mode not in STOCK_MODES:
        assert lines == [
            f"fasttok: stock (vLLM serves {architecture} in its own mode, {stock.tokenizer_mode})"
        ]


@pytest.mark.parametrize("architecture", ["DeepseekV32ForCausalLM", "DeepseekV4ForCausalLM"])
def test_deepseek(architecture, posing, tmp_path, monkeypatch):
    posing(architecture)
    monkeypatch.setattr(ModelConfig, "_try_verify_and_update_model_config", lambda _: None)
    stock, fast = both(model_folder(tmp_path, folder_of(DEEPSEEK)))
    assert type(stock).__name__.startswith("Deepseek")
    assert_same_and_native(stock, fast)
    assert "DSV" in type(cached_tokenizer_from_config(fast.model_config)).__name__  # as the engine loads it


def mistral_model(folder, source, name):
    shutil.copy(files("mistral_common") / "data" / source, folder / name)
    (folder / "consolidated.safetensors").touch()
    return model_folder(folder, tie_word_embeddings=False)  # or vLLM would read the weights' header


def test_mistral_tekken(tmp_path):
    stock, fast = both(mistral_model(tmp_path, "tekken_240911.json", "tekken.json"), config_format="hf")
    assert type(stock).__name__ == "MistralRenderer"
    assert_same_and_native(stock, fast, tokenize=True)
    for _ in range(2):  # no known request, so nothing is kept
        with core_work() as work:
            fast.tokenizer.encode(new_words("Tekken"))
        assert work["word_misses"] >= 195
    assert fast.tokenizer.encode("a\ud800b") == stock.tokenizer.encode("a\ud800b")


def test_mistral_sentencepiece_stays_on_stock(tmp_path):
    model = mistral_model(tmp_path, "mistral_instruct_tokenizer_240323.model.v3", "tokenizer.model.v3")
    with logged() as lines:
        stock, fast = both(model, config_format="hf")
    assert type(fast) is type(stock) and lines[-1].startswith("fasttok: stock")
    assert fast.tokenizer.encode("Hello, world") == stock.tokenizer.encode("Hello, world")


def kimi_model(tmp_path):
    members = '    vocab_files_names = {"vocab_file": "tiktoken.model"}\n    vocab_size = 277\n'
    (tmp_path / "tokenization_kimi.py").write_text(inspect.getsource(kimi_like) + members)
    tokens = [bytes([byte]) for byte in range(256)] + [b"th", b"the", b" the", b"in", b"ing"]
    lines = (f"{base64.b64encode(token).decode()} {rank}" for rank, token in enumerate(tokens))
    (tmp_path / "tiktoken.model").write_text("\n".join(lines))
    config = {
        "tokenizer_class": "TikTokenTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
        "added_tokens_decoder": {len(tokens): {"content": "<|im_end|>", "special": True}},
        "eos_token": "<|im_end|>",
        "chat_template": "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}",
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    return model_folder(tmp_path, max_position_embeddings=99_999)


def test_a_class_like_kimis(tmp_path):
    stock, fast = both(kimi_model(tmp_path), trust_remote_code=True)
    assert type(fast.tokenizer).__name__ == type(stock.tokenizer).__name__ == "CachedTikTokenTokenizer"
    assert_same_and_native(stock, fast)


@pytest.mark.parametrize("kind", ["Kimi", "DeepseekV32ForCausalLM", "DeepseekV4ForCausalLM"])
def test_live_checks_pass_until_a_planted_fault_shows(kind, posing, tmp_path, checking_all, monkeypatch):
    if kind == "Kimi":
        model, encode = kimi_model(tmp_path), FastEncoding.encode
        fault = FastEncoding, "encode", lambda self, text, **k: encode(self, text.replace(WORD, "x"), **k)
    else:
        posing(kind)
        monkeypatch.setattr(ModelConfig, "_try_verify_and_update_model_config", lambda _: None)
        model, encode = model_folder(tmp_path, folder_of("smollm2")), Request.encode
        fault = Request, "encode", lambda *a: encode(*a[:2], [text.replace(WORD, "x") for text in a[2]])
    flags = ("--served-model-name", "m", "--trust-remote-code")
    request = own_formats.CHAT, saying(f"Two {WORD}, please")
    expected = App(model, "auto", *flags).reply(*request)
    monkeypatch.setattr(*fault)
    app = App(model, "fasttok", *flags)
    assert_all_verified(app, own_formats.random_requests(40))
    assert assert_caught(app, *request, "from text to ids") == expected


def test_a_model_type_whose_tokenizer_class_vllm_overrides(tmp_path, monkeypatch):
    monkeypatch.setattr("vllm.tokenizers.registry._MODEL_TYPES_WITH_INCORRECT_TOKENIZER_CLASS", {"llama"})
    stock, fast = both(model_folder(tmp_path, folder_of("smollm2")))
    assert type(fast.tokenizer).__name__ == "TokenizerPoolCachedTokenizersBackend"
    assert_same_and_native(stock, fast)
    assert engine_of(cached_tokenizer_from_config(stock.model_config)) is None


def test_unigram_ties_fall_as_in_vllms_copies(tmp_path):
    stock, fast = both(model_folder(tmp_path), tokenizer=str(folder_of("t5")))
    prompts = ["a " + mark * count for mark in "-.=*" for count in range(1, 40)]
    expected = outcome(stock.render_cmpl, [{"prompt": text} for text in prompts])
    with core_work() as work:
        assert outcome(fast.render_cmpl, [{"prompt": text} for text in prompts]) == expected
    assert work["calls"] == len(prompts)
    uncopied = cached_tokenizer_from_config(stock.model_config)
    assert uncopied(prompts)["input_ids"] != [item["prompt_token_ids"] for item in expected]


def test_a_token_that_vllm_adds_takes_effect(tmp_path):
    from vllm.renderers.chat_utils import PROMPT_EMBEDS_PLACEHOLDER_TOKEN as placeholder

    stock, fast = both(model_folder(tmp_path, folder_of("smollm2")), enable_prompt_embeds=True)
    assert_same_and_native(stock, fast, tokenize=True)
    assert fast.tokenizer.encode(placeholder) == stock.tokenizer.encode(placeholder) == [49152]


def test_an_unsupported_pipeline_is_served_by_stock_and_counted(tmp_path):
    model = model_folder(tmp_path, folder_of("smollm2"))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    backend = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    backend.normalizer = normalizers.Replace(Regex(r"(?<=[aeiou])l{2,}"), "L")
    backend.save(str(tmp_path / "tokenizer.json"))
    with logged() as lines:
        stock, fast = both(model)
    with core_work() as work:
        inputs = outcome(fast.render_cmpl, [{"prompt": "Hello"}])
    assert inputs == outcome(stock.render_cmpl, [{"prompt": "Hello"}])
    assert lines[-1].startswith("fasttok: stock") and (work["calls"], work["stock"]) == (0, 1)


def test_no_tokenizer(tmp_path):
    assert build(model_folder(tmp_path), "fasttok", skip_tokenizer_init=True).tokenizer is None


@pytest.mark.parametrize("rival", ["VLLM_USE_FASTOKENS", "VLLM_USE_RUST_FRONTEND"])
def test_rival_settings_are_refused(rival, tmp_path, monkeypatch):
    monkeypatch.setenv(rival, "1")
    with pytest.raises(ValueError, match=rival):
        ModelConfig(model_folder(tmp_path), tokenizer_mode="fasttok")


def test_a_config_that_the_plugin_never_saw_is_refused(tmp_path):
    config = ModelConfig(model_folder(tmp_path, folder_of("smollm2")), dtype="float32")
    config.tokenizer_mode = "fasttok"
    with pytest.raises(ValueError, match=f"{tmp_path}.*load_general_plugins"):
        renderer_from_config(VllmConfig(model_config=config))
