"""Tokenize a dataset with `datasets.map`, in two ways.

    python examples/datasets_map.py [MODEL] [TEXT_FILE]

Each line of the file is a row; without one, this program's own lines are. Needs `pip install datasets`.
"""

import sys
from pathlib import Path

from datasets import Dataset

from vllm_fasttok import AutoTokenizer  # the only line that differs from transformers
from vllm_fasttok.ray import Tokenize  # needs no Ray here


def main(model="google-bert/bert-base-uncased", text_file=__file__):
    tokenizer = AutoTokenizer.from_pretrained(model)
    dataset = Dataset.from_dict({"text": Path(text_file).read_text(encoding="utf-8-sig").splitlines()})

    def tokenize(rows):
        return tokenizer(rows["text"], truncation=True, max_length=512)

    tokenized = dataset.map(tokenize, batched=True)

    # If the ids are all that you need, this is quicker: they never become Python objects.
    stage = Tokenize(model, prompt_column="text", output_column="input_ids", max_length=512)
    on_arrow = dataset.with_format("arrow").map(stage, batched=True).with_format(None)
    assert on_arrow["input_ids"][:] == tokenized["input_ids"][:]

    print(f"{len(tokenized)} rows, {sum(map(len, tokenized['input_ids']))} tokens")


if __name__ == "__main__":
    main(*sys.argv[1:])
