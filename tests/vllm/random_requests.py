"""Seeded requests to every chat endpoint: mostly valid, often odd, sometimes broken."""

import copy
import json
import random

from tests.vllm.workloads import prose

CHAT, MESSAGES, RESPONSES, TOKENIZE = "/v1/chat/completions", "/v1/messages", "/v1/responses", "/tokenize"

# These show all that a template can see, in its order. vLLM wraps texts in parts for the second.
SHOWS_ALL = "{{ messages | tojson }}{{ tools | tojson }}"
SHOWS_PARTS = (
    SHOWS_ALL + "{% for message in messages %}{% for part in message.content %}{% endfor %}{% endfor %}"
)

TEXTS = ["", " ", "Hi", "two\nlines", "é 東京 🙂", '"\\\t\x00\u2028', "<|im_end|>", "<think>a</think>b"]
TEXTS += ["x-anthropic-billing-header: a\nrest"]
ARGUMENTS = [
    "",
    "{}",
    '{"b": 1, "a": [2.50, null], "b": 1e2}',
    '{"n": 123456789012345678901234567890}',
    ' {"é": "\\u00e9"} ',
]
ODD_ARGUMENTS = ['{"x": NaN}', '{"x": 1e400}', '{"x": "\\ud800"}', "[1]", "null", "{", "\ufeff{}", {"a": 1}]
INPUTS = [{"b": 1.0, "a": "é"}, {}, None, {"n": [1 << 70, 1e22, None, True], "s": {"\x7f": '"\n🙂'}}]
WRONG = [
    None,
    1,
    1.5,
    True,
    "",
    "wrong",
    "\ud800",
    [],
    ["a"],
    [1],
    {},
    {"type": "text"},
    float("nan"),
    1 << 70,
]
KEYS = [
    "name",
    "content",
    "refusal",
    "tool_calls",
    "tool_call_id",
    "reasoning",
    "task",
    "index",
    "type",
    "extra",
]


