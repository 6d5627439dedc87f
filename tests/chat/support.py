"""Real templates, a pair of tokenizers, and the comparison of their answers."""

import copy
import re
from datetime import datetime
from functools import cache
from typing import NamedTuple
from unittest import mock

import jinja2
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import TokenizersBackend
from transformers.utils import chat_template_utils

from tests.support import chat_templates
from vllm_fasttok.hf import accelerate_in_place


@cache
def real_templates():
    return {name: path.read_text("utf-8") for name, path in chat_templates().items()}


def new_tokenizer(kind=TokenizersBackend):
    """One token for each byte."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({character: n for n, character in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return kind(tokenizer_object=backend, bos_token="<s>", eos_token="</s>", pad_token="<pad>")


@cache
def tokenizers():
    """Stock and accelerated."""
    return new_tokenizer(), accelerate_in_place(new_tokenizer())


class Raised(NamedTuple):
    kind: type
    message: str


def outcome(function, **arguments):
    try:
        result = function(**arguments)
    except MemoryError:
        raise
    except RecursionError:  # its message names the call at which the stack happened to end
        return Raised(RecursionError, "")
    except Exception as error:
        return Raised(type(error), _without_addresses(str(error)))
    return _without_addresses(result) if isinstance(result, str) else result


def _without_addresses(text):
    return re.sub(r"(?i)0x[0-9a-f]{8,}", "0x", text)


class _FixedTime(datetime):
    @classmethod
    def now(cls):
        return cls(2030, 1, 2, 3, 4, 5)


class Comparison(NamedTuple):
    outcome: object
    used_jinja: bool


def compare(template, **call):
    """Asserts that both tokenizers give one result or error, and that the call's data stays as it was."""
    stock, fast = tokenizers()
    call = {"chat_template": template, "tokenize": False} | call
    renders, new_context = [], jinja2.Template.new_context
    with mock.patch.object(chat_template_utils, "datetime", _FixedTime):
        expected = outcome(stock.apply_chat_template, **(left_by_stock := copy.deepcopy(call)))
        spy = lambda *args: renders.append(1) or new_context(*args)  # noqa: E731
        with mock.patch.object(jinja2.Template, "new_context", spy):
            actual = outcome(fast.apply_chat_template, **(left_by_us := copy.deepcopy(call)))
    assert actual == expected, (expected, actual, call)
    # Before 5.22.2 a template can change what it is given, and then does so on both sides.
    assert repr(left_by_us) == repr(left_by_stock) or " at 0x" in repr(call)
    return Comparison(actual, bool(renders))


def compare_compiled(template, **call):
    """Also asserts that Jinja rendered nothing, unless to raise an error. Returns the outcome."""
    result, used_jinja = compare(template, **call)
    assert isinstance(result, Raised) or not used_jinja, (template, call)
    return result
