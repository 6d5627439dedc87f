"""Jobs on a two-node cluster. test_cluster.py runs this in an environment that keeps Ray on loopback."""

import asyncio
import json
import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import ray
from ray.cluster_utils import Cluster

from tests.ray.workers import HANG_SECONDS, started_pool
from tests.support import ROOT
from vllm_fasttok.core.engine import statistics
from vllm_fasttok.ray import Detokenize, Tokenize


class DyingTokenize(Tokenize):
    """The first worker to have tokenized three batches is killed before it returns the third."""

    def __init__(self, model, mark):
        super().__init__(model)
        self.mark, self.batches = mark, 0

    def __call__(self, batch):
        table = super().__call__(batch)
        self.batches += 1
        if self.batches == 3:
            with suppress(FileExistsError):
                self.mark.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        facts = {"node": ray.get_runtime_context().get_node_id(), "native": statistics()["tokens"] > 0}
        for name, value in facts.items():
            table = table.append_column(name, [[value] * len(table)])
        return table


def run_data_job(model, folder):
    ray.data.DataContext.get_current().wait_for_min_actors_s = HANG_SECONDS  # so that both nodes get work
    (
        ray.data.from_arrow([pq.read_table(path) for path in (folder / "input").iterdir()])
        .map_batches(
            DyingTokenize,
            fn_constructor_args=(model, folder / "killed"),
            compute=ray.data.ActorPoolStrategy(size=2),
            resources={"seat": 1},
        )
        .map_batches(
            Detokenize(model, input_column="tokenized_prompt"),
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=1),
        )
        .write_parquet(str(folder / "output"))
    )


def run_training_data_example(model, folder):
    example = runpy.run_path(ROOT / "examples/training_data.py")
    texts = [model, folder / "input", "--column", "prompt", "-o", folder / "bin", "--output-format", "bin"]
    chats = [
        folder / "chat_model",
        folder / "chats.jsonl",
        "--chats",
        "-o",
        folder / "chats",
        "--keep",
        "day",
    ]
    for arguments in (texts, chats):
        example["encode"](example["parse_arguments"]([*map(str, arguments)]))


def pool_placement():
    pool = started_pool(1)
    try:
        return asyncio.run(pool.call("placement"))
    finally:
        pool.close()


def main(model, folder):
    node = {"resources": {"seat": 1, "TPU": 0}, "object_store_memory": 200 << 20, "num_gpus": 0}
    cluster = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False, **node}
    )
    try:
        cluster.add_node(num_cpus=1, **node)
        ray.init(cluster.address)
        run_data_job(model, folder)
        run_training_data_example(model, folder)
        facts = {"address": cluster.address, "node": ray.get_runtime_context().get_node_id()}
        facts["initialised"] = pool_placement()
        ray.shutdown()
        os.environ["RAY_ADDRESS"] = cluster.address
        facts["RAY_ADDRESS"] = pool_placement()
        (folder / "facts.json").write_text(json.dumps(facts))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
