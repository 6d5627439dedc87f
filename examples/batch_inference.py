"""Batch inference with Ray Data: Parquet -> Tokenize -> vLLM -> Detokenize -> Parquet.

    python examples/batch_inference.py HuggingFaceTB/SmolLM2-135M-Instruct prompts.parquet answers/

The input has a column `prompt` or `messages`. The output adds `tokenized_prompt`, `generated_tokens` and
`generated_text`. The job runs on the cluster at RAY_ADDRESS, or else on a Ray of its own.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import pyarrow as pa

from vllm_fasttok.ray import Detokenize, Tokenize
from vllm_fasttok.ray.driver import private_head_environment


class Generate:
    """Ids in and ids out."""

    def __init__(self, model, max_tokens, engine_args):
        from vllm import LLM, SamplingParams

        self.llm = LLM(model, **engine_args)
        self.sampling = SamplingParams(max_tokens=max_tokens, temperature=0, detokenize=False)

    def __call__(self, table):
        prompts = [{"prompt_token_ids": ids} for ids in table["tokenized_prompt"].to_pylist()]
        replies = self.llm.generate(prompts, self.sampling, use_tqdm=False)
        ids = [list(reply.outputs[0].token_ids) for reply in replies]
        return table.append_column("generated_tokens", pa.array(ids, pa.list_(pa.int32())))


def run(options):
    import ray

    ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False)
    try:
        (
            ray.data.read_parquet(options.input)
            .map_batches(Tokenize(options.model), batch_format="pyarrow")
            .map_batches(
                Generate,
                fn_constructor_args=(options.model, options.max_tokens, options.engine_args),
                batch_format="pyarrow",
                batch_size=1024,
                compute=ray.data.ActorPoolStrategy(size=options.engines),
                num_cpus=0,
                num_gpus=options.gpus_per_engine,
            )
            .map_batches(Detokenize(options.model), batch_format="pyarrow")
            .write_parquet(options.output)
        )
    finally:
        ray.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("input", help="a Parquet file or folder")
    parser.add_argument("output", help="a folder")
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument("--engines", type=int, default=1)
    parser.add_argument("--gpus-per-engine", type=int, default=1, help="0 for vLLM's CPU back end")
    parser.add_argument("--engine-args", type=json.loads, default={}, help="arguments of LLM, as JSON")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        if "RAY_ADDRESS" not in os.environ:  # before Ray is imported
            os.environ.update(private_head_environment(Path(home)))
        run(options)


if __name__ == "__main__":
    main()
