"""Libraries that load or hold their own tokenizer give the same results once it is accelerated in place."""

import numpy as np
import pytest
from transformers import AutoModelForCausalLM, LlamaConfig

from tests.hf.jobs import TEMPLATE, chat_of
from tests.hf.support import TEXT, alignment, load_stock, natively
from tests.support import folder_of, sample_texts, wide
from vllm_fasttok import AutoTokenizer, accelerate_in_place
from vllm_fasttok.hf import describe

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


library = pytest.importorskip  # only .venv-render has them


@pytest.fixture(scope="module")
def texts():
    return [text[:400] for text in sample_texts(60_000) if len(text) > 400][:6]


def test_the_argument_itself_is_accelerated_and_earlier_handles_still_edit_it():
    stock, tokenizer = load_stock("bert-uncased"), load_stock("bert-uncased")
    handles = [one.backend_tokenizer.normalizer for one in (stock, tokenizer)]
    assert accelerate_in_place(tokenizer) is tokenizer and describe(tokenizer).startswith("native")
    for handle in handles:
        handle.lowercase = False
    with natively():
        assert alignment(tokenizer(TEXT)) == alignment(stock(TEXT))


@wide
def test_sentence_transformer(texts):
    model = library("sentence_transformers").SentenceTransformer(EMBEDDER, device="cpu")
    expected = model.encode(texts)
    accelerate_in_place(model.tokenizer)
    with natively():
        assert np.array_equal(model.encode(texts), expected)


@wide
def test_cross_encoder(texts):
    model = library("sentence_transformers").CrossEncoder(RERANKER, device="cpu")
    pairs = [("What is this about?", text) for text in texts]
    expected = model.predict(pairs)
    accelerate_in_place(model.tokenizer)
    with natively():
        assert np.array_equal(model.predict(pairs), expected)


@wide
def test_trl_trains_on_the_assistants_tokens(texts, tmp_path):
    library("accelerate")
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    def first_batch(tokenizer):
        tokenizer.chat_template = TEMPLATE
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        trainer = SFTTrainer(
            AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **sizes)),
            SFTConfig(str(tmp_path), assistant_only_loss=True, use_cpu=True, bf16=False, report_to=[]),
            train_dataset=Dataset.from_dict({"messages": [*map(chat_of, texts)]}),
            processing_class=tokenizer,
        )
        batch = trainer.data_collator([*trainer.train_dataset])
        return {name: column.tolist() for name, column in batch.items()}

    expected = first_batch(load_stock("smollm2"))
    assert {label == -100 for label in expected["labels"][0]} == {True, False}
    with natively():
        assert first_batch(accelerate_in_place(load_stock("smollm2"))) == expected


@wide
def test_langchain_splitter(texts):
    kind = library("langchain_text_splitters").RecursiveCharacterTextSplitter

    def chunks(tokenizer):
        return kind.from_huggingface_tokenizer(tokenizer, chunk_size=40, chunk_overlap=5).split_text(
            " ".join(texts)
        )

    expected = chunks(load_stock("gpt2"))
    with natively():
        assert len(expected) > 5 and chunks(AutoTokenizer.from_pretrained(folder_of("gpt2"))) == expected
