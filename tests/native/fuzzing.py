"""Rounds of fuzzing, each on its own tokenizers. scripts/fuzz runs this; a round's seed repeats it."""

import argparse
import json
import os
import random
import shutil
from functools import partial
from itertools import count

from tests.core.normalizer_cases import hard_texts
from tests.core.parity import hard_text
from tests.native.differential import fuzz_files
from tests.native.entries import fuzz_entries
from tests.native.fixtures import family_fixture, random_fixtures
from tests.native.programs import ADDRESS, build, run_program
from tests.support import FAMILIES, ROOT

# For each target: the bytes of choices that precede the text, and the runs of one round.
TARGETS = {
    "fuzz_encode": (9, 30_000),
    "fuzz_decode": (3, 40_000),
    "fuzz_tables": (60, 3000),
    "fuzz_image": (247, 2000),
    "fuzz_json": (0, 200_000),
}
IN_PYTHON = {
    "files": partial(fuzz_files, count=40, damages=12),
    "entries": partial(fuzz_entries, count=10, damages=40),
}
_BUILD_IN_EVERY_RUN = ("fuzz_tables", "fuzz_image")  # too slow with a large vocabulary


def _text_inputs(rng, seed, target, runs):
    texts = [hard_text(rng, rng.choice([5, 30, 90])) for _ in range(runs // 40)]
    for text in [*texts, *hard_texts(runs // 80, seed)]:
        body = text.encode() + b"\xfc\x00 a \xfc\x01" + rng.randbytes(rng.choice([0, 0, 8]))
        yield rng.randbytes(TARGETS[target][0]) + body


def _json_inputs(rng):
    for _ in range(20):
        tokens = [hard_text(rng, 2) for _ in range(4)]
        for model in (
            {"vocab": [[token, -rng.random()] for token in tokens], "unk_id": 0},
            {
                "vocab": dict(zip(tokens, count())),
                "merges": rng.choice([[tokens[:2]], ["a b", "#version 1"]]),
            },
        ):
            config = {"decoder": {"a": [tokens[0], {}]}, "model": model}
            yield json.dumps(config, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1])).encode()


def run_fuzzer(target, fixtures, folder, seed, runs):
    """Starts from generated inputs, and leaves the one that fails in the folder."""
    rng, corpus = random.Random(seed), folder / target
    corpus.mkdir()
    inputs = _json_inputs(rng) if target == "fuzz_json" else _text_inputs(rng, seed, target, runs)
    for number, data in enumerate(inputs):
        (corpus / str(number)).write_bytes(data)
    flags = {"seed": seed + 1, "runs": runs, "max_len": 1500, "artifact_prefix": f"{folder}/", "reload": 0}
    flags |= {"detect_leaks": 0, "rss_limit_mb": 4096}  # leaks are still reported at exit
    arguments = [f"-{name}={value}" for name, value in flags.items()]
    return run_program(ADDRESS, target, corpus, *arguments, env={"FASTTOK_FUZZ_FIXTURES": str(fixtures)})


def cpu_seconds():
    return sum(os.times()[:4])


def run_round(seed, targets):
    """Yields each target as it finishes."""
    folder = ROOT / "build/fuzz" / str(seed)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for target in filter(IN_PYTHON.__contains__, targets):
        IN_PYTHON[target](folder, seed)
        yield target
    if native := [target for target in targets if target in TARGETS]:
        random_fixtures(folder, seed, 24)
        for target in sorted(native, key=lambda target: target not in _BUILD_IN_EVERY_RUN):
            if target not in _BUILD_IN_EVERY_RUN:
                family = FAMILIES[seed % len(FAMILIES)]
                if not (folder / f"{family}.fixture").exists():
                    family_fixture(folder, family, 1000)
            run_fuzzer(target, folder, folder, seed, TARGETS[target][1])
            yield target
    shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(
        prog="scripts/fuzz", description="A failing round stays in build/fuzz/SEED."
    )
    parser.add_argument("--minutes", type=float, default=60, help="of CPU time; a round is never cut short")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the first round")
    parser.add_argument("--target", action="append", choices=[*IN_PYTHON, *TARGETS], help="all by default")
    arguments = parser.parse_args()
    targets = arguments.target or [*IN_PYTHON, *TARGETS]
    for target in TARGETS.keys() & targets:
        build(ADDRESS, target)
    started = cpu_seconds()
    for seed in count(arguments.seed):
        print(f"round {seed}", flush=True)
        for target in run_round(seed, targets):
            print(f"  {target} passed; {cpu_seconds() - started:.0f} s of CPU so far", flush=True)
        if cpu_seconds() - started >= arguments.minutes * 60:
            break


if __name__ == "__main__":
    main()
