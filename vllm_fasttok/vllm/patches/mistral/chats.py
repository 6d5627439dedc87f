"""mistral_common encodes a chat text by text, shifts each id in Python, and then decodes the whole prompt.

Here it validates and lays out the chat as always, but its tokenizer only notes each text and gives one
stand-in id for it. It does nothing with a text's ids but to put them between control ids, so the core can
encode all of the texts afterwards, as one marked text.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from vllm_fasttok.core.threads import not_as_use
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.marked_text import CUT, MarkedEncoder, mark
from vllm_fasttok.vllm.patches.mistral.probe import probe_chat
from vllm_fasttok.vllm.patches.mistral.turns import VERSIONS, Message, TurnWriter
from vllm_fasttok.vllm.patches.patch import Patch
from vllm_fasttok.vllm.patches.uses import uses
from vllm_fasttok.vllm.request import may_reuse_turns

# Holds the place of the turns between two questions. If a user's text is the same, the encoder refuses it.
_GAP = {"role": "assistant", "content": f"{CUT}gap"}

_writers: WeakKeyDictionary[Any, "_Writer"] = WeakKeyDictionary()  # by the MistralTokenizer of a renderer


def encoding_afterwards(stock: Callable[..., Any]) -> Callable[..., Any]:
    """For vLLM's MistralTokenizer.apply_chat_template."""

    @wraps(stock)
    def apply_chat_template(tokenizer: Any, messages: Any, tools: Any = None, **options: Any) -> Any:
        writer = _writers.get(tokenizer)
        counts_ids = any(options.get(option) for option in ("padding", "truncation", "max_length"))
        if writer is None or counts_ids or options.get("tokenize", True) is not True or not _is_one(messages):
            return stock(tokenizer, messages, tools, **options)
        options["tools"] = tools
        if ids := writer.render_plain(tokenizer, messages, options):
            uses["tekken-turns"] += 1
        else:
            ids = writer.render(tokenizer, messages, options)
        uses["tekken-chats"] += 1
        return ids

    return apply_chat_template


@not_as_use()
def prepare_chats(renderer: Any, writes_turns: bool) -> list[Patch]:
    """Compile the renderer's vocabulary. Returns the patches that fail the probe, and so are off."""
    tokenizer = renderer.tokenizer
    messages, tools = probe_chat(tokenizer.version)
    try:
        writer = _Writer(tokenizer.tokenizer, may_reuse_turns(renderer.config))
        expected = table.TEKKEN_CHATS.stock(tokenizer, messages, tools)
    except Exception as error:
        table.TEKKEN_CHATS.log_off(f"of {error!r}")
        return [table.TEKKEN_CHATS, table.TEKKEN_TURNS]
    with suppress(Exception):
        if writer.render(tokenizer, messages, {"tools": tools}) == expected:
            _writers[tokenizer] = writer
    if tokenizer not in _writers:
        table.TEKKEN_CHATS.log_off("mistral_common has changed")
        return [table.TEKKEN_CHATS, table.TEKKEN_TURNS]

    if writes_turns and tokenizer.version in VERSIONS:
        with suppress(AttributeError):
            writer.turns = TurnWriter(tokenizer)
        if writer.render_plain(tokenizer, messages, {"tools": tools}) != expected:
            writer.turns = None
            table.TEKKEN_TURNS.log_off("mistral_common has changed")
            return [table.TEKKEN_TURNS]
    return []


