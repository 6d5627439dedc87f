"""Training data with Ray Data: what `vllm-fasttok encode --eos` does, on a cluster.

    python examples/training_data.py openai-community/gpt2 'corpus/**/*.jsonl.zst' -o ids/ --output-format bin
    python examples/training_data.py HuggingFaceTB/SmolLM2-135M-Instruct chats/ -o ids/ --chats

The inputs and the output must be where every worker can reach them. The job runs on the cluster at
RAY_ADDRESS, or else on a Ray of its own.
"""

import argparse
import os
import tempfile
from pathlib import Path

import vllm_fasttok.ray as stages  # imports Ray only when one of its names is used
from vllm_fasttok import AutoTokenizer
from vllm_fasttok.ray.driver import private_head_environment


def encode(options):
    """The job, on the Ray that this process has joined."""
    if options.chats:
        records = stages.read_chats(options.inputs, skip_bad=options.skip_bad)
        column = {"messages_column": options.column or "messages"}
        column["chat_template_kwargs"] = {"add_generation_prompt": False}
    else:
        records = stages.read_corpus(
            options.inputs, column=options.column, keep=options.keep, skip_bad=options.skip_bad
        )
        column = {"prompt_column": options.column or "text", "eos": True}
    tokenize = stages.Tokenize(
        options.model, output_column="input_ids", eos_token=options.eos_token, **column
    )

    def to_ids(table):  # so that the text never enters Ray's object store
        return tokenize(table).select(["input_ids", *options.keep])

    ids = records.map_batches(to_ids, batch_format="pyarrow", batch_size=None)
    ids.context.execution_options.preserve_order = True
    if options.output_format == "parquet":
        ids.write_parquet(options.output, mode="error", compression="none", use_dictionary=False)
    else:
        vocab_size = len(AutoTokenizer.from_pretrained(options.model))
        stages.write_ids(
            ids, options.output, format=options.output_format, column="input_ids", vocab_size=vocab_size
        )


def parse_arguments(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("inputs", nargs="+", help="files, folders, quoted globs or URIs")
    parser.add_argument("-o", "--output", required=True, help="a new folder")
    parser.add_argument("--output-format", choices=["parquet", "bin", "npy"], default="parquet")
    parser.add_argument("--column", help="default: text, or messages for chats")
    parser.add_argument("--chats", action="store_true", help="the inputs are JSONL files of chats")
    parser.add_argument(
        "--eos-token", help="default: the tokenizer's eos_token for texts, and none for chats"
    )
    parser.add_argument("--keep", action="append", default=[], help="a column to copy to Parquet")
    parser.add_argument("--skip-bad", action="store_true", help="log records that cannot be read, and go on")
    options = parser.parse_args(arguments)
    if options.keep and options.output_format != "parquet":
        parser.error("--keep needs Parquet as the output")
    return options


def main():
    options = parse_arguments()
    with tempfile.TemporaryDirectory() as home:
        if "RAY_ADDRESS" not in os.environ:  # before Ray is imported
            os.environ.update(private_head_environment(Path(home)))
        import ray

        # Ray gives each core a worker, so a worker needs no threads of its own.
        one_thread = {"env_vars": {"FASTTOK_THREADS": "1"}}
        ray.init(os.environ.get("RAY_ADDRESS", "local"), include_dashboard=False, runtime_env=one_thread)
        try:
            encode(options)
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main()
