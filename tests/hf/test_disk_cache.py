"""What transformers has configured once is cached, by all that could change it."""

import json
import os
import pickle
import shutil
import sys
from importlib.resources import files
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import transformers

from tests.core.caching import result_of, small_file, start_process
from tests.hf.support import TEXT, load_stock, natively
from tests.support import CASES, available, folder_of
from vllm_fasttok import AutoTokenizer, Tokenizer
from vllm_fasttok.core import pretrained
from vllm_fasttok.core.cache import model_files
from vllm_fasttok.core.cache.model_files import ModelFiles

OLD, NEW = "1" * 40, "2" * 40
HEAVY = (
    "sorted({'transformers', 'torch', 'pandas', 'tqdm', 'vllm_fasttok.core.compile'} & sys.modules.keys())"
)
HAS_REGISTERED_CLASSES = model_files._has_registered_classes


@pytest.fixture(autouse=True)
def loads(disk_cache, monkeypatch):
    """Grows by one for each load by transformers."""
    seen, load = [], pretrained.load_configured
    monkeypatch.setattr(pretrained, "load_configured", lambda *a, **k: seen.append(None) or load(*a, **k))
    monkeypatch.setattr(model_files, "_has_registered_classes", lambda: False)  # as other tests have
    return seen


def small_model(folder, a_id=0, **config):
    folder.mkdir(parents=True, exist_ok=True)
    small_file(folder / "tokenizer.json", a_id)
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "TokenizersBackend", **config})
    )
    return folder


@pytest.fixture
def model(tmp_path):
    return small_model(tmp_path / "model")


@pytest.fixture
def repository(tmp_path):
    """A model in the hub's disk_cache, with two commits."""
    folder = tmp_path / "hub/models--org--name"
    for a_id, commit in enumerate((OLD, NEW)):
        (small_model(folder / "snapshots" / commit, a_id) / "config.json").write_text("{}")
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(OLD)
    return folder


def ids_of(name, text="aba<x>", **options):
    """Ours, which must be those of transformers."""
    ids = Tokenizer.from_pretrained(name, **options).encode(text)
    assert ids == transformers.AutoTokenizer.from_pretrained(name, **options).encode(text)
    return ids


@pytest.mark.parametrize("family", available("gpt2", "llama2", "t5"))
def test_stock_comes_from_the_entry_when_the_files_are_gone(family, tmp_path, disk_cache, loads, builds):
    folder, stock = (
        shutil.copytree(folder_of(family), tmp_path / "model"),
        load_stock(family).backend_tokenizer,
    )
    Tokenizer.from_pretrained(folder)
    cached = Tokenizer.from_pretrained(folder)
    twin = pickle.loads(pickle.dumps(cached))
    assert len(loads) == len(builds) == 1 and cached._stock._loaded is twin._stock._loaded is None
    shutil.rmtree(folder)
    shutil.rmtree(disk_cache)
    for tokenizer in (cached, twin):
        assert tokenizer.encode_batch(CASES).tolist() == [row.ids for row in stock.encode_batch(CASES)]
        assert tokenizer.id_to_token(700) == stock.id_to_token(700)
        assert tokenizer._stock.serialize() == stock.to_str()


def test_a_new_process_imports_neither_transformers_nor_torch(model, repository, tmp_path):
    ids_of(model, eos_token="<x>")
    ids_of("org/name", cache_dir=repository.parent, local_files_only=True)
    program = f"""
import json, sys
from vllm_fasttok import Tokenizer
local = Tokenizer.from_pretrained(sys.argv[1], eos_token="<x>")
hub = Tokenizer.from_pretrained("org/name", cache_dir=sys.argv[2], local_files_only=True)
print(json.dumps([local.encode("ab<x>"), hub.encode("a"), {HEAVY}]))
"""
    assert result_of(start_process(program, model, repository.parent)) == [[2, 3], [0], []]


