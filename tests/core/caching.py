"""What the tests of the cache on disk share."""

import json
import os
import subprocess
import sys

from tests.support import ROOT


def start_process(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, env=os.environ | environment)


def result_of(process):
    """The JSON that it prints."""
    output, _ = process.communicate()
    assert process.returncode == 0
    return json.loads(output)


def small_file(path, a_id=0):
    """A tokenizer.json whose size does not depend on `a_id`, which is 0 or 1."""
    model = {"type": "BPE", "vocab": {"a": a_id, "b": 1 - a_id, "ab": 2}, "merges": [["a", "b"]]}
    path.write_text(json.dumps({"added_tokens": [], "model": model}))
    return path
