"""The part of `check` that says whether the chat template is compiled, and compares its text with stock's."""

import os
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from operator import eq
from typing import Any

from vllm_fasttok.cli import model
from vllm_fasttok.cli.outcomes import outcome

_SHOWN_CHARACTERS = 40


def check_templates(name: str) -> bool:
    """Prints a line for each of the model's templates. False if one differs from stock."""
    if os.path.isfile(name):
        print("template: none in a tokenizer.json; give the model's folder to check it")
        return True
    # Here, since importing transformers takes seconds.
    from vllm_fasttok.corpus.pretrained import load_tokenizer

    with model.explaining(name):
        tokenizer = load_tokenizer(name)
    templates = getattr(tokenizer, "chat_template", None)
    if not templates:
        print("template: none")
        return True
    if not isinstance(templates, dict):
        return _check("template:", tokenizer, templates)
    verdicts = [_check(f"template {key}:", tokenizer, source) for key, source in templates.items()]
    return all(verdicts)


def _check(label: str, tokenizer: Any, source: str) -> bool:
    from transformers import PreTrainedTokenizerBase

    from vllm_fasttok.chat import why_not_compiled
    from vllm_fasttok.hf.chatting import NativeChatting

    reason = why_not_compiled(source) if isinstance(tokenizer, NativeChatting) else "the tokenizer is stock's"
    if reason:
        print(f"{label} not compiled, since {reason}")
        return True
    rendered = refused = 0
    for subject, call in _built_in_chats():
        renders = [
            partial(kind.apply_chat_template, tokenizer, chat_template=source, tokenize=False, **call)
            for kind in (NativeChatting, PreTrainedTokenizerBase)
        ]
        ours, stock = map(outcome, renders)
        if ours != stock:  # the template may print the time, which may just have changed
            ours, stock = map(outcome, renders)
        if ours != stock:
            print(f"{label} compiled, and DIFFERENT on {subject}")
            _show(str(ours), str(stock))
            return False
        rendered += isinstance(stock, str)
        refused += not isinstance(stock, str)
    print(f"{label} compiled; equals stock's text on {rendered} built-in chats, and its error on {refused}")
    return True


def _show(ours: str, stock: str) -> None:
    equal_characters = len([*takewhile(bool, map(eq, ours, stock))])
    start = max(equal_characters - _SHOWN_CHARACTERS, 0)
    end = start + 2 * _SHOWN_CHARACTERS
    print(f"  from character {start:,}\n    fasttok: {ours[start:end]!a}\n    stock:   {stock[start:end]!a}")


def _built_in_chats() -> Iterator[tuple[str, dict[str, Any]]]:
    """What each chat shows, and its arguments."""
    text = ' It\'s "21 °C" <b>&\\ in 東京 🙂\n'
    system, user, answer = ({"role": role, "content": text} for role in ("system", "user", "assistant"))
    part = {"type": "text", "text": text}
    picture = {"role": "user", "content": [{"type": "image"}, part]}
    properties = {
        "city": {"type": "string", "description": text},
        "days": {"type": "integer", "description": ""},
    }
    parameters = {"type": "object", "properties": properties, "required": ["city"]}
    tools = [
        {"type": "function", "function": {"name": "weather", "description": text, "parameters": parameters}}
    ]
    function = {"name": "weather", "arguments": {"city": text, "days": 2, "more": [1.5, None, {"a": True}]}}
    call = {"id": "call00001", "type": "function", "function": function}
    result = {"role": "tool", "tool_call_id": call["id"], "name": "weather", "content": text}
    chats: dict[str, list[Any]] = {
        "one question": [user],
        "a conversation": [system, user, answer, user],
        "reasoning": [user, answer | {"reasoning_content": text}, user],
        "reasoning in the text": [user, answer | {"content": f"<think>{text}</think>{text}"}, user],
        "content parts": [picture, answer | {"content": [part]}, picture],
        "a tool call": [system, user, answer | {"content": "", "tool_calls": [call]}, result, answer, user],
        "parallel calls": [user, answer | {"content": None, "tool_calls": [call, call]}, result, result],
        "missing and wrong fields": [{"role": "user"}, {"role": "assistant", "content": 1}],
    }
    variants: dict[str, dict[str, Any]] = {
        "": {},
        ", with tools": {"tools": tools, "add_generation_prompt": True},
        ", without thinking": {"enable_thinking": False, "add_generation_prompt": True},
        ", continued": {"continue_final_message": True},
    }
    for subject, messages in chats.items():
        for variant, options in variants.items():
            yield subject + variant, {"conversation": messages} | options
