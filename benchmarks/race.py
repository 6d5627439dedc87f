"""The scoreboard for text to ids."""

import json
import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from itertools import product
from pathlib import Path

from benchmarks import common
from benchmarks.common import comma_list, print_header, print_row
from benchmarks.race_entrant import Result, Turn
from tests.support import CORPORA, DATA, ROOT, available
from vllm_fasttok.cli.peers import LIBRARIES, OURS, STOCK

PUBLISHED = ("gpt2", "llama3", "qwen3", "deepseek-v3", "gpt-oss", "gemma3", "xlm-roberta", "bert-uncased")
BOARD = available(*PUBLISHED) + ([] if DATA else ["mistral-tekken", "mistral-v1"])
WORKLOADS = ("list", "short", "array", "bulk", "chat", "decode")
CONTENDER = 0.6  # a peer below this share of the fastest one's speed runs only once
TURN_SECONDS = 120

Results = dict[str, Result | None]  # by library; None where it cannot do the job


def race(parser: ArgumentParser) -> int:
    """Race vllm-fasttok against its peers on the same text, in one run.

    Each library gets a fresh process pinned to one core. It warms up on the first quarter of the documents
    and is timed once on the rest, so every timed document is new to it, as in a server. The libraries take
    turns for --runs rounds, and each one's best counts. Peers are installed with pip into build/peers.

    `!` marks results that differ from those of tokenizers 0.23, and `-` a job that the library cannot do. The
    ratio is fasttok over the fastest peer, right or wrong. It is 0 where fasttok itself is wrong.

    Workloads, in MB of text a second:
      list    one document to list[int], the call that vLLM makes
      short   the same on pieces of 200 characters
      array   a batch of 256 documents to the library's cheapest container
      bulk    the same on its second pass over the text, with the warm caches of a long job
      chat    a conversation encoded again after each turn, with reuse on
      decode  one document's ids to str
    """
    peers = [name for name in LIBRARIES if name not in (STOCK, OURS)]
    parser.add_argument("-t", "--tokenizers", type=comma_list, default=BOARD, help=common.MODEL_HELP)
    parser.add_argument("-c", "--corpora", type=comma_list, default=CORPORA, help=common.CORPUS_HELP)
    parser.add_argument("-w", "--workloads", type=comma_list, default=["list"])
    parser.add_argument("-p", "--peers", type=comma_list, default=peers, help=f"of {', '.join(peers)}")
    parser.add_argument("--megabytes", type=float, default=6)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--must-run", type=comma_list, default=[], help="fail if such a peer gives no figure")
    common.add_targets(parser)
    options = parser.parse_args()
    if unknown := (set(options.peers) - set(peers)) | (set(options.workloads) - set(WORKLOADS)):
        parser.error(f"unknown peers or workloads: {', '.join(sorted(unknown))}")

    libraries = [STOCK, *options.peers, OURS]
    print_header("workload", "tokenizer", "corpus", *libraries, "ratio")
    ratios = []
    for workload, name, corpus in product(options.workloads, options.tokenizers, options.corpora):
        files = [
            str(Path(path).absolute()) for path in (common.tokenizer_file(name), common.corpus_path(corpus))
        ]
        with tempfile.TemporaryDirectory() as scratch:
            turn = Turn(STOCK, *files, workload, options.megabytes, f"{scratch}/ids.json")
            results = _run_rounds(libraries, turn, options.runs)
        if lost := [peer for peer in options.must_run if not results.get(peer)]:
            sys.exit(f"{', '.join(lost)} did not run on {name}, so the ratio would flatter fasttok")
        expected, ours = results[STOCK].digest, results[OURS]
        ratios.append(ours.speed / _fastest_peer(results) if ours and ours.digest == expected else 0)
        cells = [_cell(result, expected) for result in results.values()]
        print_row(workload, name, Path(corpus).stem, *cells, f"{ratios[-1]:.2f}")
    return common.verdict(ratios, "the fastest peer", options)


def _cell(result: Result | None, expected_digest: str) -> str:
    if not result:
        return "-"
    return f"{result.speed:.1f}" + ("" if result.digest == expected_digest else "!")


def _fastest_peer(results: Results) -> float:
    return max(result.speed for library, result in results.items() if result and library != OURS)


def _run_rounds(libraries: list[str], turn: Turn, rounds: int) -> Results:
    """Each library's best result."""
    results = {library: _run(turn._replace(library=library)) for library in libraries}
    if not results[STOCK]:
        sys.exit(f"tokenizers 0.23 could not run {turn.workload} on {turn.tokenizer_file}")
    cutoff = CONTENDER * _fastest_peer(results)
    contenders = [
        name for name, result in results.items() if result and (name == OURS or result.speed >= cutoff)
    ]
    for library in contenders * (rounds - 1):
        best, again = results[library], _run(turn._replace(library=library))
        if again and again.digest == best.digest:
            results[library] = best._replace(speed=max(best.speed, again.speed))
        else:
            results[library] = best._replace(digest="unsteady")
    return results


def _run(turn: Turn) -> Result | None:
    environment = dict(os.environ, RAYON_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    if requirement := LIBRARIES[turn.library].requirement:
        environment["PYTHONPATH"] = str(install_peer(requirement))
    command = [sys.executable, "-m", "benchmarks.race_entrant", json.dumps(turn)]
    try:
        done = subprocess.run(
            command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=TURN_SECONDS
        )
    except subprocess.TimeoutExpired:
        return None
    if done.returncode:
        if turn.library in (OURS, STOCK):
            print(done.stderr, file=sys.stderr)
        return None
    return Result(*json.loads(done.stdout.splitlines()[-1]))


def install_peer(requirement: str) -> Path:
    """Each peer has a folder of its own, since their dependencies conflict."""
    folder = ROOT / "build/peers" / f"{requirement}-{sys.implementation.cache_tag}"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--target", folder]
        done = subprocess.run([*pip, requirement], capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"could not install {requirement}; choose other --peers\n{done.stderr}")
    return folder
