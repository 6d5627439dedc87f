"""Whole jobs as users write them, for the tests and the benchmark.

Each takes a tokenizer and documents, and gives what the job would keep.
"""

import pickle

from transformers import DataCollatorWithPadding

TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {% if message.role == 'assistant' %}"
    "{% generation %}{{ message.content }}{{ eos_token }}{% endgeneration %}"
    "{% else %}{{ message.content }}{% endif %}\n\n{% endfor %}"
)


def chat_of(document):
    third = len(document) // 3
    return [{"role": "user", "content": document[:third]}, {"role": "assistant", "content": document[third:]}]


def assistant_masks(tokenizer, documents):
    options = {"chat_template": TEMPLATE, "return_assistant_tokens_mask": True}
    return [tokenizer.apply_chat_template(chat_of(document), **options).data for document in documents]


def tagging(tokenizer, documents):
    batch = tokenizer([document.split() for document in documents], is_split_into_words=True, truncation=True)
    return batch.data, [batch.word_ids(row) for row in range(len(documents))]


def question_answering(tokenizer, documents):
    batch = tokenizer(
        ["What is this text about?"] * len(documents),
        documents,
        truncation="only_second",
        max_length=128,
        stride=32,
        padding="max_length",
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    return batch.data, [batch.sequence_ids(row) for row in range(len(batch["input_ids"]))]


def tokenize(tokenizer, documents):
    return [tokenizer.tokenize(document) for document in documents]


def mappings(tokenizer, documents):
    batch = tokenizer(documents)
    return [
        (
            batch.char_to_token(row, 100 * at),
            batch.token_to_chars(row, 10 * at),
            batch.word_to_tokens(row, at),
        )
        for row in range(len(documents))
        for at in range(1, 4)
    ]


def leaving_a_worker(tokenizer, documents):
    batch = pickle.loads(
        pickle.dumps(tokenizer(documents, padding=True, truncation=True, return_tensors="pt"))
    )
    return batch.data, batch.word_ids(0)


def collating(tokenizer, documents):
    return DataCollatorWithPadding(tokenizer)(
        [tokenizer(document, truncation=True) for document in documents]
    )


JOBS = (assistant_masks, tagging, question_answering, tokenize, mappings, leaving_a_worker, collating)
