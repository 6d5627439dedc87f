"""Requests for the tests and the benchmarks, made of real text."""

import json
import random
from functools import cache

from tests.support import CASES, corpus


@cache
def _lines(name):
    texts = (text for text in corpus(name) if text not in CASES)  # those make far more tokens than prose
    return [line for text in texts for line in text.splitlines() if 20 < len(line) < 2000]


def prose(chars, seed, name="english"):
    """Lines of the corpus in a new order, so that no two seeds share a turn."""
    rng, lines, text = random.Random(seed), _lines(name), ""
    while len(text) < chars:
        text += rng.choice(lines) + "\n"
    return text[:chars]


def chat(chars, seed, turns=9):
    roles = ("user", "assistant")
    messages = [
        {"role": roles[turn % 2], "content": prose(chars // turns, f"{seed}/{turn}")} for turn in range(turns)
    ]
    return {"messages": messages, "max_tokens": 1}


def tool(number):
    properties = {
        name: {"type": kind, "description": prose(60, f"{number}/{name}")}
        for name, kind in (("path", "string"), ("limit", "integer"), ("query", "string"))
    }
    parameters = {"type": "object", "properties": properties, "required": ["path"]}
    function = {"name": f"tool_{number}", "description": prose(200, number), "parameters": parameters}
    return {"type": "function", "function": function}


def agent_chat(seed, steps=100, tools=20):
    """A system prompt, then `steps` times a question, a tool call and its result."""
    messages = [{"role": "system", "content": prose(2000, "system")}]
    for step in range(steps):
        arguments = json.dumps({"path": f"src/{seed}/{step}.py", "limit": step})
        function = {"name": f"tool_{step % tools}", "arguments": arguments}
        call = {"id": f"call{step:05}", "type": "function", "function": function}
        messages += [
            {"role": "user", "content": prose(150, f"{seed}/{step}")},
            {"role": "assistant", "content": prose(100, f"{seed}/{step}/plan"), "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": prose(500, f"{seed}/{step}", "code")},
        ]
    return {
        "messages": messages,
        "tools": [tool(n) for n in range(tools)],
        "tool_choice": "none",
        "max_tokens": 1,
    }
