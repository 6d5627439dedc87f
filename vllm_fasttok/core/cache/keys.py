"""Digests of input, and the keys that join them to the installed software."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec

from blake3 import blake3

from vllm_fasttok import core
from vllm_fasttok.core.binding import simd

# Stock, what it converts other formats with, and what the compiler computes with.
_LIBRARIES = (
    "tokenizers",
    "transformers",
    "mistral_common",
    "tiktoken",
    "sentencepiece",
    "protobuf",
    "numpy",
)


def digest_of(*parts: str | bytes | memoryview) -> bytes:
    """Differs for any two lists of parts that differ."""
    hasher = blake3()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.digest()


def key_of(digest: bytes) -> bytes:
    """The instruction set counts, since an engine is probed on only one.

    Raises OSError if a part of the software cannot be read, so that a change in it would go unseen.
    """
    if _software is None:
        raise OSError("the installed software cannot be read")
    return digest_of(digest, _software, simd())


def software_is_unchanged() -> bool:
    """After an upgrade, a running process may mix old and new modules, and its work belongs to no key."""
    return _software == _digest_software()


def _digest_software() -> bytes | None:
    try:
        # All of the core's source, data and binaries. An editable install keeps the binaries elsewhere.
        return digest_of(sys.version, os.uname().machine, *_contents(core.__path__), *_library_builds())
    except OSError:
        return None


def _library_builds() -> Iterator[str | bytes]:
    """Imports none of them, nor importlib.metadata, which takes as long as all the rest of a start.

    An installer's folder has the version in its name, and a hash of each file in its RECORD. A library that
    lies beside no RECORD, as a checkout does, may change under one version, and so all of it is read.
    """
    recorded = []
    for install in _find_installs():
        yield os.path.basename(install)
        if os.path.isfile(record := os.path.join(install, "RECORD")):
            recorded.append(install)
            yield _read(record)
    for library in _LIBRARIES:
        for package in _folders_of(library):
            prefix = os.path.join(os.path.realpath(os.path.dirname(package)), f"{library}-")
            yield library
            if beside := [install for install in recorded if install.startswith(prefix)]:
                yield _version_left_running(library, package, beside)
            else:
                yield from _contents([package])


def _find_installs() -> Iterator[str]:
    """The installers' folders."""
    prefixes = tuple(f"{library}-" for library in _LIBRARIES)
    for folder in dict.fromkeys(map(os.path.realpath, map(str, sys.path))):
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                if name.startswith(prefixes) and name.endswith("-info"):
                    yield os.path.join(folder, name)


def _folders_of(library: str) -> Iterable[str]:
    with suppress(ValueError, ImportError):  # a stand-in for the module, or a hook that bars it
        if spec := find_spec(library):
            return spec.submodule_search_locations or ()
    return ()


def _version_left_running(library: str, package: str, installs: list[str]) -> str:
    """A notebook that upgrades a library after importing it goes on with the old version. Otherwise empty."""
    running = str(getattr(sys.modules.get(library), "__version__", ""))
    release = re.match(r"\d+(\.\d+)*", running)  # the rest is spelled in many ways, such as -rc0 and rc0
    if not release or any(re.search(rf"/{library}-{release[0]}(?!\d)", install) for install in installs):
        return ""
    # A release may call itself by another version than its installer does.
    return "" if f'"{running}"'.encode() in _read(os.path.join(package, "__init__.py")) else running


def _contents(folders: Iterable[str]) -> Iterator[str | bytes]:
    for folder in sorted(folders):
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.is_file():
                yield from (entry.name, digest_of(_read(entry.path)))
            elif entry.is_dir() and entry.name != "__pycache__":  # both tests follow links
                yield from _contents([entry.path])


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


_software = _digest_software()
