"""Loading, copying and saving, and model classes with ways of their own."""

import copy
import gc
import inspect
import json
import pickle
import weakref

import pytest
import tokenizers
import transformers

from tests.hf.support import TEXT, alignment, both, load_stock, natively, outcome
from tests.support import available, folder_of
from vllm_fasttok import AutoTokenizer, accelerate
from vllm_fasttok.hf import describe, engine_of, plain_decoder, plain_encoder

CLONES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda tokenizer: pickle.loads(pickle.dumps(tokenizer)),
}


def test_auto_tokenizer_gives_the_models_own_class():
    options = {"padding_side": "left", "add_prefix_space": True}
    stock, fast = load_stock("gpt2", **options), AutoTokenizer.from_pretrained(folder_of("gpt2"), **options)
    assert isinstance(fast, type(stock))
    assert repr(fast) == repr(stock)
    assert vars(fast).keys() == vars(stock).keys()
    assert inspect.signature(fast.__call__) == inspect.signature(stock.__call__)
    assert type(fast._tokenizer) is tokenizers.Tokenizer
    with natively():
        assert fast(TEXT) == stock(TEXT)


def test_accelerated_class_loads_as_the_stock_class_does():
    stock, fast = both("bert-uncased")
    loaded = type(fast).from_pretrained(folder_of("bert-uncased"), do_lower_case=False)
    expected = type(stock).from_pretrained(folder_of("bert-uncased"), do_lower_case=False)
    with natively():
        assert loaded(TEXT) == expected(TEXT) != stock(TEXT)


def test_training_a_new_tokenizer():
    _, fast = both("gpt2")
    trained = fast.train_new_from_iterator([[TEXT]], 300, show_progress=False)
    with natively():
        assert trained.encode(TEXT) == trained.backend_tokenizer.encode(TEXT).ids != fast.encode(TEXT)


def test_the_argument_and_the_libraries_are_left_alone():
    classes = (tokenizers.Tokenizer, transformers.TokenizersBackend, transformers.BertTokenizer)
    stock = load_stock("bert-uncased")

    def state():
        backend = stock.backend_tokenizer
        return (
            type(stock),
            repr(stock),
            backend.to_str(),
            dict(vars(backend)),
            [dict(vars(c)) for c in classes],
        )

    before, fast = state(), accelerate(stock)
    fast.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": ["<extra>"]})
    fast(TEXT, padding=True, truncation=True)
    fast.backend_tokenizer.model.max_input_chars_per_word = 3
    assert state() == before
    assert accelerate(fast) is fast


def test_unigram_scores_survive_the_copy():
    stock = load_stock("t5")
    fast, tie = accelerate(stock), "a -------"
    with natively():
        assert fast(tie) == stock(tie) != copy.deepcopy(stock)(tie) == copy.deepcopy(fast)(tie)
    assert fast.backend_tokenizer.to_str() == stock.backend_tokenizer.to_str()


@pytest.mark.parametrize("clone", CLONES.values(), ids=CLONES)
def test_copies_share_the_tables(clone):
    stock, fast = both("bert-uncased")
    for tokenizer in (stock, fast):
        tokenizer.add_tokens(["wörld"])
        tokenizer.truncation_side = "left"
        tokenizer(TEXT, max_length=7)
    twin = clone(fast)
    assert type(twin) is type(fast)
    assert engine_of(twin) is engine_of(fast) is not None
    assert twin.backend_tokenizer.to_str() == clone(stock).backend_tokenizer.to_str()
    with natively():
        assert twin(TEXT, max_length=30) == stock(TEXT, max_length=30)
    twin.add_tokens(["zebrafish"])
    assert (fast.encode("zebrafish") == twin.encode("zebrafish")) == (clone is copy.copy)


