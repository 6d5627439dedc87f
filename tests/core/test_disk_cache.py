"""Engines from the cache on disk answer as compiled ones do, and no state of the cache gives a wrong id."""

import copy
import importlib
import os
import pickle
import resource
import shutil
import stat
import sys
import time
from pathlib import Path

import pytest
import tokenizers

from tests.core.caching import result_of, small_file, start_process
from tests.core.rank_tables import encoding_of
from tests.support import CASES, available, folder_of, stock_backend
from vllm_fasttok import Tokenizer, settings
from vllm_fasttok.core import _cffi, _glue, loading, unicode
from vllm_fasttok.core.cache import folder as cache_files
from vllm_fasttok.core.cache import keys
from vllm_fasttok.core.compile import cuts

GPT2 = folder_of("gpt2") / "tokenizer.json"
REPORT = """
import json, sys
from vllm_fasttok import Tokenizer
tokenizer = Tokenizer.from_file(sys.argv[1])
ids = tokenizer.encode(sys.argv[2])
is_mapped = ".entry" in open("/proc/self/maps").read()
heavy = {"numpy", "transformers", "torch", "vllm_fasttok.core.compile"} & sys.modules.keys()
print(json.dumps([ids, tokenizer.decode(ids), is_mapped, sorted(heavy)]))
"""


@pytest.fixture
def small(tmp_path):
    return small_file(tmp_path / "tokenizer.json")


def has_loaded_stock(tokenizer):
    return tokenizer._stock._loaded is not None


@pytest.mark.parametrize("family", available("gpt2", "llama2", "t5", "bert-uncased"))
def test_every_call_on_a_cached_engine(family, disk_cache, builds):
    path, stock = folder_of(family) / "tokenizer.json", stock_backend(family)
    first, cached = Tokenizer.from_file(path), Tokenizer.from_file(path)
    assert len(builds) == 1 and cached.is_native and cached.describe() == first.describe()
    special_id, special = next(iter(stock.get_added_tokens_decoder().items()))
    texts = [*CASES, f"a {special.content} b"]
    rows = [encoding.ids for encoding in stock.encode_batch(texts)]
    assert [*map(cached.encode, texts)] == cached.encode_batch(texts).tolist() == rows
    assert cached.encode(texts[-1], reuse=True, cache_salt="s") == rows[-1]
    for skip in (False, True):
        assert cached.decode_batch(rows, skip) == stock.decode_batch(rows, skip)
    assert cached.engine.decoder.fallback_bytes == first.engine.decoder.fallback_bytes
    ids, stream, stock_stream = (
        stock.encode("naïve 🦩 x").ids,
        cached.decode_stream(),
        tokenizers.decoders.DecodeStream(),
    )
    assert [*map(stream.step, ids)] == [stock_stream.step(stock, id_) for id_ in ids]
    assert cached.vocab_size == stock.get_vocab_size() and cached.token_to_id(special.content) == special_id
    assert not has_loaded_stock(cached)

    assert cached.id_to_token(500) == stock.id_to_token(500) and has_loaded_stock(cached)
    stock.encode_special_tokens = True
    assert cached.encode(texts[-1], split_special_tokens=True) == stock.encode(texts[-1]).ids


def test_a_new_process_maps_the_entry_and_imports_little(disk_cache):
    """Its hash keys differ from those of the process that wrote the entry."""
    text = " ".join(CASES).replace("\0", "")[:20_000]
    Tokenizer.from_file(GPT2)
    ids, decoded, is_mapped, heavy = result_of(start_process(REPORT, GPT2, text))
    assert (ids, decoded) == (stock_backend("gpt2").encode(text).ids, text)
    assert is_mapped and not heavy


def test_pickles_and_copies_need_neither_stock_nor_the_file(disk_cache, small, builds):
    pickled = pickle.dumps(Tokenizer.from_file(small))
    small.unlink()
    for twin in (pickle.loads(pickled), copy.deepcopy(pickle.loads(pickled))):
        assert twin.encode("aba") == [2, 0] and not has_loaded_stock(twin)
        assert pickle.dumps(twin) == pickled and len(builds) == 1
    shutil.rmtree(disk_cache)
    assert pickle.loads(pickled).encode("aba") == [2, 0] and len(builds) == 2


