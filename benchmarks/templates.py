"""Chat templates: apply_chat_template beside stock's, and the Tokenize stage on chats."""

import gc
import json
import statistics
import time
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import transformers
from transformers.utils.chat_template_utils import _cached_compile_jinja_template as compile_with_jinja

from benchmarks.common import MODEL_HELP, comma_list, model_folder, print_header, print_row
from benchmarks.race_chats import Chats, Json
from tests.support import chat_templates, corpus_file
from vllm_fasttok.chat import why_not_compiled
from vllm_fasttok.hf import accelerate

RUNS = 3
SHORT_REPEATS = 20
BATCH_ROWS = 256


def cpu_seconds(call: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The time of one call, and its result."""
    start = time.process_time()
    for _ in range(repeats):
        result = call()
    return (time.process_time() - start) / repeats, result


def long_chats(chats: Chats, seed: int) -> list[Json]:
    """An agent's chat as vLLM passes it, and for templates that refuse that, one of plain turns."""
    agent = chats.agent(f"templates {seed}", 135)
    for message in agent["messages"]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return [agent, chats.plain(seed, 301, 1000) | {"tools": agent["tools"]}]


def speed_up(tokenizers: list[Any], template: str, runs: list[list[Json]], repeats: int) -> float | None:
    """On the first of each run's chats that the template takes. None if it takes none."""
    for alternatives in zip(*runs, strict=True):
        times: list[list[float]] = [[], []]
        for chat in alternatives:
            options = {"chat_template": template, "tools": chat.get("tools"), "tokenize": False}
            calls = [partial(each.apply_chat_template, chat["messages"], **options) for each in tokenizers]
            try:
                (stock_time, expected), (our_time, actual) = (cpu_seconds(call, repeats) for call in calls)
            except Exception:
                break
            assert actual == expected or "strftime_now" in template
            times[0].append(stock_time)
            times[1].append(our_time)
        else:
            return min(times[0]) / min(times[1])
    return None


def templates(parser: ArgumentParser) -> None:
    """Time apply_chat_template(tokenize=False) beside stock's, and compiling beside Jinja's, in CPU time.

    The long chat has 300 messages and 20 tools, and the short one two messages. Each figure is the best of
    three different chats. A template that refuses a chat is left out of that row.
    """
    parser.add_argument("paths", nargs="*", type=Path, help="template files (default: those of the tests)")
    paths = parser.parse_args().paths or chat_templates().values()
    stock = transformers.AutoTokenizer.from_pretrained(model_folder("smollm2"))
    tokenizers = [stock, accelerate(stock)]
    chats = Chats(corpus_file("english"), corpus_file("code"))
    long = [long_chats(chats, seed) for seed in range(RUNS)]
    short = [[chats.plain(seed, 2, 200)] for seed in range(RUNS)]
    why_not_compiled("")  # imports the compiler
    rows: dict[str, dict[str, float | None]] = {"long chat": {}, "short chat": {}, "compiling": {}}
    for path in paths:
        template = path.read_text(encoding="utf-8")
        our_time, reason = cpu_seconds(partial(why_not_compiled, template))
        if reason:
            print(f"{path.stem} is not compiled: {reason}")
            continue
        rows["compiling"][path.stem] = cpu_seconds(partial(compile_with_jinja, template))[0] / our_time
        rows["short chat"][path.stem] = speed_up(tokenizers, template, short, SHORT_REPEATS)
        rows["long chat"][path.stem] = speed_up(tokenizers, template, long, 1)
    print_header("times stock's speed", "templates", "geometric mean", "worst")
    for subject, row in rows.items():
        if ratios := {name: ratio for name, ratio in row.items() if ratio}:
            worst = min(ratios, key=ratios.__getitem__)
            mean = statistics.geometric_mean(ratios.values())
            print_row(subject, len(ratios), f"{mean:.2f}", f"{ratios[worst]:.2f} ({worst})")


def tokenize_chats(parser: ArgumentParser) -> None:
    """Time Tokenize on a JSONL file of chats, beside stock's apply_chat_template row by row, in CPU time.

    Tokenize gets JSON text, as read_chats gives it, and parses it; stock gets parsed rows. Both warm up on
    the first quarter of the rows, and are timed on the rest. Rows that the template refuses are left out.
    """
    from vllm_fasttok.ray import Tokenize

    parser.add_argument("chats", type=Path, help="a JSONL file with messages, and optionally tools")
    parser.add_argument("-m", "--models", type=comma_list, default="qwen3,llama3", help=MODEL_HELP)
    options = parser.parse_args()
    all_rows = [json.loads(line) for line in options.chats.read_bytes().splitlines()]
    print_header("model", "rows", "stock, µs a row", "Tokenize", "ratio")
    for name in options.models:
        stock = transformers.AutoTokenizer.from_pretrained(model_folder(name))
        stage = Tokenize(str(model_folder(name)))
        rows = [row for row in all_rows if is_accepted(stock, row)]
        warm = len(rows) // 4
        time_rows(stock, stage, rows[:warm])
        theirs, ours = time_rows(stock, stage, rows[warm:])
        print_row(name, len(rows) - warm, f"{theirs * 1e6:.0f}", f"{ours * 1e6:.1f}", f"{theirs / ours:.1f}")


def apply(tokenizer: Any, row: Json, **options: Any) -> Any:
    return tokenizer.apply_chat_template(
        row["messages"], row.get("tools"), add_generation_prompt=True, **options
    )


def is_accepted(tokenizer: Any, row: Json) -> bool:
    try:
        apply(tokenizer, row, tokenize=False)
    except Exception:
        return False
    return True


def time_rows(stock: Any, stage: Any, rows: list[Json]) -> tuple[float, float]:
    """Stock's seconds a row, and the stage's."""
    as_text = partial(json.dumps, ensure_ascii=False)
    tools = [None if row.get("tools") is None else as_text(row["tools"]) for row in rows]
    table = pa.table(
        {"messages": [as_text(row["messages"]) for row in rows], "tools": pa.array(tools, "string")}
    )
    batches = [table.slice(start, BATCH_ROWS) for start in range(0, len(rows), BATCH_ROWS)]
    gc.collect()  # a full collection is due after loading, and would fall on one side or the other
    our_time, results = cpu_seconds(lambda: [stage(batch) for batch in batches])
    stock_time, expected = cpu_seconds(lambda: [apply(stock, row, return_dict=False) for row in rows])
    assert pa.concat_tables(results)["tokenized_prompt"].to_pylist() == expected
    return stock_time / len(rows), our_time / len(rows)
