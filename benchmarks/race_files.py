"""`vllm-fasttok encode` beside gigatoken's file API, as whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from pathlib import Path

import numpy as np

from benchmarks.common import DEFAULT_MODEL, MODEL_HELP, comma_list, print_header, print_row, tokenizer_file
from benchmarks.race import install_peer
from vllm_fasttok.cli.peers import LIBRARIES

GIGATOKEN = """
import sys, gigatoken, numpy
tokenizer = gigatoken.Tokenizer.from_json(open(sys.argv[1], "rb").read())
rows = tokenizer.encode_files(gigatoken.JsonlFileSource([sys.argv[2]]))
if sys.argv[3:]:
    numpy.save(sys.argv[3], rows.layout.content.data)
"""


def seconds_of(command: list[str | Path], **variables: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *command], env=os.environ | variables, check=True)
    return time.perf_counter() - start


def race(parser: ArgumentParser) -> None:
    """Time a JSONL file to ids in a .npy file, from a new process to its end, on all cores.

    Give it some hundreds of MB that do not repeat. The two take turns, and each one's best run counts.
    gigatoken is also timed without saving its ids, which `encode` always does. Files are under TMPDIR.
    """
    parser.add_argument("file", type=Path, help="JSONL with a `text` key")
    parser.add_argument("-t", "--tokenizers", type=comma_list, default=[DEFAULT_MODEL], help=MODEL_HELP)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    peer = str(install_peer(LIBRARIES["gigatoken"].requirement))
    print_header(
        "tokenizer", "seconds: first run, later", "gigatoken: saving, not", "later runs' ratio to both"
    )
    for name in options.tokenizers:
        model = tokenizer_file(name)
        with tempfile.TemporaryDirectory() as folder:
            our_ids, peer_ids = Path(folder, "ours.npy"), Path(folder, "peer.npy")
            ours = ["-m", "vllm_fasttok.cli", "encode", model, options.file, "-o", our_ids, "-q"]
            ours.append("--no-special-tokens")
            theirs = ["-c", GIGATOKEN, model, options.file]
            first = seconds_of(ours, FASTTOK_CACHE_DIR=f"{folder}/cache")
            runs = []
            for _ in range(options.runs):
                our_ids.unlink()
                peer_ids.unlink(missing_ok=True)
                runs.append(
                    (
                        seconds_of(ours, FASTTOK_CACHE_DIR=f"{folder}/cache"),
                        seconds_of([*theirs, peer_ids], PYTHONPATH=peer),
                        seconds_of(theirs, PYTHONPATH=peer),
                    )
                )
            same = np.array_equal(np.load(our_ids, mmap_mode="r"), np.load(peer_ids, mmap_mode="r"))
        later, saving, not_saving = np.min(runs, axis=0)
        print_row(
            Path(name).name + " IDS DIFFER" * (not same),
            f"{first:.2f}, {later:.2f}",
            f"{saving:.2f}, {not_saving:.2f}",
            f"{saving / later:.2f}, {not_saving / later:.2f}",
        )
