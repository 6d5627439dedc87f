import json
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

from tests.cli.support import ids_in
from tests.ray.workers import HANG_SECONDS
from tests.support import CASES, ROOT, folder_of
from tests.tool_chats import RECORDS, TEMPLATE, jsonl_of
from vllm_fasttok.ray.driver import private_head_environment

PROMPTS = [f"{number} {text}" for number in range(12) for text in CASES]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_nodes")
    (folder / "input").mkdir()
    table = pa.table({"number": range(len(PROMPTS)), "prompt": PROMPTS})
    for start in range(0, len(table), len(CASES)):
        pq.write_table(table[start : start + len(CASES)], folder / f"input/{start:05}.parquet")
    (folder / "chats.jsonl").write_bytes(jsonl_of(RECORDS))
    shutil.copytree(folder_of("smollm2"), folder / "chat_model")
    (folder / "chat_model/chat_template.jinja").write_text(TEMPLATE)
    command = [sys.executable, "-m", "tests.ray.two_nodes", folder_of("gpt2"), folder]
    subprocess.run(
        command, cwd=ROOT, env=private_head_environment(folder), check=True, timeout=2 * HANG_SECONDS
    )
    return folder


def test_a_job_keeps_every_row_when_a_worker_is_killed(folder):
    assert (folder / "killed").exists()
    rows = pq.read_table(folder / "output").sort_by("number").to_pydict()
    stock = transformers.AutoTokenizer.from_pretrained(folder_of("gpt2"))
    assert rows["prompt"] == PROMPTS
    assert rows["tokenized_prompt"] == (ids := stock(PROMPTS)["input_ids"])
    assert rows["generated_text"] == stock.batch_decode(ids, skip_special_tokens=True)
    assert len(set(rows["node"])) == 2
    assert all(rows["native"])


def test_the_example_writes_megatrons_files(folder):
    stock = transformers.AutoTokenizer.from_pretrained(folder_of("gpt2"))
    ended = [prompt.removesuffix(stock.eos_token) + stock.eos_token for prompt in PROMPTS]
    assert [row for shard in sorted(folder.glob("bin/*.bin")) for row in ids_in(shard)] == stock(
        ended
    ).input_ids


def test_the_example_reads_chats_unchanged(folder):
    stock = transformers.AutoTokenizer.from_pretrained(folder / "chat_model")
    assert pq.read_table(folder / "chats").sort_by("day").to_pylist() == [
        {
            "input_ids": stock.apply_chat_template(row["messages"], row.get("tools")).input_ids,
            "day": row["day"],
        }
        for row in RECORDS
    ]


@pytest.mark.parametrize("way", ["initialised", "RAY_ADDRESS"])
def test_a_pool_joins_the_cluster_and_stays_on_its_node(folder, way):
    facts = json.loads((folder / "facts.json").read_text())
    address, node, resources = facts[way]
    assert (address, node) == (facts["address"], facts["node"])
    assert not any(resources.values())