def test_nor_does_the_encode_command(tmp_path):
    model = small_model(tmp_path / "model", eos_token="<x>")
    Tokenizer.from_pretrained(str(model))
    (tmp_path / "in.jsonl").write_text('{"text": "aba"}\n')
    program = f"import json, sys, vllm_fasttok.cli as cli; print(json.dumps([cli.main(), {HEAVY}]))"
    for output in ("out.npy", "shards/"):
        arguments = "encode", model, tmp_path / "in.jsonl", "--eos", "-o", f"{tmp_path}/{output}"
        assert result_of(start_process(program, *arguments)) == [0, []]
    assert np.load(tmp_path / "out.npy").tolist() == [2, 0, 3]


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("added_tokens.json", {"<x>": 3}),
        ("special_tokens_map.json", {"eos_token": "<x>"}),
        ("tokenizer_config.json", {"tokenizer_class": "TokenizersBackend", "eos_token": "<x>"}),
        ("config.json", {"model_type": "bert"}),
    ],
)
def test_a_file_that_appears_or_changes(name, contents, model, loads):
    if name == "config.json":
        (model / "tokenizer_config.json").unlink()
        (model / name).write_text('{"model_type": "gpt2"}')
    before = ids_of(model)
    (model / "model.safetensors").write_text("weights do not matter")
    assert ids_of(model) == before and len(loads) == 1
    (model / name).write_text(json.dumps(contents))
    assert Tokenizer.from_pretrained(model).describe() and len(loads) == 2
    assert name == "config.json" or ids_of(model) != before


def test_a_file_that_keeps_its_size_and_time(model):
    assert ids_of(model, "a") == [0]
    before = (model / "tokenizer.json").stat()
    os.utime(small_file(model / "tokenizer.json", 1), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ids_of(model, "a") == [1]


def test_arguments(model, loads):
    small_model(model / "inner", 1)
    cases = [
        {},
        {"eos_token": "<x>"},
        {"eos_token": "<x>", "split_special_tokens": True},
        {"subfolder": "inner"},
    ]
    for _ in range(2):
        assert [ids_of(model, **options) for options in cases] == [[2, 0], [2, 0, 3], [2, 0], [2, 1]]
    assert len(loads) == len(cases)
    small_model(model / "inner", 0)
    assert ids_of(model, subfolder="inner") == [2, 0]


def test_arguments_that_no_digest_covers(model, tmp_path, loads):
    for a_id in (1, 0):
        assert ids_of(model, "a", tokenizer_file=str(small_file(tmp_path / "elsewhere", a_id))) == [a_id]
        assert ids_of(model, eos_token=transformers.AddedToken("<x>", special=True)) == [2, 0, 3]
    assert len(loads) == 4


def test_a_setting_that_leads_to_another_file(tmp_path):
    vocab = tmp_path / "words"
    (model := tmp_path / "model").mkdir()
    (model / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "BertTokenizer", "vocab": str(vocab)})
    )
    for words, id_ in (("a b", 3), ("b a", 4)):
        vocab.write_text("\n".join(["[UNK]", "[CLS]", "[SEP]", *words.split()]))
        assert ids_of(model, "a") == [1, id_, 2]


def test_files_that_change_during_the_load_are_not_cached(model, monkeypatch):
    load = pretrained.load_configured

    def load_others(name):
        small_model(model, 1)
        tokenizer = load(name)
        small_model(model, 0)
        return tokenizer

    with monkeypatch.context() as patch:
        patch.setattr(pretrained, "load_configured", load_others)
        assert Tokenizer.from_pretrained(model).encode("a") == [1]
    assert ids_of(model, "a") == [0]


