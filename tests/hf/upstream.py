"""Runs transformers' own tokenizer tests on one tokenizer, and writes each outcome as JSON.

    python upstream.py SDIST_FOLDER TOKENIZER_FOLDER stock|fast OUTPUT [TEST...]

It has a process to itself: their package is also called `tests`, and `fast` accelerates every load.
"""

import json
import sys
import unittest
from pathlib import Path

import transformers

from vllm_fasttok.core.engine import statistics
from vllm_fasttok.hf import accelerate_in_place, fallbacks


def accelerate_every_load():
    load = transformers.PreTrainedTokenizerBase.from_pretrained.__func__
    transformers.PreTrainedTokenizerBase.from_pretrained = classmethod(
        lambda *args, **kwargs: accelerate_in_place(load(*args, **kwargs))
    )


def main(sdist, folder, mode, output, *only):
    sys.path.insert(0, sdist)
    from tests.test_tokenization_common import TokenizersBackendTesterMixin, TokenizerTesterMixin

    kind = type(transformers.AutoTokenizer.from_pretrained(folder))
    settings = {"tokenizer_class": kind, "rust_tokenizer_class": kind, "from_pretrained_id": folder}
    tests = [
        test
        for mixin in (TokenizerTesterMixin, TokenizersBackendTesterMixin)
        for test in unittest.defaultTestLoader.loadTestsFromTestCase(
            type(mixin.__name__, (mixin, unittest.TestCase), settings)
        )
        if not only or test.id() in only
    ]
    outcomes = dict.fromkeys((test.id() for test in tests), "passed")
    if mode == "fast":
        accelerate_every_load()
    result = unittest.TextTestRunner().run(unittest.TestSuite(tests))
    for outcome, reports in (("skipped", result.skipped), ("failed", result.failures + result.errors)):
        for test, _ in reports:
            outcomes[getattr(test, "test_case", test).id()] = outcome  # a subtest stands for its test
    report = {"outcomes": outcomes, "ran": result.testsRun, "native calls": statistics()["calls"]}
    Path(output).write_text(json.dumps({**report, "fallbacks": fallbacks()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
