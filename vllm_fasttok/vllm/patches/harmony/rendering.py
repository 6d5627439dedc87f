"""Harmony's messages, written as one marked text for the core.

A message is <|start|>, a header, <|message|>, its texts and <|end|> or <|call|>. The headers of users,
assistants and functions are written here, in the form that vLLM gives them. A chat with any other header, and
any chat that fails, goes to Harmony. The vocabulary is read from Harmony, and a probe compares the two.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from itertools import takewhile
from typing import Any

from openai_harmony import DeveloperContent, Message, SystemContent, TextContent, ToolDescription
from vllm.entrypoints.openai.parser import harmony_utils

from vllm_fasttok.core.threads import not_as_use
from vllm_fasttok.core.unicode import VERSION_PROBE
from vllm_fasttok.hf.report import count_fallback
from vllm_fasttok.vllm.patches.harmony.preambles import Preambles
from vllm_fasttok.vllm.patches.harmony.scopes import LEFT_TO_HARMONY
from vllm_fasttok.vllm.patches.harmony.turns import ANALYSIS, COMMENTARY, FINAL, USER, Header, as_message
from vllm_fasttok.vllm.patches.marked_text import CUT, MarkedEncoder, mark
from vllm_fasttok.vllm.patches.patch import Changed
from vllm_fasttok.vllm.patches.uses import uses
from vllm_fasttok.vllm.request import current_request

# o200k_base's pattern, which Harmony does not show, and its number of ordinary tokens.
_PATTERN = "|".join(
    (
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    )
)
_ORDINARY_TOKENS = 199_998
_CONTROL_IDS = _CHANNEL_ID, _START_ID, _END_ID, _MESSAGE_ID, _CALL_ID = 200005, 200006, 200007, 200008, 200012
_CHANNEL, _START, _END, _MESSAGE, _CALL = map(mark, _CONTROL_IDS)

_FUNCTION = re.compile(r"functions\.[\w.:/-]*", re.ASCII)
_SYSTEM: Header = ("system", None, None, None, None)
_DEVELOPER: Header = ("developer", None, None, None, None)


class _NotPlain(Exception):
    """Harmony must render this chat."""


def rendering_on_the_core(stock: Callable[[list[Any]], list[int]]) -> Callable[[list[Any]], list[int]]:
    """For render_for_completion. It also takes the tuples of turns.py."""
    writer = _probed_writer(stock)

    @wraps(stock)
    def render_for_completion(messages: list[Any]) -> list[int]:
        with suppress(Exception):  # stock raises it again, with the right place in its message
            if ids := writer.render(messages):
                uses["harmony-ids"] += 1
                return ids
        count_fallback(LEFT_TO_HARMONY)
        return stock([as_message(message) for message in messages])

    return render_for_completion


class _Writer:
    def __init__(self, encoding: Any) -> None:
        ranks = {bytes(encoding._inner.decode_bytes([rank])): rank for rank in range(_ORDINARY_TOKENS)}
        self._encoder = MarkedEncoder(_PATTERN, ranks, _CONTROL_IDS)
        self.preambles = Preambles(encoding, _MESSAGE_ID, _END_ID)

    def render(self, messages: list[Any]) -> list[int] | None:
        preamble = list(takewhile(_is_preamble, messages))
        turns: list[Any] = [*zip(map(_header_of, preamble), self.preambles.texts(preamble), strict=True)]
        turns += [each if type(each) is tuple else _read(each) for each in messages[len(preamble) :]]

        frames, end = _Frames(), ""
        pieces: list[str] = []
        for header, text in _without_old_analysis(turns):
            start, next_end = frames[header]
            if type(text) is str:
                pieces += (end + start, text)
            else:
                pieces += (end + start, text[0])
                for part in text[1:]:
                    pieces += (CUT, part)
            end = next_end
        pieces.append(f"{end}{_START}assistant")
        request = current_request()
        return self._encoder.encode(pieces, request is not None and request.reuses_turns)


def _is_preamble(message: Any) -> bool:
    return (
        type(message) is Message
        and _header_of(message) in (_SYSTEM, _DEVELOPER)
        and [type(content) for content in message.content] in ([SystemContent], [DeveloperContent])
    )


def _header_of(message: Message) -> Header:
    author = message.author
    return (author.role._value_, author.name, message.channel, message.recipient, message.content_type)


def _read(message: Message) -> tuple[Header, str | list[str]]:
    """The header of a message after the preamble, and its text or its several texts."""
    header, contents = _header_of(message), message.content
    if len(contents) == 1:
        (content,) = contents
        if type(content) is TextContent:
            return header, content.text
        # Tools here would change the text of the system message.
        if type(content) is DeveloperContent and header == _DEVELOPER and content.tools is None:
            return header, "" if content.instructions is None else f"# Instructions\n\n{content.instructions}"
    if any(type(content) is not TextContent for content in contents):
        raise _NotPlain
    return header, [content.text for content in contents] or ""


def _without_old_analysis(turns: list[Any]) -> list[Any]:
    """As auto_drop_analysis_messages. Every other header on these two channels is not plain."""
    last_final = next((at for at in reversed(range(len(turns))) if turns[at][0] == FINAL), 0)
    return [turn for turn in turns[:last_final] if turn[0] != ANALYSIS] + turns[last_final:]


class _Frames(dict[Header, tuple[str, str]]):
    """What comes before and after the texts of a message with each header."""

    def __missing__(self, header: Header) -> tuple[str, str]:
        match header:
            case ("system" | "developer" | "user" | "assistant" as role, None, None, None, None):
                text, end = str(role), _END
            case ("assistant", None, "analysis" | "commentary" | "final" as channel, None, None):
                text, end = f"assistant{_CHANNEL}{channel}", _END
            case ("assistant", None, "commentary", str(function), "json") if _FUNCTION.fullmatch(function):
                text, end = f"assistant to={function}{_CHANNEL}commentary json", _CALL
            case ("tool", str(function), "commentary", "assistant", None) if _FUNCTION.fullmatch(function):
                text, end = f"{function}{_CHANNEL}commentary to=assistant", _END
            case _:
                raise _NotPlain
        self[header] = (f"{_START}{text}{_MESSAGE}", end)
        return self[header]


@cache
@not_as_use()
def _probed_writer(stock: Callable[[list[Any]], list[int]]) -> _Writer:
    """Harmony is another package, so a digest of vLLM's source cannot vouch for it."""
    text = f" It's 12345 o'CLOCK, parseHTTP(x)//\r\n\n\t  <|end|> naïve 今日は 👩‍🔬 {VERSION_PROBE}  "
    tool = ToolDescription.new("f", text, {"type": "object", "properties": {"a": {"type": "string"}}})
    developer = DeveloperContent(instructions=text)
    headers: list[Header] = [USER, ANALYSIS, COMMENTARY, FINAL, _SYSTEM, _DEVELOPER, ANALYSIS]
    headers += [("assistant", None, None, None, None)]
    for function in ("functions.get_2-b", "functions."):
        headers += [("assistant", None, "commentary", function, "json")]
        headers += [("tool", function, "commentary", "assistant", None)]
    chat = [
        Message.from_role_and_content("system", SystemContent()),
        Message.from_role_and_content("developer", developer.model_copy().with_function_tools([tool])),
        *(as_message((header, body)) for header in headers for body in (text, "")),
        Message.from_role_and_content("developer", developer),
        Message.from_role_and_content("developer", DeveloperContent()),
        Message.from_role_and_contents("user", [TextContent(text=part) for part in ("t", "", "he")]),
        Message.from_role_and_contents("user", []),
    ]
    writer = _Writer(harmony_utils.get_encoding())
    if writer.render(chat) != stock(chat):
        raise Changed("openai_harmony")
    return writer
