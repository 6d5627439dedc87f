"""The lean API."""

import copy
import doctest
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers

import vllm_fasttok
from tests.core.parity import cache_budget, threads
from tests.support import CASES, ROOT, available, folder_of, sample_texts, stock_backend
from vllm_fasttok import Tokenizer, settings
from vllm_fasttok.core.engine import Options, statistics


@pytest.fixture(scope="module")
def stock():
    return stock_backend("roberta")


@pytest.fixture(scope="module")
def core():
    tokenizer = Tokenizer.from_file(folder_of("roberta") / "tokenizer.json")
    assert tokenizer.is_native
    return tokenizer


def counted(name, call):
    before = statistics()[name]
    call()
    return statistics()[name] - before


@pytest.mark.parametrize("special", [True, False])
def test_encode_and_decode(core, stock, special):
    expected = [stock.encode(text, add_special_tokens=special).ids for text in CASES]
    assert counted("calls", lambda: core.encode("a")) == 1
    assert [core.encode(text, special) for text in CASES] == expected
    batch = core.encode_batch(CASES, special)
    assert (len(batch), batch.ids.dtype, len(batch.offsets)) == (len(CASES), np.uint32, len(CASES) + 1)
    assert [batch[i].tolist() for i in range(len(batch))] == batch.tolist() == expected
    assert batch[-1].tolist() == expected[-1]
    assert core.decode_batch(batch, special) == stock.decode_batch(expected, special)


def test_ids_are_ordinary_ints(core, stock):
    ids = core.encode("Hello there")
    assert {type(id_) for id_ in ids} == {int}
    assert pickle.loads(pickle.dumps(ids)) == stock.encode("Hello there").ids
    ids[1] += 1
    assert core.encode("Hello there") == stock.encode("Hello there").ids


def test_empty_input(core):
    assert core.encode("", add_special_tokens=False) == []
    assert core.encode_batch([]).offsets.tolist() == [0]
    assert core.encode_batch(["", ""], add_special_tokens=False).tolist() == [[], []]
    with pytest.raises(IndexError):
        core.encode_batch([])[0]


def test_from_pretrained_follows_transformers():
    for family in available("llama2", "t5"):
        core = Tokenizer.from_pretrained(folder_of(family))
        assert core.is_native
        stock = transformers.AutoTokenizer.from_pretrained(folder_of(family))
        assert core.encode_batch(CASES).tolist() == stock(CASES).input_ids


@pytest.mark.parametrize("text", [None, 5, b"bytes", ["a"], "lone \ud800", "🙂" * 100 + "\udc00"])
def test_bad_text_raises_what_stock_raises(core, stock, text):
    with pytest.raises(TypeError):
        stock.encode(text)
    with pytest.raises(TypeError):
        core.encode(text)
    with pytest.raises(TypeError):
        core.encode_batch(["fine", text])
    assert core.encode("fine") == stock.encode("fine").ids


@pytest.mark.parametrize("left", [False, True])
def test_a_surrogate_in_the_part_that_is_cut_off_is_refused(core, left):
    text = "some words " * 2000
    with pytest.raises(TypeError):
        core.engine.encode(f"{text}\ud800{text}", Options(max_length=8, truncate_left=left))


@pytest.mark.parametrize("left", [False, True])
def test_truncation_stops_early(core, left):
    options = Options(max_length=512, truncate_left=left)
    assert counted("bytes", lambda: core.engine.encode("some new words " * 700_000, options)) < 512 * 20


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize(
    "bad", [b"\xff", b"\xf4\x90\x80\x80", b"\xed\xa0\x80", b"\xe4\xb8", b"\x80" * 9000], ids=range(5)
)
def test_bad_utf8_is_refused_wherever_it_is(core, bad, left):
    text = b"some words " * 20_000
    for data in bad + text, text + bad + text, text + bad:
        for options in Options(), Options(max_length=8, truncate_left=left):
            with pytest.raises(TypeError, match="bad UTF-8"):
                core.engine.encode_utf8(data, np.array([0, len(data)]), options)


