"""vllm-fasttok check: the pipeline, and whether its results equal stock's."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterable
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import tokenizers

from vllm_fasttok.cli import model
from vllm_fasttok.cli.check_template import check_templates
from vllm_fasttok.cli.inputs import find_inputs
from vllm_fasttok.cli.outcomes import outcome
from vllm_fasttok.core.tokenizer import Tokenizer
from vllm_fasttok.corpus.reading import read_texts


class Difference(NamedTuple):
    """What was compared, and the two results."""

    subject: str
    ours: Any
    stock: Any


def hard_cases() -> list[str]:
    """Texts on which tokenizers tend to go wrong."""
    lines = files(__package__).joinpath("cases.jsonl").read_bytes().splitlines()
    return [json.loads(line)["text"] for line in lines]


def run(options: Namespace) -> int:
    """Print the comparison, and return the exit status."""
    sources, read_options = find_inputs(options)
    tokenizer, stock = model.load(options.model)
    print(f"model:    {options.model}")
    print(f"pipeline: {tokenizer.describe()}")
    if not tokenizer.is_native:
        print("native:   no, so ids and decoded text are stock's own")
        return 0 if check_templates(options.model) else 1
    print("native:   yes")

    equal = check_templates(options.model)
    equal &= _report("built-in cases", [hard_cases() + _added_token_cases(stock)], tokenizer, stock)
    for source in sources:
        equal &= _report(source.name, read_texts(source, read_options), tokenizer, stock)
    return 0 if equal else 1


def _added_token_cases(stock: tokenizers.Tokenizer) -> list[str]:
    """The first and the last hundred added tokens, each beside letters, spaces and itself."""
    added = [token.content for token in stock.get_added_tokens_decoder().values()]
    first, others = added[:100], added[100:]
    return [f"{token}a {token} b\n{token}{token}" for token in first + others[-100:]]


def _report(
    name: str, batches: Iterable[list[str]], tokenizer: Tokenizer, stock: tokenizers.Tokenizer
) -> bool:
    differs = partial(compare, tokenizer, stock)
    count = 0
    for texts in batches:
        if texts and differs(texts):
            start, end = smallest_run(differs, texts)
            print(f"{name}: DIFFERENT in document {count + start + 1:,}")
            _show(differs, texts[start:end])
            return False
        count += len(texts)
    print(f"{name}: ids and decoded text equal stock's in all {count:,} documents")
    return True


def _show(differs: Callable[[list[str]], Difference | None], texts: list[str]) -> None:
    if len(texts) == 1:
        start, end = smallest_run(lambda piece: differs([piece]), texts[0])
        texts = [texts[0][start:end]]
    print(f"  smallest piece: {', '.join(map(ascii, texts))}")
    if difference := differs(texts):
        print(f"  {difference.subject}")
        print(f"    fasttok: {difference.ours!a}\n    stock:   {difference.stock!a}")


def compare(tokenizer: Tokenizer, stock: tokenizers.Tokenizer, texts: list[str]) -> Difference | None:
    """The first difference, through single and batch calls. Failing where stock fails is no difference."""

    def encode_on_stock(text: str, special: bool) -> list[int]:
        return stock.encode(text, add_special_tokens=special).ids

    for special in (False, True):
        subject = f"ids {'with' if special else 'without'} special tokens"
        try:
            expected = [row.ids for row in stock.encode_batch_fast(texts, add_special_tokens=special)]
            batched = outcome(lambda flag: tokenizer.encode_batch(texts, flag).tolist(), special)
        except Exception:
            batched = expected = [outcome(encode_on_stock, text, special) for text in texts]
        for text, ids in zip(texts, expected, strict=True):
            if (ours := outcome(tokenizer.encode, text, special)) != ids:
                return Difference(subject, ours, ids)
        if batched != expected:
            return Difference(f"{subject}, in a batch", batched, expected)
    for ids in expected:
        if not isinstance(ids, list):  # stock failed on this text
            continue
        for skip in (False, True):
            ours, theirs = outcome(tokenizer.decode, ids, skip), outcome(stock.decode, ids, skip)
            if ours != theirs:
                return Difference(
                    f"decoded text {'without' if skip else 'with'} special tokens", ours, theirs
                )
    return None


def smallest_run(fails: Callable[[Any], Any], items: Any) -> tuple[int, int]:
    """Bounds of a failing run of the failing `items`, from which neither end can be dropped."""
    start, end = 0, len(items)
    step = end // 2
    while step:
        if end - start > step and fails(items[start : end - step]):
            end -= step
        elif end - start > step and fails(items[start + step : end]):
            start += step
        else:
            step //= 2
    return start, end