def test_remote_code_runs_every_time(tmp_path, loads, builds, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
        monkeypatch.delitem(sys.modules, name)
    model = small_model(
        tmp_path / "model", tokenizer_class="Own", auto_map={"AutoTokenizer": [None, "own.Own"]}
    )
    (model / "own.py").write_text(
        "import os\nfrom transformers import TokenizersBackend\n\n"
        "class Own(TokenizersBackend):\n"
        "    def __init__(self, **options):\n"
        "        super().__init__(**options)\n"
        "        self.add_tokens(os.environ['OWN_TOKEN'])\n"
    )
    try:
        for token, count in (("<x>", 1), ("<x>", 1), ("<y>", 0)):
            monkeypatch.setenv("OWN_TOKEN", token)
            assert len(ids_of(model, "<x>", trust_remote_code=True)) == count
    finally:
        for name in [name for name in sys.modules if name.startswith("transformers_modules")]:
            del sys.modules[name]
    assert len(loads) == 3 and len(builds) == 2  # its pipeline is still cached by its contents


def test_a_registered_class_may_take_over_a_cached_model(tmp_path, monkeypatch):
    class Later(transformers.TokenizersBackend):
        def __init__(self, **options):
            super().__init__(**options, eos_token="<x>")

    model = small_model(tmp_path / "model", tokenizer_class="Later")
    assert not ids_of(model, "<x>")
    monkeypatch.setattr(model_files, "_has_registered_classes", HAS_REGISTERED_CLASSES)
    monkeypatch.setitem(
        transformers.models.auto.tokenization_auto.REGISTERED_TOKENIZER_CLASSES, "Later", Later
    )
    assert ids_of(model, "<x>")


def test_revisions_in_the_cache_of_the_hub(repository, loads):
    options = {"cache_dir": repository.parent, "local_files_only": True}
    for _ in range(2):
        assert ids_of("org/name", "a", **options) == [0]
        assert ids_of("org/name", "a", revision=NEW, **options) == [1]
    assert len(loads) == 2
    (repository / "refs/main").write_text(NEW)
    assert ids_of("org/name", "a", **options) == [1]


def test_online_the_hub_says_what_a_revision_is(repository, monkeypatch):
    def digest_with_main_at(commit):
        monkeypatch.setattr(huggingface_hub.HfApi, "model_info", lambda *_, **__: SimpleNamespace(sha=commit))
        return ModelFiles.of("org/name", {"cache_dir": repository.parent}).digest()

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    online = digest_with_main_at(OLD)
    assert online and digest_with_main_at(NEW) is None
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert digest_with_main_at(NEW) not in (
        None,
        online,
    )  # offline, stock makes do with the files that it has


def test_a_wrapper_around_decode_is_kept(tmp_path, loads):
    vocab = {"<|startoftext|>": 0, "<|endoftext|>": 1, "a": 2, "a</w>": 3}
    stock = transformers.CLIPTokenizer(vocab=vocab, merges=[])
    stock.save_pretrained(tmp_path / "clip")
    for _ in range(2):
        assert (
            Tokenizer.from_pretrained(tmp_path / "clip").decode([3, 2, 3])
            == stock.decode([3, 2, 3])
            == "a aa"
        )
    assert len(loads) == 1


def test_tekken(tmp_path, loads, builds):
    (folder := tmp_path / "tekken").mkdir()
    shutil.copy(files("mistral_common") / "data/tekken_240911.json", folder / "tekken.json")
    (folder / "config.json").write_text('{"model_type": "mistral"}')
    stock = Tokenizer.from_pretrained(folder)._stock._loaded
    cached = Tokenizer.from_pretrained(folder)
    shutil.rmtree(folder)
    ids = stock.encode(TEXT).ids
    assert cached.encode(TEXT) == ids and cached.decode(ids) == stock.decode(ids)
    assert cached.token_to_id("</s>") == 2 and cached.vocab_size == stock.get_vocab_size()
    assert len(loads) == len(builds) == 1 and cached._stock._loaded is None
    broken = [1000 + 0xC3, 1, 1000 + 0xA9]  # a skipped token inside a character, which is left to stock
    assert cached.decode(broken, True) == stock.decode(broken, True) == "\ufffd\ufffd"


@pytest.mark.parametrize("family", available("bert-uncased", "llama2"))
def test_auto_tokenizer_and_its_edits_on_a_cached_engine(family, builds):
    AutoTokenizer.from_pretrained(folder_of(family))(TEXT)
    built, stock, fast = len(builds), load_stock(family), AutoTokenizer.from_pretrained(folder_of(family))
    text = f"{TEXT} <new> word3 " * 3000  # long enough to be cut
    for tokens in ([], ["<new>"], [f"word{number}" for number in range(20)]):
        assert fast.add_tokens(tokens) == stock.add_tokens(tokens)
        expected = stock(text, return_offsets_mapping=True)
        with natively():
            assert fast(text, return_offsets_mapping=True) == expected
            assert fast.decode(expected.input_ids[:200]) == stock.decode(expected.input_ids[:200])
    assert len(builds) == built > 0
