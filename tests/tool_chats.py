"""Chats whose JSON values type inference would change, and a template that shows every one of them."""

import json

TEMPLATE = (
    "{% if tools is not none %}tools: {{ tools | tojson }}\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}{{ m.get('tool_calls', []) | tojson }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def chat_that_calls(arguments):
    call = {"type": "function", "function": {"name": "book", "arguments": arguments}}
    return [{"role": "user", "content": "héllo"}, {"role": "assistant", "content": "", "tool_calls": [call]}]


RECORDS = [
    {
        "day": "2031-03-09",
        "messages": chat_that_calls({"day": "2031-03-09", "n": 2, "x": None}),
        "tools": [{"name": "book", "parameters": {"n": {"default": None}, "day": {"type": "string"}}}],
    },
    {
        "day": "2031-03-10",
        "messages": chat_that_calls({"n": 2.5, "day": "2031-03-10", "id": 2**70}),
        "tools": [],
    },
    {"day": "2031-03-11", "messages": [{"role": "user", "content": "2031-03-09"}]},
]


def jsonl_of(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()
