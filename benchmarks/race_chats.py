"""The requests of the serving scoreboard, made of lines of real text in a seeded order."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
TIMED = 15
WORKLOADS = ("small", "long", "agent", "growing", "deep", "sessions")


def _lines(corpus: Path) -> list[str]:
    with corpus.open(encoding="utf-8") as rows:
        lines = (line for row in rows for line in json.loads(row)["text"].split("\n"))
        return [line for line in lines if 20 < len(line) < 2000 and "<|" not in line]


class Chats:
    def __init__(self, english: Path, code: Path) -> None:
        self.lines = {"english": _lines(english), "code": _lines(code)}

    def text(self, rng: random.Random, least: int, most: int, corpus: str = "english") -> str:
        size, text = rng.randint(least, most), ""
        while len(text) < size:
            text += rng.choice(self.lines[corpus]) + "\n"
        return text[:size]

    def plain(self, seed: int, messages: int, size: int) -> Json:
        rng = random.Random(f"plain {seed} {messages}")
        roles = ("user", "assistant")
        return {
            "messages": [
                {"role": roles[n % 2], "content": self.text(rng, size, size)} for n in range(messages)
            ]
        }

    def agent(self, seed: str, calls: int) -> Json:
        """A question, nine tool calls with their results, an answer, and so on.
        More calls only add to the end."""
        rng = random.Random("tools")
        kinds = {"path": "string", "content": "string", "limit": "integer"}
        tools = []
        for n in range(20):
            properties = {
                key: {"type": kind, "description": self.text(rng, 40, 80)} for key, kind in kinds.items()
            }
            parameters = {"type": "object", "properties": properties, "required": ["path"]}
            function = {
                "name": f"tool_{n}",
                "description": self.text(rng, 200, 500),
                "parameters": parameters,
            }
            tools.append({"type": "function", "function": function})
        messages = [{"role": "system", "content": self.text(rng, 6000, 6000)}]
        rng = random.Random(seed)
        for n in range(calls):
            if n % 9 == 0:
                if n:
                    messages.append({"role": "assistant", "content": self.text(rng, 200, 800)})
                messages.append({"role": "user", "content": self.text(rng, 100, 500)})
            arguments = {"path": f"src/part{n}.py", "content": self.text(rng, 20, 400, "code"), "limit": n}
            function = {"name": f"tool_{rng.randrange(20)}", "arguments": json.dumps(arguments)}
            call = {"id": f"c{n:08}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "content": self.text(rng, 200, 1800, "code")}
            )
        return {"messages": messages, "tools": tools}

    def requests(self, workload: str) -> Iterator[Json]:
        """The requests in order. The last TIMED of them are timed."""
        count = range(TIMED + 3)
        return {
            "small": lambda: (self.plain(n, 3, 650) for n in range(TIMED + 40)),
            "long": lambda: (self.plain(n, 51, 2400) for n in count),
            "agent": lambda: (self.agent(f"new {n}", 135) for n in count),
            "growing": lambda: (self.agent("one", 125 + n) for n in count),
            "deep": lambda: (self.agent("deep", 450 + n) for n in count),
            "sessions": lambda: (self.agent(f"session {n % 48}", 135 + n // 48) for n in range(96 + TIMED)),
        }[workload]()
