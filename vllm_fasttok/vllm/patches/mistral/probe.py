"""A chat that shows whether mistral_common, for which no digest of vLLM can vouch, still writes as we do."""

from typing import Any


def probe_chat(version: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The messages and the tools. They have every kind of plain turn, before and after the last question."""
    parts = [{"type": "text", "text": text} for text in ("[INST] t", "", "he ")]
    arguments = ['{"a":"\\u00e9", "b":[1.50]}', {"é": None}, "", "no JSON"]
    results = [' {"a":1}', parts, "", "1 é\n"]
    calls = [
        {"id": f"abcdefgh{number}", "type": "function", "function": {"name": "f-1", "arguments": each}}
        for number, each in enumerate(arguments)
    ]
    step = [
        {"role": "assistant", "content": "So  " if version >= 7 else "", "tool_calls": calls},
        *(
            {"role": "tool", "tool_call_id": call["id"], "content": each, "name": "f-1"}
            for call, each in zip(calls, results, strict=True)
        ),
    ]
    messages: list[Any] = [{"role": "system", "content": "Be brief. "}, {"role": "user", "content": "Hi"}]
    for question in (parts, "", "Why? "):
        messages += [*step, {"role": "assistant", "content": parts}, {"role": "user", "content": question}]
    messages += [*step, {"role": "user", "content": "Well"}, *step, *step]
    return messages, [{"type": "function", "function": {"name": "f-1", "parameters": {}}}]
