import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

from tests.ray.workers import HANG_SECONDS
from tests.support import ROOT
from tests.vllm.servers import CHAT_MODEL, ENVIRONMENT

ANSWERS = {"What is the capital of France?": "Paris", "What is the capital of Italy?": "Rome"}


@pytest.mark.vllm
@pytest.mark.engine
def test_batch_inference_from_parquet_to_parquet(tmp_path):
    chats = [[{"role": "user", "content": question}] for question in ANSWERS]
    pq.write_table(pa.table({"number": range(len(chats)), "messages": chats}), tmp_path / "in.parquet")
    engine = json.dumps({"enforce_eager": True, "dtype": "float32", "max_model_len": 256})
    flags = ["--max-tokens", "12", "--gpus-per-engine", "0", "--engine-args", engine]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    environment |= ENVIRONMENT
    script = ROOT / "examples/batch_inference.py"
    command = [sys.executable, script, CHAT_MODEL, tmp_path / "in.parquet", tmp_path / "out", *flags]
    subprocess.run(command, env=environment, check=True, timeout=2 * HANG_SECONDS)

    stock = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    rows = pq.read_table(tmp_path / "out").sort_by("number").to_pylist()
    for row, chat, answer in zip(rows, chats, ANSWERS.values(), strict=True):
        assert row["messages"] == chat
        assert (
            row["tokenized_prompt"]
            == stock.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        )
        assert row["generated_text"] == stock.decode(row["generated_tokens"], skip_special_tokens=True)
        assert answer in row["generated_text"]
