"""Compiled templates, and the cache of them, which is all that outlives a call."""

import logging
import threading
from functools import cache
from itertools import accumulate
from typing import Any

import jinja2
from transformers.utils import chat_template_utils

from vllm_fasttok.chat.budget import deadline
from vllm_fasttok.chat.compile import Program, Spans, compile_template
from vllm_fasttok.chat.errors import LeftToStock, Unsupported
from vllm_fasttok.chat.runtime import Runtime

# The cache's budget, in characters of source and generated code. Each entry counts for at least the second.
MOST_CHARACTERS = 1 << 23
_LEAST_CHARACTERS = 1 << 14
_LONGEST_SOURCE = 1 << 20

# What a template can raise. Others, such as the TimeoutError of a signal's handler, must end the call.
_TEMPLATE_ERRORS = (
    jinja2.TemplateError,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NameError,
    RecursionError,
    TypeError,
    ValueError,
)
_FAILED = "chat template: an error"


class Template:
    """Stands in for Jinja's Template, on plain data."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def render(self, **variables: Any) -> str:
        return self.text(variables)

    def text(self, variables: dict[str, Any]) -> str:
        try:
            return "".join(self._program.run(variables, deadline.get(), None))
        except _TEMPLATE_ERRORS:
            raise LeftToStock(_FAILED) from None

    def text_and_spans(self, variables: dict[str, Any]) -> tuple[str, Spans]:
        """A span is the start and end of the text of a {% generation %} block."""
        if not self._program.has_exact_spans:
            raise LeftToStock("chat template: a nested generation block")
        spans: Spans = []
        try:
            pieces = self._program.run(variables, deadline.get(), spans)
            offsets = [0, *accumulate(map(len, pieces))]
            return "".join(pieces), [(offsets[start], offsets[end]) for start, end in spans]
        except _TEMPLATE_ERRORS:
            raise LeftToStock(_FAILED) from None


_templates: dict[str, Template | str] = {}  # a string is the reason for leaving a template on Jinja
_sizes: dict[str, int] = {}
_lock = threading.Lock()


def template_for(source: Any) -> Template | str:
    """The compiled template, or the reason why there is none."""
    if type(source) is not str or len(source) > _LONGEST_SOURCE:
        return "its size or type"
    if known := _templates.get(source):
        return known
    if deadline.get():
        return "it is not compiled yet"
    template, size = _compile(source)
    with _lock:
        _templates[source] = template
        _sizes[source] = max(len(source) + size, _LEAST_CHARACTERS)
        while sum(_sizes.values()) > MOST_CHARACTERS:
            oldest = next(iter(_sizes))
            _templates.pop(oldest, None)
            del _sizes[oldest]
    return template


def _compile(source: str) -> tuple[Template | str, int]:
    try:
        program = compile_template(source, _runtime())
    except Unsupported as construct:
        reason = f"the compiler does not take {construct}"
    except (*_TEMPLATE_ERRORS, SyntaxError, MemoryError) as error:  # Python's parser raises the last two
        reason = f"compiling it raised {type(error).__name__}"
    else:
        return Template(program), program.size
    logging.getLogger("vllm_fasttok").warning("fasttok leaves a chat template on Jinja: %s", reason)
    return reason, 0


@cache
def _runtime() -> Runtime:
    """transformers makes an environment for each template, but they are all alike."""
    return Runtime(chat_template_utils._cached_compile_jinja_template("").environment)