def test_a_file_that_changes_in_place(disk_cache, small):
    Tokenizer.from_file(small)
    cached, before = Tokenizer.from_file(small), small.stat()
    small_file(small, a_id=1)
    os.utime(small, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert small.stat().st_size == before.st_size and not has_loaded_stock(cached)
    assert Tokenizer.from_file(small).encode("a") == [1]
    assert cached.encode("a") == [0] and cached.token_to_id("a") == 0 and has_loaded_stock(cached)


def test_tiktoken_is_cached_by_its_ranks(disk_cache, builds):
    encoding, text = encoding_of("r50k"), "Hello<|endoftext|> wörld"
    for _ in range(2):
        tokenizer = Tokenizer.from_tiktoken(encoding)
        assert tokenizer.encode(text) == encoding.encode(text, allowed_special="all")
        assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == "Hello wörld"
    assert len(builds) == 1
    ranks = encoding._mergeable_ranks
    ranks = ranks | {b"H": ranks[b"w"], b"w": ranks[b"H"]}
    other = type(encoding)(
        encoding.name,
        pat_str=encoding._pat_str,
        mergeable_ranks=ranks,
        special_tokens=encoding._special_tokens,
    )
    assert Tokenizer.from_tiktoken(other).encode("H") == other.encode("H") != encoding.encode("H")


def test_an_engine_that_fails_its_probe_is_not_stored(disk_cache, small, monkeypatch):
    require_same = loading._require_same
    monkeypatch.setattr(loading, "_require_same", lambda ours, stock: require_same(ours, None))
    assert "probe" in Tokenizer.from_file(small).describe()
    assert [*disk_cache.iterdir()] == []


@pytest.mark.parametrize("library", ["tokenizers", "transformers", "mistral_common"])
def test_another_version_of_a_library_has_entries_of_its_own(
    library, disk_cache, small, builds, tmp_path, monkeypatch
):
    Tokenizer.from_file(small)
    (tmp_path / "site" / f"{library}-99.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "site")
    Tokenizer.from_file(small_file(tmp_path / "other.json", 1))
    assert len([*disk_cache.iterdir()]) == 1  # this process started before the upgrade, and so stores nothing
    monkeypatch.setattr(keys, "_software", keys._digest_software())
    Tokenizer.from_file(small)
    assert len(builds) == 3 and len([*disk_cache.iterdir()]) == 2


@pytest.mark.parametrize(
    "changed",
    [
        Path(cuts.__file__),
        Path(unicode.__file__).with_name("classes.json"),
        Path(_cffi.__file__),
        Path(_glue.__file__),
        Path(_glue.__file__).with_name("libfasttok.so"),
    ],
    ids=lambda path: path.name,
)
def test_every_part_of_the_build_is_in_the_key(changed, monkeypatch):
    """These are the files in use, which an editable install keeps in two folders."""
    assert keys.software_is_unchanged()
    read = keys._read
    monkeypatch.setattr(keys, "_read", lambda path: b"changed" if Path(path) == changed else read(path))
    assert not keys.software_is_unchanged()


def test_a_checkout_of_a_library_counts_with_all_its_files(tmp_path, monkeypatch):
    """An editable install has a RECORD too, but that lies elsewhere and lists no source."""
    (package := tmp_path / "site" / "tiktoken").mkdir(parents=True)
    (package / "__init__.py").touch()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (package / "models").symlink_to(elsewhere)
    monkeypatch.delitem(sys.modules, "tiktoken", raising=False)
    monkeypatch.syspath_prepend(package.parent)
    digests = set()
    for source in ("a", "b"):
        (elsewhere / "model.py").write_text(source)
        digests.add(keys._digest_software())
    assert len(digests) == 2


@pytest.mark.parametrize("library", ["tokenizers", "transformers", "mistral_common", "tiktoken", "numpy"])
def test_a_library_that_was_upgraded_after_its_import_has_another_key(library, monkeypatch):
    module = pytest.importorskip(library)
    assert keys.software_is_unchanged()
    monkeypatch.setattr(module, "__version__", "0.0.1", raising=False)
    assert not keys.software_is_unchanged()


def test_a_library_whose_version_lags_behind_its_release_keeps_its_key(tmp_path, monkeypatch):
    for file, text in (("lagging/__init__.py", '__version__ = "1.0"'), ("lagging-1.1.dist-info/RECORD", "")):
        (tmp_path / file).parent.mkdir()
        (tmp_path / file).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(keys, "_LIBRARIES", ("lagging",))
    before = keys._digest_software()
    assert importlib.import_module("lagging").__version__ == "1.0" and keys._digest_software() == before


def test_software_that_cannot_be_read_is_not_cached(disk_cache, small, builds, monkeypatch):
    monkeypatch.setattr(keys.core, "__path__", [*keys.core.__path__, str(small)])  # no folder
    monkeypatch.setattr(keys, "_software", keys._digest_software())
    assert [Tokenizer.from_file(small).encode("aba") for _ in range(2)] == [[2, 0]] * 2
    assert len(builds) == 2 and not disk_cache.exists()


def test_tokens_that_share_an_id_do_not_pass_for_a_cached_vocabulary(disk_cache):
    def backend(**vocab):
        return tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, **vocab}, "?"))

    assert Tokenizer(backend(a=1)).is_native and Tokenizer(backend(b=1)).is_native
    shared = Tokenizer(backend(a=1, b=1))  # its JSON is that of one of the two
    assert shared.encode("a") == shared.encode("b") == [1]


def test_each_instruction_set_is_probed(disk_cache, small, builds, monkeypatch):
    Tokenizer.from_file(small)
    monkeypatch.setattr(keys, "simd", lambda: "another")
    Tokenizer.from_file(small)
    assert len(builds) == 2


