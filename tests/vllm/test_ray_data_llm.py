"""The manual's ray.data.llm snippet, around a real engine."""

import json
import re
import subprocess
import sys

import pytest
import transformers

from tests.ray.workers import HANG_SECONDS
from tests.support import ROOT
from tests.vllm.servers import CHAT_MODEL, ENVIRONMENT, HAS_ENGINE
from vllm_fasttok.ray.driver import private_head_environment

pytestmark = [pytest.mark.engine, pytest.mark.skipif(not HAS_ENGINE, reason="needs vLLM's CPU engine")]

ANSWERS = {"What is the capital of France?": "Paris", "What is the capital of Italy?": "Rome"}
JOB = """
import json, pathlib, sys
import ray

model, rows, output = sys.argv[1:]
ray.init("local", num_cpus=4, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
replies = generate(
    ray.data.from_items(json.loads(rows), override_num_blocks=1),
    model,
    max_tokens=12,
    placement_group_config={"bundles": [{"CPU": 1}]},
    engine_kwargs={"enforce_eager": True, "dtype": "float32", "max_model_len": 256},
)
rows = sorted(replies.take_all(), key=lambda row: row["id"])
replies = [(list(map(int, row["generated_tokens"])), row["generated_text"]) for row in rows]
pathlib.Path(output).write_text(json.dumps(replies))
ray.shutdown()
"""


def test_the_manuals_snippet(tmp_path):
    blocks = re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/ray.md").read_text(), re.MULTILINE | re.DOTALL
    )
    (snippet,) = [block for block in blocks if "ray.data.llm" in block]
    rows = [
        {"id": number, "messages": [{"role": "user", "content": question}]}
        for number, question in enumerate(ANSWERS)
    ]
    command = [sys.executable, "-c", snippet + JOB, CHAT_MODEL, json.dumps(rows), tmp_path / "replies.json"]
    environment = private_head_environment(tmp_path) | ENVIRONMENT
    subprocess.run(command, env=environment, check=True, timeout=2 * HANG_SECONDS)

    stock = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    replies = json.loads((tmp_path / "replies.json").read_text())
    for (ids, text), answer in zip(replies, ANSWERS.values(), strict=True):
        assert text == stock.decode(ids, skip_special_tokens=True)
        assert answer in text
