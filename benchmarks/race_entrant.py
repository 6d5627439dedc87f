"""One library's turn in the race, in a process of its own. It takes a Turn as JSON, and prints a Result.

A peer's folder comes first on the path and may hold another tokenizers, so this imports next to nothing.
"""

import hashlib
import json
import os
import sys
import time
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from vllm_fasttok.cli.peers import LIBRARIES, OURS, STOCK, Job

BATCH_DOCUMENTS = 256
SHORT_CHARACTERS = 200
CHAT_TURNS = 24
SAMPLED = 8  # one text in this many is compared, and timed for stock, which is slow and steady


class Turn(NamedTuple):
    library: str
    tokenizer_file: str
    corpus_file: str
    workload: str
    megabytes: float
    ids_file: str  # where stock, which runs first, leaves the ids that all decode


class Result(NamedTuple):
    speed: float  # MB of text a CPU second
    digest: str  # of the results for a sample


def read_documents(corpus: str | Path, megabytes: float) -> list[str]:
    texts, size = [], 0
    with open(corpus, encoding="utf-8") as lines:
        for line in lines:
            texts.append(json.loads(line)["text"])
            size += len(texts[-1].encode())
            if size >= megabytes * 1e6:
                break
    return texts


def conversations(texts: list[str], tokenizer_file: str) -> list[str]:
    """Growing prompts, whose turns are set apart by one of the model's special tokens."""
    added = json.loads(Path(tokenizer_file).read_bytes())["added_tokens"]
    marker = next(token["content"] for token in added if token["special"])
    turns = [f"{marker}user\n{text[:2000]}\n" for text in texts]
    return [
        "".join(turns[start : end + 1])
        for start in range(0, len(turns), CHAT_TURNS)
        for end in range(start, min(start + CHAT_TURNS, len(turns)))
    ]


def pieces(items: Any, length: int) -> list[Any]:
    return [items[start : start + length] for start in range(0, len(items), length)]


def cpu_seconds(call: Callable[[Any], Any], warm_up: list[Any], timed: list[Any]) -> float:
    for item in warm_up:
        call(item)
    start = time.process_time()
    for item in timed:
        call(item)
    return time.process_time() - start


def measure(turn: Turn) -> Result:
    library, workload = turn.library, turn.workload
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    job = Job(turn.tokenizer_file, one_core=True, reuse=workload == "chat")
    encode, encode_batch, decode = LIBRARIES[library].load(job)
    texts = read_documents(turn.corpus_file, turn.megabytes)
    if workload == "short":
        texts = [piece for text in texts for piece in pieces(text, SHORT_CHARACTERS)]
    if workload == "chat":
        texts = conversations(texts, turn.tokenizer_file)

    inputs: list[Any] = texts
    if workload == "decode":
        if library == STOCK and not Path(turn.ids_file).exists():
            Path(turn.ids_file).write_text(json.dumps([encode(text) for text in texts]))
        inputs = json.loads(Path(turn.ids_file).read_text())
    quarter = len(texts) // 4
    step = SAMPLED if library == STOCK else 1
    warm_up, timed = inputs[:quarter:step], inputs[quarter::step]
    size = sum(len(text.encode()) for text in texts[quarter::step])

    in_batches = workload in ("array", "bulk")
    if in_batches:
        if workload == "bulk" and library != STOCK:
            warm_up += timed
        # Our ids must exist when the clock stops.
        call = (lambda batch: encode_batch(batch).ids) if library == OURS else encode_batch
        seconds = cpu_seconds(call, [warm_up], pieces(timed, BATCH_DOCUMENTS))
    else:
        seconds = cpu_seconds(decode if workload == "decode" else encode, warm_up, timed)

    digest, sample = hashlib.sha256(), inputs[quarter::SAMPLED]
    if workload == "decode":
        digest.update("".join(map(decode, sample)).encode())
    else:
        rows = list(map(encode, sample))
        assert all(type(ids) is list for ids in rows), "encode must return lists"
        if in_batches and library == OURS:
            assert encode_batch(sample).tolist() == rows, "a batch differs from single calls"
        for ids in rows:
            digest.update(array("I", ids))
    return Result(size / seconds / 1e6, digest.hexdigest())


if __name__ == "__main__":
    print(json.dumps(measure(Turn(*json.loads(sys.argv[1])))))
