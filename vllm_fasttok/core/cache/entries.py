"""The format of an entry:

    sections | index | size of the index | checksum

The checksum covers all before it, and is keyed with the entry's key, so a file fails it under any other name.
Nothing is parsed before it has passed. The index is JSON, with the entry's facts and the size of each
section. Each section is padded to the alignment of the core's images.
"""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from blake3 import blake3

from vllm_fasttok import settings
from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.cache.folder import NewFile, map_file
from vllm_fasttok.core.cache.keys import key_of, software_is_unchanged

logger = logging.getLogger("vllm_fasttok")

_CHECKSUM_START = -blake3.digest_size
_INDEX_END = _CHECKSUM_START - 8


class Entry(NamedTuple):
    facts: dict[str, Any]  # of JSON's types
    sections: Mapping[str, Any]  # buffers of bytes


def read_entry(digest: bytes) -> Entry | None:
    """Its sections are views of the file, which stays mapped while one of them lives."""
    if not (folder := settings.cache_folder()):
        return None
    with _doing_without():
        key = key_of(digest)
        return _parse(map_file(folder, key), key)
    return None


def write_entry(digest: bytes, entry: Entry) -> None:
    with closing(NewEntry(digest)) as new:
        new.complete(entry)


class NewEntry:
    """Its first sections may be written to `descriptor` beforehand. That is -1 if there is no file."""

    def __init__(self, digest: bytes) -> None:
        self.descriptor = -1
        self._file: NewFile | None = None
        if folder := settings.cache_folder():
            with _doing_without():
                self._key = key_of(digest)
                self._file = NewFile(folder, self._key)
                self.descriptor = self._file.descriptor

    def complete(self, entry: Entry, written: int = 0) -> None:
        """`written` is how many of its sections the file has already. They must need no padding."""
        if self._file and software_is_unchanged():
            with _doing_without():
                self._file.complete(_lay_out(entry, self._key)[2 * written :])

    def close(self) -> None:
        if self._file:
            with _doing_without():
                self._file.close()


@contextmanager
def _doing_without() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as reason:
        logger.debug("vllm-fasttok does without an entry of its cache: %s", reason)


def _lay_out(entry: Entry, key: bytes) -> list[Any]:
    """Each section and its padding, and then the rest."""
    sizes = {name: len(section) for name, section in entry.sections.items()}
    index = json.dumps([entry.facts, sizes]).encode()
    parts = [part for section in entry.sections.values() for part in (section, bytes(_padding(len(section))))]
    parts += (index, len(index).to_bytes(8, "little"))
    checksum = blake3(key=key)
    for part in parts:
        checksum.update(part)
    return [*parts, checksum.digest()]


def _parse(data: memoryview, key: bytes) -> Entry:
    if blake3(data[:_CHECKSUM_START], key=key).digest() != data[_CHECKSUM_START:]:
        raise ValueError("the checksum differs")
    index_size = int.from_bytes(data[_INDEX_END:_CHECKSUM_START], "little")
    facts, sizes = json.loads(bytes(data[_INDEX_END - index_size : _INDEX_END]))
    sections, start = {}, 0
    for name, size in sizes.items():
        sections[name] = data[start : start + size]
        start += size + _padding(size)
    return Entry(facts, sections)


def _padding(size: int) -> int:
    return -size % int(lib.FT_IMAGE_ALIGNMENT)
