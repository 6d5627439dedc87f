"""From Jinja's syntax tree to a Python function.

`survey` finds what the template as a whole allows, and `scopes` which Python variable a name stands for. The
generator is one object, built up in layers:

    Expressions -> Filters -> Output -> Bodies -> Loops, Macros -> Statements

The only text of a template in generated code is the repr of its constants: variables are numbered, and the
names of methods come from fixed lists.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from vllm_fasttok.chat.compile.statements import Statements
from vllm_fasttok.chat.compile.survey import Survey
from vllm_fasttok.chat.errors import Unsupported
from vllm_fasttok.chat.runtime import Runtime

_LONGEST_CODE = 1 << 21

Spans = list[tuple[int, int]]


class Program(NamedTuple):
    # From variables, a deadline and a list for the spans of generation blocks, to the pieces of the text.
    # The spans count pieces.
    run: Callable[[dict[str, Any], float | None, Spans | None], list[str]]
    has_exact_spans: bool
    size: int


def compile_template(source: str, runtime: Runtime) -> Program:
    """Raises Unsupported, or whatever Jinja raises for a faulty template."""
    tree = runtime.stock.parse(source)
    writer = Statements(runtime, Survey(tree, runtime.stock.globals))
    code = writer.write_template(tree)
    runtime.stock.compile(tree)  # what Jinja cannot compile must not render
    if len(code) > _LONGEST_CODE:
        raise Unsupported("its size")
    names = runtime.names | writer.constants
    exec(compile(code, "<compiled chat template>", "exec"), names)
    return Program(names.pop("run"), writer.has_exact_spans, len(code))
