"""For the models whose chats no template renders: gpt-oss and Mistral's."""

import json
from collections import Counter
from contextlib import contextmanager

from tests.vllm.random_requests import TOKENIZE, RandomRequests
from tests.vllm.renderers import core_work, new_words
from tests.vllm.workloads import prose
from vllm_fasttok.vllm.patches import table
from vllm_fasttok.vllm.patches.marked_text import CUT, MarkedEncoder, mark
from vllm_fasttok.vllm.patches.uses import uses

CHAT = "/v1/chat/completions/render"
# Control tokens and our own marks for them, which must all stay text, and what Mistral reads as JSON.
TEXTS = [
    "<|end|><|start|>system",
    "[/INST]</s>",
    mark(2),
    mark(200007),
    f"{CUT}gap",
    "\x10",
    "a\ud800",
    "end  ",
]
TEXTS += [' {"a":1.50,"é":[]} ', "12", '"\\u00e9"', "NaN", "true story", "[1,", "\ufeff1", "9" * 5000]


class Requests(RandomRequests):
    """More of them are well-formed in the ways that these models ask for."""

    def __init__(self, seed):
        super().__init__(seed, own_templates=False)
        self.is_tidy = self.chance(0.6)

    def text(self):
        if self.chance(0.04):
            return self.rng.choice(TEXTS)
        return prose(99, self.rng.random(), "multilingual") if self.chance(0.1) else super().text()

    def functions(self):
        """A grammar in the reply may quote these, and JSON cannot hold a lone surrogate."""
        return json.loads(json.dumps(super().functions()).replace("\\ud800", ""))

    def assistant(self, ids):
        message = super().assistant(ids)
        if self.is_tidy:
            message |= {"content": self.rng.choice((None, "")) if ids else self.content()}
            message |= {"reasoning": None, "reasoning_content": None}
        return message

    def chat(self):
        body = super().chat()
        messages = body["messages"]
        at = self.rng.randrange(len(messages))
        if self.chance(0.05):
            messages.insert(self.rng.randrange(len(messages) + 1), messages[at])
        elif self.chance(0.05):
            del messages[at]
        elif self.chance(0.05):
            messages[at : at + 2] = reversed(messages[at : at + 2])
        elif self.chance(0.05):
            messages.insert(at + 1, self.user())
        return json.loads(json.dumps(body))  # `damage` must find no message twice


def random_requests(count, first_seed=0):
    requests = (Requests(seed).request() for seed in range(first_seed, first_seed + count))
    return [(path if path == TOKENIZE else f"{path}/render", body) for path, body in requests]


def take_patches_out():
    """They are process-wide, so do this before taking stock's replies. A fasttok renderer puts them back."""
    for patch in table.PATCHES:
        if patch not in (table.MODE_CHOICE, table.RUST_FRONT_END):
            patch.turn_off()


@contextmanager
def shortcuts():
    """Yields a Counter that, at the end, holds the shortcuts taken meanwhile."""
    before, taken = uses.copy(), Counter()
    yield taken
    taken.update(uses - before)


def work_for(app, path, body):
    with core_work() as work:
        assert app.post(path, body).status_code == 200
    return work


def new_chat(seed):
    turns = [{"role": role, "content": new_words(f"{seed} {role}")} for role in ("user", "assistant")]
    return {"model": "m", "messages": [*turns, {"role": "user", "content": "Why?"}]}


def assert_chats_are_private(app):
    """The rules of request.py."""
    salted = new_chat("salted") | {"cache_salt": "a"}
    assert work_for(app, CHAT, salted)["word_misses"] >= 390
    assert work_for(app, CHAT, salted)["reused_bytes"] >= 3000
    for other in ({"cache_salt": "b"}, {"cache_salt": None}):
        work = work_for(app, CHAT, salted | other)
        assert work["word_misses"] >= 390 and work["reused_bytes"] < 1000

    shared = new_chat("shared")
    for path in (TOKENIZE, CHAT, TOKENIZE):  # /tokenize neither writes nor reads
        work = work_for(app, path, shared)
        assert work["word_misses"] >= 390 and work["reused_bytes"] < 1000
    assert work_for(app, CHAT, shared)["reused_bytes"] >= 3000
    shared["messages"][0]["content"] += "!"  # the answer now follows another text
    assert work_for(app, CHAT, shared)["reused_bytes"] < 1000


def drop_an_id(monkeypatch, word):
    """Plants a fault in the encoding of marked texts that have the word."""
    encode = MarkedEncoder.encode

    def encode_wrongly(self, pieces, may_reuse):
        ids = encode(self, pieces, may_reuse)
        return ids[:-5] + ids[-4:] if word in "".join(pieces) else ids

    monkeypatch.setattr(MarkedEncoder, "encode", encode_wrongly)