@pytest.fixture(scope="module")
def on_stock():
    backend = stock_backend("roberta")
    backend.model.dropout = 1e-30
    tokenizer = Tokenizer(backend)
    assert not tokenizer.is_native
    return tokenizer


@pytest.mark.parametrize(
    ("data", "offsets"),
    [
        (b"abc", [0, 9]),
        (b"abc", [2, 1]),
        (b"abc", [-1, 2]),
        (b"", [0, 1]),
        ("é".encode(), [0, 1, 2]),
        ("abc", [0, 1]),
    ],
)
def test_bad_buffers_are_refused_alike_on_stock(core, on_stock, data, offsets):
    with pytest.raises((ValueError, TypeError)) as expected:
        core.encode_utf8(data, np.array(offsets))
    with pytest.raises(expected.type) as ours:
        on_stock.encode_utf8(data, np.array(offsets))
    assert (ours.type, str(ours.value)) == (expected.type, str(expected.value))


def test_offsets_count_bytes_in_any_buffer(core, on_stock, stock):
    data, expected = (
        np.frombuffer(b"one two ", np.uint32),
        [stock.encode(text).ids for text in ("ne", " two")],
    )
    for tokenizer in core, on_stock:
        assert tokenizer.encode_utf8(data, np.array([1, 3, 7], np.int32)).tolist() == expected
        assert tokenizer.encode_utf8(b"", np.array([0])).tolist() == []


def test_the_docstrings_examples():
    tokenizer = Tokenizer.from_file(folder_of("gpt2") / "tokenizer.json")
    for name in ("encode", "encode_batch", "encode_utf8", "decode", "decode_batch", "decode_stream"):
        names = {"tokenizer": tokenizer, "np": np}
        test = doctest.DocTestParser().get_doctest(getattr(Tokenizer, name).__doc__, names, name, None, None)
        failed, attempted = doctest.DocTestRunner().run(test)
        assert attempted and not failed


def test_the_version_is_the_projects():
    assert f'\nversion = "{vllm_fasttok.__version__}"\n' in (ROOT / "pyproject.toml").read_text()


def test_a_model_that_splits_special_tokens():
    folder, text = folder_of("roberta"), "a</s>b <mask> and enough text to be kept for reuse later on"
    expected = transformers.AutoTokenizer.from_pretrained(folder, split_special_tokens=True).encode(text)
    assert expected != Tokenizer.from_pretrained(folder).encode(text)
    loaded = Tokenizer.from_pretrained(folder, split_special_tokens=True)
    for core in loaded, pickle.loads(pickle.dumps(loaded)):
        assert core.is_native and core.encode(text) == core.encode(text, reuse=True) == expected
        assert core.encode(text, add_special_tokens=False) == expected[1:-1]
        assert core.encode_batch([text]).tolist() == [expected]
        assert core.encode_utf8(text.encode(), np.array([0, len(text)])).tolist() == [expected]


def test_bad_files_are_named(tmp_path):
    path = tmp_path / "tokenizer.json"
    with pytest.raises(FileNotFoundError, match=r"tokenizer\.json"):
        Tokenizer.from_file(path)
    for content in (b"", b"{", b'{"model": 3}', b"\xff\xfe"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"tokenizer\.json is not a valid tokenizer file: ."):
            Tokenizer.from_file(path)
        with pytest.raises((ValueError, OSError), match=tmp_path.name):
            Tokenizer.from_pretrained(tmp_path)


def test_a_bad_file_in_a_folder_is_named_once(tmp_path):
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match=r"tokenizer\.json is malformed") as caught:
        Tokenizer.from_pretrained(tmp_path)
    assert str(caught.value).count(str(tmp_path)) == 1


