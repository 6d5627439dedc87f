"""Checks once that the installed transformers and tokenizers still answer calls as this package does.

Each engine has a probe of its own, for its pipeline. This one is for what lies above: defaults, padding,
truncation, overflow, the columns, the mappings and decoding.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import TokenizersBackend

from vllm_fasttok.core.threads import not_as_use

_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "b", "##b", ".")
_LONG, _SHORT = "a ab b . a b ab a b . a ab", "b [SEP] abb . c b a"
_ALL_COLUMNS = {
    f"return_{column}": True
    for column in ("token_type_ids", "attention_mask", "special_tokens_mask", "offsets_mapping", "length")
}
_OVERFLOW = {
    "is_split_into_words": True,
    "return_overflowing_tokens": True,
    "truncation": True,
    "padding": True,
    "max_length": 16,
    "stride": 1,
}
_ROWS = [[2, 4, 6, 7, 3], [2, 5, 7, 3, 0]]
_CALLS: dict[str, Callable[[Any], Any]] = {
    "one text": lambda t: [t(_SHORT), t.encode(_SHORT), t(_SHORT, "", split_special_tokens=True)],
    "a truncated pair": lambda t: [
        t(_LONG, _SHORT, truncation=strategy, max_length=length, **_ALL_COLUMNS)
        for strategy, length in ((True, 6), ("only_first", 14))
    ],
    "a padded batch": lambda t: [
        t([_LONG, _SHORT], padding=True, pad_to_multiple_of=4, return_tensors=tensors, **_ALL_COLUMNS)
        for tensors in (None, "np")
    ],
    "words and overflow": lambda t: [
        batch := t([_LONG.split()], [_SHORT.split()], **_OVERFLOW, **_ALL_COLUMNS),
        [_alignment(batch, row) for row in range(len(batch["input_ids"]))],
        [(one.tokens, one.sequence_ids, len(one.overflowing)) for one in batch.encodings],
    ],
    "pad": lambda t: [
        t.pad([t(_LONG), t(_SHORT)], pad_to_multiple_of=4, return_tensors=tensors) for tensors in (None, "np")
    ],
    "decoding": lambda t: [
        t.decode(_ROWS[0]),
        t.decode(_ROWS, skip_special_tokens=True),
        t.batch_decode(_ROWS, clean_up_tokenization_spaces=True),
        t.convert_ids_to_tokens(_ROWS[1], skip_special_tokens=True),
    ],
}


@cache
@not_as_use()
def find_difference(accelerate: Callable[[Any], Any]) -> str | None:
    """Why tokenizers must stay on stock, or None."""
    subject = "loading"
    try:
        stock, fast = _small_tokenizer(), accelerate(_small_tokenizer())
        for subject, call in _CALLS.items():  # noqa: B007
            if [*map(_plain, call(fast))] != [*map(_plain, call(stock))]:
                break
        else:
            return None
    except Exception as error:
        subject += f", with {error!r}"
    return f"the installed transformers or tokenizers has changed; a probe differs in {subject}"


def _small_tokenizer() -> TokenizersBackend:
    backend = Tokenizer(models.WordPiece({token: id_ for id_, token in enumerate(_TOKENS)}))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    backend.decoder = decoders.WordPiece(cleanup=False)
    return TokenizersBackend(tokenizer_object=backend, pad_token="[PAD]", sep_token="[SEP]")


def _alignment(batch: Any, row: int) -> list[Any]:
    lists = [batch.tokens(row), batch.word_ids(row), batch.sequence_ids(row)]
    return [
        *lists,
        batch.char_to_token(row, 0, 1),
        batch.token_to_chars(row, 2),
        batch.word_to_tokens(row, 1),
    ]


def _plain(result: Any) -> Any:
    if not isinstance(result, Mapping):
        return result
    return {name: column if type(column) is list else column.tolist() for name, column in result.items()}
