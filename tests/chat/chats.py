"""Seeded random calls of apply_chat_template: from well-formed agent chats to ones with wrong types."""

import json

WORDS = [
    *(
        "the",
        "weather",
        "in",
        "Paris",
        "42",
        " ",
        "\n",
        "\n\n",
        "\t",
        "é",
        "你好",
        "🙂",
        "\x00",
        "\x7f",
        "\u2028",
    ),
    *('"', "'", "\\", "<b>&", "{{ 1 }}", "%s", "{0}", "<think>", "</think>", "/no_think", "/think"),
    *("<tool_response>", "</tool_response>", "<|im_end|>", "<|channel|>"),
]
WRONG_VALUES = [None, "", "text", 0, 1, 2.5, True, False, [], {}, ["a", 1], {"a": None}, [{}], [None]]
TEMPLATE_OPTIONS = {
    "enable_thinking": [True, False, None],
    "thinking": [True, False],
    "reasoning_effort": ["low", "high", None],
    "clear_thinking": [True, False],
    "preserve_thinking": [True, False],
    "thinking_budget": [0, 512, -1],
    "builtin_tools": [["browser", "python"], ["code_interpreter", "tool_0"]],
    "tools_in_user_message": [True, False],
    "add_vision_id": [True],
    "functions": ["[]"],
    "datetime": ["1 May"],
    "language": ["fr"],
    "date_string": ["1 May"],
    "documents": [[{"title": "A", "text": "b"}], []],
}


def text(rng):
    return "".join(rng.choice(WORDS) + " " * rng.randrange(2) for _ in range(rng.randrange(8)))


def json_value(rng, depth=2):
    kind = rng.randrange(7 if depth else 5)
    if kind == 5:
        return [json_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 6:
        return {
            rng.choice(["a", "B", "items", "é"]): json_value(rng, depth - 1) for _ in range(rng.randrange(3))
        }
    return [text(rng), text(rng), rng.randrange(-5, 100), rng.random(), rng.choice([True, False, None])][kind]


def schema(rng, depth=2):
    kind = rng.choice(["string", "integer", "number", "boolean", *["array", "object"] * bool(depth)])
    result = {"type": kind, "description": text(rng)}
    if kind == "array":
        result["items"] = schema(rng, depth - 1)
    elif kind == "object":
        result |= object_schema(rng, depth - 1)
    extras = {"enum": ["a", "b"], "default": json_value(rng, 0), "nullable": True, "type": [kind, "null"]}
    extras["oneOf"] = extras["anyOf"] = [{"type": "string"}, {"type": "integer"}]
    return result | {key: value for key, value in extras.items() if rng.random() < 0.06}


def object_schema(rng, depth):
    names = rng.sample(["path", "Limit", "unit", "type"], rng.randrange(4))
    return {
        "type": "object",
        "properties": {name: schema(rng, depth) for name in names},
        "required": names[:1],
    }


def tool(rng, number):
    function = {"name": f"tool_{number}", "description": text(rng), "parameters": object_schema(rng, 2)}
    return function if rng.random() < 0.1 else {"type": "function", "function": function}


def content(rng, has_parts):
    if not has_parts or rng.random() < 0.3:
        return text(rng)
    media = [{"type": "image"}, {"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "video"}]
    parts = [{"type": "text", "text": text(rng)} for _ in range(rng.randrange(1, 3))]
    return rng.sample(media, rng.random() < 0.3) + parts


def tool_call(rng):
    arguments = {name: json_value(rng) for name in rng.sample(["path", "Limit", "unit"], rng.randrange(4))}
    if rng.random() < 0.1:
        arguments = json.dumps(arguments)
    function = {"name": f"tool_{rng.randrange(3)}", "arguments": arguments}
    return {"id": f"call{rng.randrange(10**5):05}", "type": "function", "function": function}


def assistant(rng, has_parts):
    message = {"role": "assistant", "content": content(rng, has_parts)}
    for field in ("reasoning_content", "thinking", "reasoning"):
        if rng.random() < 0.15:
            message[field] = rng.choice([text(rng), text(rng), None])
    return message


def messages(rng, has_calls):
    has_parts, chat = rng.random() < 0.2, []
    if rng.random() < 0.5:
        chat.append({"role": rng.choice(["system"] * 5 + ["developer"]), "content": content(rng, has_parts)})
    for _ in range(rng.randrange(1, 4)):
        chat.append({"role": "user", "content": content(rng, has_parts)})
        for _ in range(rng.randrange(3) * has_calls):
            calls = [tool_call(rng) for _ in range(rng.choice([1, 1, 1, 2, 3]))]
            chat.append(
                assistant(rng, has_parts) | {"tool_calls": calls} | rng.choice([{}, {}, {"content": None}])
            )
            for call in calls:
                name = call["function"]["name"]
                chat.append({"role": "tool", "tool_call_id": call["id"], "name": name, "content": text(rng)})
        chat.append(assistant(rng, has_parts))
    return chat[:-1] if rng.random() < 0.5 else chat


def spoil(rng, data):
    """Removes one item, at any depth, or gives it a value of another type."""
    while data:
        key = rng.choice(list(data)) if isinstance(data, dict) else rng.randrange(len(data))
        if isinstance(data[key], dict | list) and data[key] and rng.random() < 0.85:
            data = data[key]
        elif rng.random() < 0.4:
            del data[key]
            return
        else:
            data[key] = json.loads(json.dumps(rng.choice(WRONG_VALUES))) if rng.random() < 0.9 else ("a",)
            return


def random_call(rng):
    """Keyword arguments for apply_chat_template."""
    has_tools = rng.random() < 0.6
    call = {"conversation": messages(rng, has_tools)}
    if has_tools:
        call["tools"] = [tool(rng, number) for number in range(rng.randrange(4))]
    for _ in range(rng.choice([0, 0, 0, 0, 0, 1, 1, 3])):
        spoil(rng, call[rng.choice(list(call))])
    call |= {name: rng.choice(values) for name, values in TEMPLATE_OPTIONS.items() if rng.random() < 0.12}
    shape = rng.random()
    if shape < 0.02:
        call["conversation"] = rng.choice([[], [[]]])
    elif shape < 0.08:
        call["conversation"] = [call["conversation"], messages(rng, has_tools)]
    if rng.random() < 0.1:
        call["continue_final_message"] = rng.choice([True, True, True, "reasoning_content"])
    else:
        call["add_generation_prompt"] = rng.random() < 0.6
    return call
