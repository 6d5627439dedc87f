"""The system and developer messages that open a Harmony prompt, with the tools written as TypeScript.

Only Harmony knows how to write them, and it cannot do so without encoding them, slowly. So their texts are
remembered, under the rules of reuse: the key is the salt and the whole of these messages, which is a prefix
of the prompt.
"""

import json
import sys
import threading
from typing import Any

from cachetools import LRUCache
from openai_harmony import Conversation, Message, RenderConversationConfig

from vllm_fasttok import settings
from vllm_fasttok.core._glue import write_json
from vllm_fasttok.vllm.request import current_request

_SHARE_OF_BUDGET = 8  # the texts may take this part of FASTTOK_CACHE_MB
_ENTRY_BYTES = 512  # for the tuples and the cache's own records

_JSON_STYLE = (False, None, ",", ":", False)

_Key = tuple[str | None, ...]  # the salt, and each message's role and content


class Preambles:
    def __init__(self, encoding: Any, message_id: int, end_id: int) -> None:
        self._encoding, self._message_id, self._end_id = encoding, message_id, end_id
        self._lock = threading.Lock()
        # A value repeats its key, since the cache asks only values for their size.
        self._known: LRUCache[_Key, tuple[_Key, list[str]]] = LRUCache(
            settings.cache_bytes() // _SHARE_OF_BUDGET, _size_of
        )

    def texts(self, messages: list[Message]) -> list[str]:
        """The text of each of these messages, which have only a role and one content."""
        request = current_request()
        if request is None or not request.reuses_turns:
            return self._write(messages)
        key = (request.cache_salt, *map(_as_text, messages))
        with self._lock:
            if (entry := self._known.get(key)) is None:
                entry = (key, self._write(messages))
                if _size_of(entry) <= self._known.maxsize:
                    self._known[key] = entry
        return entry[1]

    def _write(self, messages: list[Message]) -> list[str]:
        conversation = Conversation.from_messages(messages)
        config = RenderConversationConfig(auto_drop_analysis=False)
        ids, texts, end = self._encoding.render_conversation(conversation, config), [], 0
        for _ in messages:
            start = ids.index(self._message_id, end) + 1
            end = ids.index(self._end_id, start)
            texts.append(self._encoding.decode_utf8(ids[start:end]))
        return texts


def _as_text(message: Message) -> str:
    content = message.content[0].to_dict()
    return message.author.role.value + (write_json(content, _JSON_STYLE) or json.dumps(content))


def _size_of(entry: tuple[_Key, list[str]]) -> int:
    key, texts = entry
    return _ENTRY_BYTES + sum(map(sys.getsizeof, (*key, *texts)))