def test_a_file_saved_with_a_byte_order_mark(core, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(b"\xef\xbb\xbf" + (folder_of("roberta") / "tokenizer.json").read_bytes())
    assert Tokenizer.from_file(path).engine is core.engine


def test_stored_padding_and_truncation_are_dropped(core, tmp_path):
    backend = stock_backend("roberta")
    backend.enable_truncation(4)
    backend.enable_padding(length=300)
    backend.save(str(tmp_path / "tokenizer.json"))
    assert Tokenizer.from_file(tmp_path / "tokenizer.json").encode(CASES[0]) == core.encode(CASES[0])


def test_copies_share_the_tables_and_keep_unigram_ties():
    core = Tokenizer.from_file(folder_of("t5") / "tokenizer.json")
    for twin in (pickle.loads(pickle.dumps(core)), copy.deepcopy(core)):
        assert twin.engine is core.engine is not None
        assert twin.encode("a -------") == stock_backend("t5").encode("a -------").ids


@pytest.mark.parametrize("count", [1, 2, 5])
def test_batches_on_threads(core, stock, count):
    texts = sample_texts(400_000)
    texts = [*texts, "", " ".join(texts) * 2, *CASES * 10]
    expected = stock.encode_batch(texts)
    with threads(count):
        batch = core.engine.encode_batch(texts, Options(with_layout=True, with_spans=True))
        assert core.encode_batch(texts).tolist() == [encoding.ids for encoding in expected]
    assert batch.special_mask.tolist() == [flag for e in expected for flag in e.special_tokens_mask]
    assert list(map(tuple, batch.spans.tolist())) == [span for e in expected for span in e.offsets]


@pytest.mark.parametrize("budget", [0, 1 << 20, 64 << 20])
def test_many_callers_under_any_cache_budget(core, stock, budget):
    texts = sample_texts(600_000, seed=1)
    with cache_budget(budget), ThreadPoolExecutor(8) as pool:
        ours = list(pool.map(lambda text: core.encode(text, reuse=True), texts * 3))
    assert ours == [encoding.ids for encoding in stock.encode_batch_fast(texts)] * 3


def test_a_turn_costs_its_new_text(core, stock):
    turns = [f"</s>{text[:2000]}" for text in sample_texts(200_000, seed=2) if len(text) > 2000]
    history = "".join(turns[:-1])
    with cache_budget(64 << 20):
        core.encode(history, reuse=True)
        assert counted("words", lambda: core.encode(history + turns[-1], reuse=True)) <= 2000
        assert counted("reused_bytes", lambda: core.encode(history, reuse=True, cache_salt="a")) == 0
        assert counted("reused_bytes", lambda: core.encode(history, reuse=True, cache_salt="b")) == 0
        assert counted("words", lambda: core.encode(history, reuse=True, cache_salt="a")) == 0
        assert core.encode(history, reuse=True, cache_salt="a") == stock.encode(history).ids


def test_importing_loads_no_host():
    code = "from vllm_fasttok import Tokenizer; import sys; print({'torch', 'ray', 'vllm'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("files", "membership"),
    [
        ({"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, "0::/a/b"),
        (
            {"cpu,cpuacct/cpu.cfs_quota_us": "100000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000\n"},
            "3:cpu,cpuacct:/gone",
        ),
    ],
)
def test_a_cgroup_quota_limits_the_threads(tmp_path, files, membership):
    for name, content in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert settings.usable_cores(tmp_path, tmp_path / "membership") == 1


@pytest.mark.parametrize("name", ["FASTTOK_THREADS", "FASTTOK_CACHE_MB", "FASTTOK_SIMD"])
def test_a_bad_setting_is_named(name, monkeypatch):
    monkeypatch.setenv(name, "many")
    done = subprocess.run(
        [sys.executable, "-c", "import vllm_fasttok.core.binding"], capture_output=True, text=True
    )
    assert done.returncode
    assert name in done.stderr.splitlines()[-1]
