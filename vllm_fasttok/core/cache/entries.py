"""The format of an entry:

    checksum | size of the index | index | sections

The checksum covers all that follows it, and is keyed with the entry's key, so a file fails it under any other
name. Nothing is parsed before it has passed. The index is JSON, with the entry's facts and the size of each
section. Each section is aligned as an image of the core must be.
"""

import json
import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from blake3 import blake3

from vllm_fasttok import settings
from vllm_fasttok.core.binding import lib
from vllm_fasttok.core.cache.folder import map_file, write_file
from vllm_fasttok.core.cache.keys import key_of, software_is_unchanged

logger = logging.getLogger("vllm_fasttok")

_CHECKSUM_END = blake3.digest_size
_INDEX_START = _CHECKSUM_END + 8


class Entry(NamedTuple):
    facts: dict[str, Any]  # of JSON's types
    sections: Mapping[str, Any]  # buffers of bytes


def read_entry(digest: bytes) -> Entry | None:
    """Its sections are views of the file, which stays mapped while one of them lives."""
    if not (folder := settings.cache_folder()):
        return None
    key = key_of(digest)
    try:
        return _parse(map_file(folder, key), key)
    except (OSError, ValueError) as reason:
        logger.debug("vllm-fasttok has no entry in %s: %s", folder, reason)
        return None


def write_entry(digest: bytes, make_entry: Callable[[], Entry]) -> None:
    """Makes the entry only if the cache is on."""
    if not (folder := settings.cache_folder()) or not software_is_unchanged():
        return
    key = key_of(digest)
    try:
        write_file(folder, key, _lay_out(make_entry(), key))
    except (OSError, MemoryError) as reason:
        logger.debug("vllm-fasttok cannot write to %s: %s", folder, reason)


def _lay_out(entry: Entry, key: bytes) -> list[Any]:
    sizes = {name: len(section) for name, section in entry.sections.items()}
    index = json.dumps([entry.facts, sizes]).encode()
    parts, position = [len(index).to_bytes(8, "little"), index], _INDEX_START + len(index)
    for section in entry.sections.values():
        parts += (bytes(_aligned(position) - position), section)
        position = _aligned(position) + len(section)
    checksum = blake3(key=key)
    for part in parts:
        checksum.update(part)
    return [checksum.digest(), *parts]


def _parse(data: memoryview, key: bytes) -> Entry:
    if blake3(data[_CHECKSUM_END:], key=key).digest() != data[:_CHECKSUM_END]:
        raise ValueError("the checksum differs")
    position = _INDEX_START + int.from_bytes(data[_CHECKSUM_END:_INDEX_START], "little")
    facts, sizes = json.loads(bytes(data[_INDEX_START:position]))
    sections = {}
    for name, size in sizes.items():
        start = _aligned(position)
        position = start + size
        sections[name] = data[start:position]
    return Entry(facts, sections)


def _aligned(position: int) -> int:
    return position + -position % int(lib.FT_IMAGE_ALIGNMENT)