@pytest.mark.vllm
@pytest.mark.parametrize("clone", CLONES.values(), ids=CLONES)
@pytest.mark.parametrize("cached_first", [True, False])
def test_vllms_cached_wrapper(clone, cached_first):
    cached = pytest.importorskip("vllm.tokenizers.hf").get_cached_tokenizer
    stock, fast = both("bert-uncased")
    fast = accelerate(cached(stock)) if cached_first else cached(fast)
    for tokenizer in (stock, fast):
        tokenizer.add_tokens(["wörld"])
    twin = clone(fast)
    assert type(twin).__name__ == "CachedBertTokenizer" and twin.max_token_id == 30522
    with natively():
        assert twin(TEXT) == stock(TEXT)


@pytest.mark.parametrize("family", available("bert-uncased", "gpt2", "t5", "phi3"))
def test_saving_writes_what_stock_writes(family, tmp_path):
    stock, fast = load_stock(family), AutoTokenizer.from_pretrained(folder_of(family))
    for number, options in enumerate([None, {"padding": True, "truncation": True, "max_length": 9}, {}]):
        saved = []
        for name, tokenizer in (("stock", stock), ("fast", fast)):
            if options is not None:
                tokenizer.add_special_tokens({"pad_token": "<new pad>"})
                tokenizer(TEXT, **options)
            tokenizer.save_pretrained(folder := tmp_path / f"{name}{number}")
            saved.append({path.name: path.read_bytes() for path in folder.iterdir()})
        assert saved[0] == saved[1]


def test_a_handle_sees_the_last_calls_settings():
    stock, fast = both("bert-uncased")
    for options in ({"max_length": 5}, {"padding": "max_length", "split_special_tokens": True}, {}):
        handles = [] if "max_length" in options else [fast.backend_tokenizer]
        with natively():
            assert fast(TEXT, **options) == stock(TEXT, **options)
        handle = handles[0] if handles else fast.backend_tokenizer
        assert handle.encode("[SEP]" + TEXT).ids == stock.backend_tokenizer.encode("[SEP]" + TEXT).ids


def test_a_dropped_tokenizer_frees_its_backend_at_once():
    _, fast = both("bert-uncased")
    result, backend = fast(TEXT), weakref.ref(fast.backend_tokenizer)
    gc.disable()
    try:
        del fast
        assert backend() is None
    finally:
        gc.enable()
    assert result.tokens()[1] == "hello"


def test_class_that_declares_its_own_backend_stays_on_stock():
    class Declaring(transformers.TokenizersBackend):
        _tokenizer = None

    stock = Declaring.from_pretrained(folder_of("bert-uncased"))
    assert accelerate(stock) is stock


def test_python_tokenizer_stays_on_stock(caplog):
    stock = transformers.ByT5Tokenizer()
    assert accelerate(stock) is stock
    assert [record.name for record in caplog.records] == ["vllm_fasttok"]
    assert engine_of(stock) is None
    assert describe(stock).startswith("stock: ByT5Tokenizer")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        (
            "tokenizer.json",
            b'{"version": "1.0", "trunc',
            r"tokenizer\.json is malformed: Unterminated string",
        ),
        ("tokenizer.json", b'{"added_tokens": []}', r"tokenizer\.json is malformed: Model missing"),
        ("tokenizer.json", b"\xff\xfe", r"tokenizer\.json is malformed: 'utf-8' codec"),
        ("tokenizer_config.json", b"", r"tokenizer_config\.json is malformed: Expecting value"),
        ("README.md", b"", r"has no tokenizer\.json"),
    ],
)
def test_a_bad_file_is_named(tmp_path, file, content, message):
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    (tmp_path / file).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        AutoTokenizer.from_pretrained(tmp_path)


def test_a_missing_folder_gives_stocks_error(tmp_path):
    expected = outcome(transformers.AutoTokenizer.from_pretrained, tmp_path / "missing")
    assert expected[0] == "raised"
    assert outcome(AutoTokenizer.from_pretrained, tmp_path / "missing") == expected