class _Writer:
    def __init__(self, tekken: Any, may_reuse: bool) -> None:
        self.turns: TurnWriter | None = None
        self._may_reuse = may_reuse
        self._marks = [mark(control_id) for control_id in range(tekken.num_special_tokens)]
        ranks = {token: rank + len(self._marks) for token, rank in tekken._model._mergeable_ranks.items()}
        self._encoder = MarkedEncoder(tekken._model._pat_str, ranks, range(len(self._marks)))

    def render(self, tokenizer: Any, messages: list[Message], options: dict[str, Any]) -> list[int]:
        """The ids of apply_chat_template. Its errors pass through."""
        layout, texts = _lay_out(tokenizer, messages, options)
        if ids := self._encode(self._pieces(layout, texts), messages):
            return ids
        ids = []
        for id_ in layout:
            ids += tokenizer.tokenizer.encode(texts[id_], False, False) if id_ in texts else [id_]
        return ids

    def render_plain(
        self, tokenizer: Any, messages: list[Message], options: dict[str, Any]
    ) -> list[int] | None:
        """The same for a valid chat with plain turns (see turns.py), and None for any other."""
        if self.turns is None:
            return None
        try:
            users = [at for at, message in enumerate(messages) if message["role"] == "user"]
            first, last = users[0], users[-1]
            if any(message["role"] not in ("system", "developer") for message in messages[:first]):
                return None
            middle = self.turns.write(messages[first + 1 : last], ends_chat=False) if first < last else []
            end = self.turns.write(messages[last + 1 :], ends_chat=True)
            outline = messages[: first + 1] + [_GAP, messages[last]] * bool(middle)
            pieces = self._pieces(*_lay_out(tokenizer, outline, options))
            if middle:
                gap = pieces.index(_GAP["content"])
                pieces[gap : gap + 2] = ("", *middle, pieces[gap + 1].removeprefix(self.turns.eos))
        except Exception:  # if the chat is not valid, `render` says why
            return None
        return self._encode([*pieces, "", *end], outline)

    def _encode(self, pieces: list[str], messages: list[Message]) -> list[int] | None:
        # The prefix cache tells two images or sounds apart where their ids are the same, and reuse would not.
        return self._encoder.encode(pieces, self._may_reuse and not _has_media(messages))

    def _pieces(self, layout: list[int], texts: dict[int, str]) -> list[str]:
        pieces: list[str] = []
        marks, frame = self._marks, ""
        for id_ in layout:
            if id_ in texts:
                pieces += (frame or CUT, texts[id_])
                frame = ""
            else:
                frame += marks[id_]
        return [*pieces, frame]


def _lay_out(tokenizer: Any, messages: list[Message], options: dict[str, Any]) -> tuple[Any, dict[int, str]]:
    """The chat's control ids and stand-in ids, and the text for each of the latter."""
    notes = _Notes(tokenizer.tokenizer)
    tekken = _copy(tokenizer.tokenizer, encode=notes.encode, decode=notes.decode)
    mistral = _copy(tokenizer.mistral, instruct_tokenizer=_copy(tokenizer.instruct, tokenizer=tekken))
    backend = _copy(tokenizer.transformers_tokenizer, tokenizer=mistral)
    layout = table.TEKKEN_CHATS.stock(_copy(tokenizer, transformers_tokenizer=backend), messages, **options)
    return layout, notes.texts


class _Notes:
    """The two methods of a Tekkenizer that lays out one chat."""

    def __init__(self, tekken: Any) -> None:
        self._tekken, self._first_id = tekken, tekken.num_special_tokens
        self.texts: dict[int, str] = {}  # by their stand-in ids, which follow the control ids

    def encode(self, s: str, bos: bool, eos: bool) -> list[int]:
        stand_in = self._first_id + len(self.texts)
        self.texts[stand_in] = s
        return [self._tekken.bos_id] * bos + [stand_in] * bool(s) + [self._tekken.eos_id] * eos

    def decode(self, *args: Any, **kwargs: Any) -> str:
        """mistral_common keeps the prompt's text for debugging, and transformers drops it."""
        return ""


def _copy(original: Any, **changes: Any) -> Any:
    """A shallow copy. copy.copy would load some of these classes from their files again."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original), **changes)
    return twin


def _is_one(messages: Any) -> bool:
    """transformers also takes a batch of chats."""
    return type(messages) is list and bool(messages) and type(messages[0]) is dict


def _has_media(messages: list[Message]) -> bool:
    contents = (message.get("content") for message in messages)
    parts = (part for content in contents if content and type(content) is not str for part in content)
    return any(part.get("type") not in ("text", "thinking") for part in parts)
