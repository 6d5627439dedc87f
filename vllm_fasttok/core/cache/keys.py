"""Digests of input, and the keys that join them to the installed software."""

import os
import sys
from collections.abc import Iterator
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
    """The instruction set counts, since an engine is probed on only one."""
    return digest_of(digest, _software, simd())


def software_is_unchanged() -> bool:
    """After an upgrade, a running process may mix old and new modules, and its work belongs to no key."""
    return _software == _digest_software()


def _digest_software() -> bytes:
    return digest_of(sys.version, os.uname().machine, *_own_build(), *_library_builds())


def _own_build() -> Iterator[str | bytes]:
    """All of the core's source, data and binaries. An editable install keeps the binaries elsewhere."""
    for root in sorted(core.__path__):
        for folder, subfolders, files in os.walk(root):
            subfolders[:] = sorted(set(subfolders) - {"__pycache__"})
            for name in sorted(files):
                yield from (name, digest_of(_read(os.path.join(folder, name))))


def _library_builds() -> Iterator[str | bytes]:
    """Imports none of them, nor importlib.metadata, which takes as long as all the rest of a start.

    An installer's folder has the version in its name, and a hash of each file in its RECORD. A checkout that
    is on the path has the version in its __init__.py.
    """
    prefixes = tuple(f"{library}-" for library in _LIBRARIES)
    for folder in dict.fromkeys(map(os.path.realpath, map(str, sys.path))):
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                if name.startswith(prefixes) and name.endswith("-info"):
                    yield from (name, _read(os.path.join(folder, name, "RECORD")))
    for library in _LIBRARIES:
        with suppress(ValueError, ImportError):  # a stand-in for the module, or a hook that bars it
            spec = find_spec(library)
            yield from (library, _read(spec.origin) if spec and spec.origin else b"")


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""


_software = _digest_software()
