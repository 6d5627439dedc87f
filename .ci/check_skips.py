"""Fail unless every test with vLLM, Ray or another host library ran in some environment. Takes pytest's JUnit
reports."""

import os
import sys
from xml.etree import ElementTree

WIDE = ("tests.hf.test_libraries.",) if os.environ.get("FASTTOK_TEST_DATA") else ()
FOLDERS = ("tests.vllm.", "tests.ray.", *WIDE)

seen, ran = set(), set()
for report in sys.argv[1:]:
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}".lstrip(".")  # a skipped module has no class name
        seen.add(name)
        if case.find("skipped") is None:
            ran.add(name)

problems = [f"skipped: {name}" for name in sorted(seen - ran) if name.startswith(FOLDERS)]
problems += [
    f"no test ran in {folder}" for folder in FOLDERS if not any(name.startswith(folder) for name in ran)
]
sys.exit("\n".join(problems) or 0)