class RandomRequests:
    """With `own_templates` a request may bring a template, which the server must trust."""

    def __init__(self, seed, model="m", own_templates=True):
        self.rng, self.model, self.own_templates = random.Random(seed), model, own_templates

    def request(self, paths=(CHAT, CHAT, MESSAGES, RESPONSES, TOKENIZE)):
        """A path and the bytes of a body."""
        path = self.rng.choice(paths)
        make = {CHAT: self.chat, MESSAGES: self.anthropic, RESPONSES: self.responses, TOKENIZE: self.chat}[
            path
        ]
        body = {"model": self.model} | make()
        if self.chance(0.35):
            self.damage(body)
        return path, self.encoded(body)

    def chance(self, share):
        return self.rng.random() < share

    def maybe(self, share, **fields):
        return fields if self.chance(share) else {}

    def shuffled(self, fields):
        return dict(self.rng.sample(list(fields.items()), len(fields)))

    def text(self):
        return (
            self.rng.choice(TEXTS)
            if self.chance(0.25)
            else prose(self.rng.choice((20, 200)), self.rng.random())
        )

    def content(self, kind="text"):
        if self.chance(0.75):
            return self.text()
        return [self.shuffled({"type": kind, "text": self.text()}) for _ in range(self.rng.randrange(4))]

    def arguments(self):
        return self.rng.choice(ODD_ARGUMENTS if self.chance(0.05) else ARGUMENTS)

    def functions(self):
        schema = {"type": "object", "properties": {"path": {"type": "string", "description": self.text()}}}
        names = [f"tool_{number}" for number in range(self.rng.choice((0, 0, 1, 3)))]
        return [
            {"name": name, "parameters": schema, **self.maybe(0.8, description=self.text())}
            | self.maybe(0.1, strict=self.chance(0.5))
            for name in names
        ]

    def steps(self):
        """For each turn of the assistant, the ids of its tool calls."""
        return [
            [f"call{turn:03}{number:02}" for number in range(self.rng.choice((0, 1, 1, 2)))]
            for turn in range(self.rng.choice((0, 1, 2, 4, 30 if self.chance(0.2) else 3)))
        ]

    def chat(self):
        messages = [{"role": self.rng.choice(("system", "system", "developer")), "content": self.content()}]
        messages = [*messages[: self.chance(0.5)], self.user()]
        for ids in self.steps():
            messages.append(self.assistant(ids))
            messages += [{"role": "tool", "tool_call_id": id_, "content": self.content()} for id_ in ids]
            messages += [self.user()] * (not ids)
        body = {"messages": [self.shuffled(message) for message in messages], "max_tokens": 1}
        if functions := self.functions():
            body["tools"] = [self.shuffled({"type": "function", "function": each}) for each in functions]
            named = {"type": "function", "function": {"name": "tool_0"}}
            body |= self.maybe(0.4, tool_choice=self.rng.choice(("auto", "none", "required", named)))
        if self.own_templates:
            body |= self.maybe(0.5, chat_template=self.rng.choice((SHOWS_ALL, SHOWS_PARTS)))
        return (
            body | self.options() | self.maybe(0.1, reasoning_effort=self.rng.choice(("low", "high", "none")))
        )

    def user(self):
        return {"role": "user", "content": self.content(), **self.maybe(0.05, name="Ann")}

    def assistant(self, ids):
        message = {
            "role": "assistant",
            **self.maybe(0.9, content=None if self.chance(0.2) else self.content()),
        }
        message |= self.maybe(0.2, reasoning=self.text()) | self.maybe(0.2, reasoning_content=self.text())
        message |= self.maybe(
            0.15, refusal=None, annotations=None, audio=None, function_call=None, reasoning=None
        )
        if ids or self.chance(0.1):
            functions = (self.shuffled({"name": "tool_0", "arguments": self.arguments()}) for _ in ids)
            message["tool_calls"] = [
                self.shuffled({"id": id_, "type": "function", "function": function})
                for id_, function in zip(ids, functions, strict=True)
            ]
        return message

    def options(self):
        variables = self.rng.choice(({"enable_thinking": False}, {"conversation": 1}, {"tokenize": True}))
        return {
            **self.maybe(0.2, cache_salt=self.rng.choice("ab")),
            **self.maybe(0.05, truncate_prompt_tokens=self.rng.randrange(1, 300)),
            **self.maybe(0.05, add_generation_prompt=False, continue_final_message=self.chance(0.5)),
            **self.maybe(0.05, add_special_tokens=True),
            **self.maybe(0.1, chat_template_kwargs=variables),
        }

    def anthropic(self):
        messages = [{"role": "user", "content": self.content()}]
        for ids in self.steps():
            blocks = [{"type": "thinking", "thinking": self.text(), "signature": "s"}] * self.chance(0.3)
            blocks.append({"type": "text", "text": self.text()})
            blocks += [
                {
                    "type": "tool_use",
                    "id": id_,
                    "name": "tool_0",
                    "input": copy.deepcopy(self.rng.choice(INPUTS)),
                }
                for id_ in ids
            ]
            results = [{"type": "tool_result", "tool_use_id": id_, "content": self.content()} for id_ in ids]
            messages += [
                {"role": "assistant", "content": blocks},
                {"role": "user", "content": results or self.content()},
            ]
        tools = [{"name": each["name"], "input_schema": each["parameters"]} for each in self.functions()]
        body = {"messages": messages, "max_tokens": 1, **self.maybe(0.5, system=self.content())}
        return body | self.maybe(bool(tools), tools=tools) | self.maybe(0.2, cache_salt="a")

    def responses(self):
        def said(role):
            message = {"role": role, "content": self.content("input_text"), **self.maybe(0.5, type="message")}
            return message | self.maybe(0.1, id="item") | self.maybe(0.1, status="completed")

        items = [said("developer")] * self.chance(0.2) + [said("user")]
        for turn, ids in enumerate(self.steps()):
            thought = [{"type": "reasoning_text", "text": self.text()}]
            items += [
                {"type": "reasoning", "id": f"rs_{turn}", "summary": [], "content": thought}
            ] * self.chance(0.3)
            answer = [{"type": "output_text", "text": self.text(), "annotations": []}]
            if self.chance(0.3):
                items.append(
                    {"type": "message", "role": "assistant", "content": answer, **self.receipt(turn)}
                )
            elif not ids:
                items.append(said("assistant") | {"content": self.text()})
            for id_ in ids:
                call = {
                    "type": "function_call",
                    "call_id": id_,
                    "name": "tool_0",
                    "arguments": self.arguments(),
                }
                items.append(call | self.receipt(id_))
            items += [
                {"type": "function_call_output", "call_id": id_, "output": self.content("input_text")}
                | self.maybe(0.3, **self.receipt(id_))
                for id_ in ids
            ]
            items += [said("user")] * (not ids)
        items += [{"type": "additional_tools", "role": "developer", "tools": []}] * self.chance(0.03)
        body = {
            "input": self.text() if self.chance(0.05) else [*map(self.shuffled, items)],
            "max_output_tokens": 1,
        }
        body |= self.maybe(0.4, instructions=self.text()) | self.maybe(0.2, cache_salt="a")
        return body | {"tools": [{"type": "function", **each} for each in self.functions()]}

    def receipt(self, name):
        return self.maybe(0.6, id=f"item_{name}", status="completed")

    def damage(self, body):
        """Drop, add or replace one value, anywhere."""
        objects, waiting = [], [body]
        while waiting:
            if isinstance(value := waiting.pop(), dict | list):
                objects += [value] * bool(value)
                waiting += value.values() if isinstance(value, dict) else value
        victim = self.rng.choice(objects)
        if isinstance(victim, list):
            victim[self.rng.randrange(len(victim))] = self.rng.choice(WRONG)
        elif self.chance(0.3):
            del victim[self.rng.choice(list(victim))]
        else:
            victim[self.rng.choice(list(victim) if self.chance(0.6) else KEYS)] = self.rng.choice(WRONG)

    def encoded(self, body):
        text = json.dumps(body, ensure_ascii=self.chance(0.5))
        if not self.chance(0.05):
            return text.encode(errors="surrogatepass")
        odd = [
            f'{{"model": 1, "max_tokens": 1e400, {text[1:]}',
            text[:-1],
            f"\ufeff{text}",
            f"{text} x",
            "[" * 5000,
        ]
        return self.rng.choice(odd).encode(self.rng.choice(("utf-8", "utf-8", "utf-16")), "surrogatepass")
