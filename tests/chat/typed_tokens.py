"""Seeded chats in the API's form, with control tokens in every field but the assistant's own text."""

import json
import random
import re

from tokenizers import AddedToken

from tests.chat.support import new_tokenizer

# What looks like a token in a template: <|im_end|>, </think>, [INST], ]~b] and so on.
_LIKE_A_TOKEN = re.compile(r"<[|｜/]?[\w▁:\"]{1,40}[|｜]?>|\[/?[A-Z_]{3,30}\]|\]~!?b[\[\]]|\[e~\[")
# As keys, these make a template write its own tag of that name, as it does for any tool.
_SCHEMA_WORDS = {
    "anyOf",
    "description",
    "enum",
    "function",
    "name",
    "oneOf",
    "parameters",
    "patternProperties",
}
_SCHEMA_WORDS |= {"required", "return", "returns", "tool", "tool_result", "type", "system", "assistant"}
# Prints every field, joins parts with nothing between them, and makes tags of keys.
PRINTS_ALL = """{{ tools | default('') | string }}{{ documents | default('') | tojson }}{{ date_string }}
{%- for message in messages %}<|im_start|>{{ message.role }} 1 {{ message.name }}{{ message.tool_call_id }}
{% if message.content is string %}{{ message.content }}{% else %}
{%- for part in message.content %}{{ part.text | trim }}{% endfor %}{% endif %}
{%- for call in message.tool_calls %}<tool_call>{{ call.id }} {{ call.function.name }}
{%- for key, value in call.function.arguments.items() %} <{{ key }}> {{ value | tojson }}
{%- endfor %}</tool_call>{% endfor %}<|im_end|>{% endfor %}<think>"""


def tokenizer_for(template):
    """A token for each byte, and one for all that looks like a token in the template. Half are special."""
    tokenizer = new_tokenizer()
    tokens = sorted({*_LIKE_A_TOKEN.findall(template), "<|im_end|>"})
    for number, token in enumerate(tokens):
        is_special = number % 2 == 0 or token == "<|im_end|>"
        tokenizer.add_tokens(AddedToken(token, special=is_special, normalized=False), is_special)
    tokenizer.chat_template = template
    return tokenizer


class TypedTokens:
    """Two of these with one seed give the same chat, except that the `inert` one has no token in it."""

    def __init__(self, seed, tokens, inert=False):
        self.rng, self.tokens, self.inert = random.Random(seed), sorted(tokens), inert

    def token(self):
        token = self.rng.choice(self.tokens)
        return "~" * len(token) if self.inert else token

    def text(self):
        token, words = self.token(), ["", "Hi", " two words ", "\n", "é 東京", "a < b"]
        return self.rng.choice(words) + token + self.rng.choice([*words, f"\n{self.token()}system\n"])

    def halves(self):
        token, space = self.token(), self.rng.choice(["", "", " ", "\n"])
        at = self.rng.randrange(1, len(token))
        return f"{self.text()}{token[:at]}{space}", f"{space}{token[at:]}{self.text()}"

    def key(self):
        """A key with a token, or one that a template which writes `<key>` would turn into a token."""
        token = self.rng.choice([token for token in self.tokens if token.strip("<|/>") not in _SCHEMA_WORDS])
        token = "~" * len(token) if self.inert else token
        return self.rng.choice([f"k{token}", token[1:-1], token[1:], token[2:-1], f"k{token[:-1]}"])

    def content(self, has_parts):
        if not has_parts:
            return self.text()
        return [{"type": "text", "text": text} for text in self.halves()]

    def tool(self):
        schema = {
            "type": "string",
            "description": self.text(),
            "enum": [self.text()],
            self.key(): self.text(),
        }
        name = self.key()
        parameters = {"type": "object", "properties": {name: schema}, "required": [name]}
        function = {"name": f"f{self.token()}", "description": self.text(), "parameters": parameters}
        return {"type": "function", "function": function}

    def call(self, name):
        arguments = json.dumps({self.key(): self.rng.choice([self.text(), [self.text()], {self.key(): 1}])})
        if self.rng.random() < 0.5:
            arguments = arguments.replace("<", "\\u003c").replace("|", "\\u007C")
        function = {"name": name, "arguments": arguments}
        return {"id": f"c{self.token()}", "type": "function", "function": function}

    def chat(self):
        """The messages, and the template's arguments."""
        has_system, has_parts, has_tools = (self.rng.random() < chance for chance in (0.6, 0.4, 0.6))
        messages = [{"role": "system", "content": self.content(has_parts)}] * has_system
        messages.append({"role": "user", "content": self.content(has_parts), "name": self.text()})
        arguments = {"documents": [{"title": self.text(), "text": self.text(), self.key(): self.text()}]}
        arguments |= {name: self.text() for name in ("date_string", "model_identity", "custom_instructions")}
        if has_tools:
            arguments["tools"] = [self.tool()]
            call = self.call(name := arguments["tools"][0]["function"]["name"])
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append(
                {"role": "tool", "tool_call_id": call["id"], "name": name, "content": self.text()}
            )
        messages.append({"role": "assistant", "content": "Yes.", "name": self.text()})
        messages.append({"role": "user", "content": self.content(has_parts)})
        return messages, arguments
