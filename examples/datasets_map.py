"""Tokenize a dataset with `datasets.map`.

    python examples/datasets_map.py [MODEL] [TEXT_FILE]

Each line of the file is a row; without one, this program's own lines are. Needs `pip install datasets`.
"""

import sys
from pathlib import Path

from datasets import Dataset

from vllm_fasttok import AutoTokenizer  # the only line that differs from transformers


def main(model="google-bert/bert-base-uncased", text_file=__file__):
    tokenizer = AutoTokenizer.from_pretrained(model)
    dataset = Dataset.from_dict({"text": Path(text_file).read_text(encoding="utf-8-sig").splitlines()})

    def tokenize(rows):
        return tokenizer(rows["text"], truncation=True, max_length=512)

    tokenized = dataset.map(tokenize, batched=True)
    print(f"{len(tokenized)} rows, {sum(map(len, tokenized['input_ids']))} tokens")


if __name__ == "__main__":
    main(*sys.argv[1:])