def test_the_cache_is_private(disk_cache, small):
    before = os.umask(0)
    try:
        Tokenizer.from_file(small)
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (disk_cache, *disk_cache.iterdir())] == [
        0o700,
        0o400,
    ]


@pytest.mark.parametrize("kind", ["writable by others", "another user's", "link", "pipe", "folder", "empty"])
def test_a_foreign_file_is_not_read(kind, disk_cache, small, builds, tmp_path, monkeypatch):
    Tokenizer.from_file(small)
    (entry,) = disk_cache.iterdir()
    if kind == "writable by others":
        entry.chmod(0o666)
    elif kind == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    else:
        moved = entry.rename(tmp_path / "moved")
        makers = {"link": lambda path: path.symlink_to(moved), "pipe": os.mkfifo, "folder": Path.mkdir}
        makers.get(kind, Path.touch)(entry)
    assert Tokenizer.from_file(small).encode("aba") == [2, 0] and len(builds) == 2
    assert [*disk_cache.iterdir()] == [entry]


def test_eviction_keeps_the_recently_used_and_spares_other_files(disk_cache, tmp_path, builds, monkeypatch):
    first, second, third = (small_file(tmp_path / f"{number}.json") for number in range(3))
    second.write_text(first.read_text() + " ")
    third.write_text(first.read_text() + "  ")
    Tokenizer.from_file(first)
    Tokenizer.from_file(second)
    evicted = Tokenizer.from_file(second)
    monkeypatch.setattr(
        cache_files, "MOST_BYTES", 1000 + sum(path.stat().st_size for path in disk_cache.iterdir())
    )
    abandoned, notes = disk_cache / f"{'0' * 64}.{'0' * 16}.part", disk_cache / "notes.entry"
    for path in (abandoned, notes, *disk_cache.iterdir()):
        path.touch()
        os.utime(path, (0, time.time() - 3600))
    Tokenizer.from_file(first)
    Tokenizer.from_file(third)
    assert len([*disk_cache.iterdir()]) == 3 and notes.exists() and not abandoned.exists()
    Tokenizer.from_file(first)
    assert len(builds) == 3
    assert evicted.encode("bab") == [1, 2]  # from a file that is gone
    Tokenizer.from_file(second)
    assert len(builds) == 4


def test_a_file_on_a_network_is_copied_so_that_it_may_be_cut(disk_cache, builds, monkeypatch):
    Tokenizer.from_file(GPT2)
    monkeypatch.setattr(cache_files, "_is_local", lambda device: False)
    cached, (entry,) = Tokenizer.from_file(GPT2), disk_cache.iterdir()
    entry.chmod(0o600)
    os.truncate(entry, 0)
    assert cached.encode(CASES[1]) == stock_backend("gpt2").encode(CASES[1]).ids and len(builds) == 1


def test_only_known_file_systems_count_as_local():
    assert not cache_files._is_local(os.stat("/proc").st_dev)


def test_racing_writers(disk_cache, builds):
    processes = [start_process(REPORT, GPT2, "Hello, world") for _ in range(3)]
    assert [result_of(process)[0] for process in processes] == [[15496, 11, 995]] * 3
    assert len([*disk_cache.iterdir()]) == 1
    assert Tokenizer.from_file(GPT2).encode("Hello, world") == [15496, 11, 995] and not builds


@pytest.mark.parametrize("missing", [10, 1_000_000])  # bytes of room: for the checksum, or for the tables
def test_a_full_disk(missing, disk_cache, small):
    Tokenizer.from_file(small)
    (entry,) = disk_cache.iterdir()
    room, limits = entry.stat().st_size - missing, resource.getrlimit(resource.RLIMIT_FSIZE)
    entry.unlink()
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        tokenizer = Tokenizer.from_file(small)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert tokenizer.is_native and tokenizer.encode("aba") == [2, 0] and [*disk_cache.iterdir()] == []


@pytest.mark.parametrize("place", ["/proc/fasttok", sys.executable])
def test_a_folder_that_cannot_be_written(place, disk_cache, small, monkeypatch, caplog):
    monkeypatch.setenv("FASTTOK_CACHE_DIR", place)
    tokenizer = Tokenizer.from_file(small)
    assert tokenizer.is_native and tokenizer.encode("aba") == [2, 0] and not caplog.records


@pytest.mark.parametrize(
    ("setting", "xdg", "home", "expected"),
    [
        ("", "", "/home/a", "/home/a/.cache/vllm-fasttok"),
        ("", "/fast", "/home/a", "/fast/vllm-fasttok"),
        ("", "relative", "relative", None),
        ("~/tables", "/fast", "/home/a", "/home/a/tables"),
        ("OFF", "/fast", "/home/a", None),
    ],
)
def test_the_setting(setting, xdg, home, expected, monkeypatch):
    for name, value in (("FASTTOK_CACHE_DIR", setting), ("XDG_CACHE_HOME", xdg), ("HOME", home)):
        monkeypatch.setenv(name, value)
    assert settings.cache_folder() == (expected and Path(expected))