def built_from(family, kind, **kwargs):
    """A model class over another model's vocabulary, beside its accelerated copy."""
    model = json.loads((folder_of(family) / "tokenizer.json").read_text(encoding="utf-8"))["model"]
    if "merges" in model:
        kwargs["unk_token"] = "<|endoftext|>"
        kwargs["merges"] = [tuple(pair.split(" ") if type(pair) is str else pair) for pair in model["merges"]]
    vocab = model["vocab"]
    stock = kind(vocab=vocab if type(vocab) is dict else list(map(tuple, vocab)), **kwargs)
    return stock, accelerate(stock)


@pytest.mark.parametrize(
    ("family", "kind", "languages"),
    [("gpt2", "NllbTokenizer", ("eng_Latn", "fra_Latn")), ("t5", "MBartTokenizer", ("en_XX", "ro_RO"))],
)
def test_translation_classes_switch_templates(family, kind, languages):
    stock, fast = built_from(
        family, getattr(transformers, kind), src_lang=languages[0], tgt_lang=languages[1]
    )
    engines = set()
    for _ in range(12):
        with natively():
            result = fast("Hello", text_target="Bonjour")
        engines.add(engine_of(fast))
        assert result == stock("Hello", text_target="Bonjour")
    assert len(engines) == 1
    fast.src_lang = languages[1]
    assert alignment(result) == alignment(stock("Hello", text_target="Bonjour"))


@pytest.mark.parametrize(
    ("family", "kind", "method", "args", "kwargs"),
    [
        ("gpt2", "CodeLlamaTokenizer", "__call__", ["def f(<FILL_ME>): pass"], {}),
        ("gpt2", "CodeGenTokenizer", "decode", [[64, 198, 2, 65]], {"truncate_before_pattern": ["^#"]}),
        ("gpt2", "WhisperTokenizer", "decode", [[15496, 50256, 995]], {"skip_special_tokens": True}),
        ("gpt2", "WhisperTokenizer", "batch_decode", [[[15496, 11], [995]]], {"basic_normalize": True}),
        ("gpt2", "LukeTokenizer", "__call__", [TEXT], {"entity_spans": [(0, 5)]}),
        ("bert-uncased", "LayoutLMv2Tokenizer", "__call__", [["a", "word"]], {"boxes": [[1, 2, 3, 4]] * 2}),
    ],
)
def test_overrides_still_run(family, kind, method, args, kwargs):
    stock, fast = built_from(family, getattr(transformers, kind))
    expected = outcome(getattr(stock, method), *args, **kwargs)
    assert expected[0] != "raised"
    assert outcome(getattr(fast, method), *args, **kwargs) == expected
    assert outcome(fast, TEXT) == outcome(stock, TEXT)


def test_remote_code_is_saved_with_its_class(tmp_path):
    load_stock("bert-uncased").save_pretrained(source := tmp_path / "source")
    (source / "shouting.py").write_text(
        "from transformers import TokenizersBackend\n\n\n"
        "class ShoutingTokenizer(TokenizersBackend):\n"
        "    def _decode(self, *args, **kwargs):\n"
        "        return super()._decode(*args, **kwargs).upper()\n"
    )
    config = {
        "tokenizer_class": "ShoutingTokenizer",
        "auto_map": {"AutoTokenizer": [None, "shouting.ShoutingTokenizer"]},
    }
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    AutoTokenizer.from_pretrained(source, trust_remote_code=True).save_pretrained(saved := tmp_path / "saved")
    assert (saved / "shouting.py").read_text() == (source / "shouting.py").read_text()
    fast = AutoTokenizer.from_pretrained(saved, trust_remote_code=True)
    with natively():
        assert fast.batch_decode([fast.encode("hello")], skip_special_tokens=True) == ["HELLO"]


def test_the_engine_is_offered_alone_only_where_it_gives_the_whole_result():
    _, fast = both("bert-uncased")
    fast.clean_up_tokenization_spaces = False
    assert plain_encoder(fast) is plain_decoder(fast) is engine_of(fast) is not None
    fast.clean_up_tokenization_spaces = fast.split_special_tokens = True
    assert plain_encoder(fast) is plain_decoder(fast) is None
