"""transformers' own apply_chat_template, run with quicker helpers.

Its code, and that of render_jinja_template, is given a second set of globals. So every rule and error
about the call's arguments stays that of the installed version, and transformers itself is not changed.
"""

from collections.abc import Callable
from functools import update_wrapper, wraps
from types import FunctionType, MethodType
from typing import Any

from transformers import PreTrainedTokenizerBase, tokenization_utils_base
from transformers.utils import chat_template_utils as stock

from vllm_fasttok.chat.budget import refuse_if_timed
from vllm_fasttok.chat.errors import LeftToStock
from vllm_fasttok.chat.templates import Template, template_for
from vllm_fasttok.core._glue import clean_messages, is_plain

# Since 5.22.2, a template sees a plain copy of whatever is passed. Before, it sees the objects themselves.
_MAKES_DATA_PLAIN = hasattr(stock, "_plain_template_data")


class _PlainChat(list[Any]):
    """A list of our own, of messages that are known to be plain."""


_REREADABLE = (list, tuple, _PlainChat, type(None))


def with_compiled_templates(count_fallback: Callable[[str], None]) -> Callable[..., Any]:
    """A twin of PreTrainedTokenizerBase.apply_chat_template, for a known version of transformers."""
    stock_render, stock_compile = stock.render_jinja_template, stock._compile_jinja_template
    quick_render = _with_globals(
        stock_render,
        _compile_jinja_template=_compiled,
        _plain_template_data=_plain,
        _alias_reasoning_fields=_with_reasoning_aliases,
        _render_with_assistant_indices=_render_with_spans,
    )

    @wraps(stock_render)  # the error for a repeated keyword names it
    def render(conversations: Any, **options: Any) -> Any:
        if "fasttok_assistant_spans" in options:  # hf/calls/masks.py makes the masks from them
            spans = options.pop("fasttok_assistant_spans")
            texts, spans[:] = render(conversations, **options | {"return_assistant_tokens_mask": True})
            return texts, spans
        try:
            is_patched = tokenization_utils_base.render_jinja_template is not stock_render
            if is_patched or stock._compile_jinja_template is not stock_compile:
                raise LeftToStock("chat template: transformers is patched")
            if _is_usual(conversations, options):
                return _render_usual(conversations, options), []
            return quick_render(_checked(conversations, options), **options)
        except LeftToStock as reason:
            refuse_if_timed()
            count_fallback(str(reason))
        return tokenization_utils_base.render_jinja_template(conversations, **options)

    return _with_globals(
        PreTrainedTokenizerBase.apply_chat_template,
        render_jinja_template=render,
        _normalize_chat_messages=_normalized,
    )


def _with_globals(function: Any, **replacements: Any) -> Callable[..., Any]:
    twin = FunctionType(function.__code__, function.__globals__ | replacements, None, function.__defaults__)
    return update_wrapper(twin, function)


def _is_usual(conversations: list[Any], options: dict[str, Any]) -> bool:
    """Plain chats, with options for which render_jinja_template has nothing to refuse or convert."""
    tools = options["tools"]
    return (
        {*map(type, conversations)} == {_PlainChat}
        and not (options["return_assistant_tokens_mask"] or options["continue_final_message"])
        and options["documents"] is None
        and (tools is None or (type(tools) is list and {*map(type, tools)} <= {dict}))
        and "messages" not in options
        and is_plain(options)
    )


def _render_usual(chats: list[_PlainChat], options: dict[str, Any]) -> list[str]:
    """Going round render_jinja_template saves a third of the time of a short chat."""
    variables = options.copy()
    del variables["return_assistant_tokens_mask"], variables["continue_final_message"]
    template, texts = _compiled(variables.pop("chat_template")), []
    for chat in chats:
        variables["messages"] = _with_reasoning_aliases(chat)
        texts.append(template.text(variables))
    return texts


def _checked(conversations: Any, options: dict[str, Any]) -> Any:
    """The conversations to render, if all that the template will see is plain, and stock could start over."""
    if "messages" in options:  # the error about two values names the function that got them
        raise LeftToStock("chat template: an error")
    tools, documents = options["tools"], options["documents"]
    if _MAKES_DATA_PLAIN:
        is_known = is_plain(options["add_generation_prompt"])
        for sequence in (tools, documents, *conversations):
            is_known = is_known and type(sequence) in _REREADABLE
    else:
        schemas = [tool for tool in tools if not _is_function(tool)] if type(tools) is list else tools
        is_known = is_plain(conversations) and is_plain(options | {"tools": schemas})
    if not is_known:
        raise LeftToStock("chat template: data that is not plain")
    if _MAKES_DATA_PLAIN and options["continue_final_message"]:  # transformers then edits the last message
        return [chat and [*chat[:-1], stock._plain_template_data(chat[-1])] for chat in conversations]
    return conversations


def _is_function(tool: Any) -> bool:
    """transformers makes a plain schema of it."""
    return isinstance(tool, FunctionType | MethodType)


def _compiled(source: Any) -> Template:
    template = template_for(source)
    if isinstance(template, str):
        raise LeftToStock("chat template: not compiled")
    return template


def _render_with_spans(compiled_template: Template, **variables: Any) -> Any:
    return compiled_template.text_and_spans(variables)


def _normalized(conversation: Any) -> list[Any]:
    if type(conversation) is list and clean_messages(chat := _PlainChat(conversation)):
        return chat
    return stock._normalize_chat_messages(conversation)


def _plain(value: Any) -> Any:
    if type(value) is _PlainChat:
        return list(value)
    return value if is_plain(value) else stock._plain_template_data(value)


def _with_reasoning_aliases(chat: Any) -> list[Any]:
    # Stock runs a generator for each message.
    return [
        _with_aliases(message)
        if type(message) is dict
        and ("reasoning_content" in message or "reasoning" in message or "thinking" in message)
        else message
        for message in chat
    ]


def _with_aliases(message: dict[str, Any]) -> dict[str, Any]:
    for field in ("reasoning_content", "thinking", "reasoning"):
        if (reasoning := message.get(field)) is not None:
            return {"thinking": reasoning, **message, "reasoning_content": reasoning}
    return message
