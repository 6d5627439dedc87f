"""What the guard needs of a tokenizer: its added tokens, and encoding with and without them."""

from typing import Any, NamedTuple

from tokenizers import Tokenizer, normalizers

from vllm_fasttok.chat.guard.chats import ROLES
from vllm_fasttok.chat.guard.marks import Span
from vllm_fasttok.chat.guard.template_text import TemplateText

_RARE_CHARACTERS = "\U0010fffd \U00013000 \U00012000"
_ROLE_WORDS = [form for role in ROLES for form in (role, role.upper(), role.title())]


class Encoded(NamedTuple):
    ids: list[int]
    spans: list[Span]  # each id's characters; may be empty unless they were asked for

    def moved(self, distance: int) -> "Encoded":
        spans = [(max(start + distance, 0), end + distance) for start, end in self.spans]
        return Encoded(self.ids, spans)

    def extend(self, more: "Encoded") -> None:
        self.ids.extend(more.ids)
        self.spans.extend(more.spans)


class Vocabulary:
    """Of a tokenizer that is backed by tokenizers, or by tiktoken as Kimi's is."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._added = tokenizer.added_tokens_decoder
        self._ids = {token.content: number for number, token in self._added.items()}
        self._special = {token.content for token in self._added.values() if token.special}
        self._bare: Tokenizer | None = None  # the pipeline without its added tokens
        if tokenizer.is_fast:
            backend = tokenizer.backend_tokenizer
            self._bare = Tokenizer(backend.model)
            self._bare.normalizer = backend.normalizer
            self._bare.pre_tokenizer = backend.pre_tokenizer
        else:  # tiktoken may have special tokens that transformers does not list
            unlisted = tokenizer.model.special_tokens_set - self._ids.keys()
            self._special |= unlisted
            self._ids |= {token: tokenizer.model.encode_single_token(token) for token in unlisted}
        self.newline = self.encode("\n").ids
        self.added_around = self._find_added_around()
        # Only if the model needs it for rare characters. Others name their EOS as the unknown token.
        is_needed = tokenizer.unk_token_id in self.encode_bare(_RARE_CHARACTERS).ids
        self.unknown_id = tokenizer.unk_token_id if is_needed else None

    def control_tokens(self, template: TemplateText, placeholders: str) -> dict[str, int]:
        """The special tokens, those in the placeholders of media, and those that the model lists or else
        that the template writes."""
        listed = getattr(self._tokenizer, "chat_control_tokens", None)  # since transformers 5.27
        if listed is None:
            listed = self._tokenizer.init_kwargs.get("chat_control_tokens")

        def is_written(token: str) -> bool:
            if listed is not None:
                return token in listed
            return template.writes(token) or any(template.writes_around(token, word) for word in _ROLE_WORDS)

        return {
            token: number
            for token, number in self._ids.items()
            if token in self._special
            or ((is_written(token) or token in placeholders) and not self._is_ordinary(token))
        }

    def can_be_disguised(self, tokens: dict[int, str]) -> bool:
        """Whether a text that does not spell one of the tokens could get its id: by being normalized into
        it, or because the model forms the token by itself, after normalizing."""
        if self._bare is None:
            return False
        normalizer = self._bare.normalizer
        is_empty = normalizer is None or (
            isinstance(normalizer, normalizers.Sequence) and not len(normalizer)
        )
        return any(
            (self._added[number].normalized and not is_empty) or number in self.encode_bare(token).ids
            for number, token in tokens.items()
        )

    def encode(self, text: str, with_spans: bool = False, **options: Any) -> Encoded:
        """As the tokenizer does, with nothing added around the text."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False} | options
        if not with_spans:
            return Encoded(self._tokenizer(text, **options)["input_ids"], [])
        encoding = self._tokenizer(text, return_offsets_mapping=True, **options)
        return Encoded(encoding["input_ids"], encoding["offset_mapping"])

    def encode_bare(self, text: str) -> Encoded:
        """Without looking for added tokens."""
        if self._bare is None:
            return self.encode(text, split_special_tokens=True)
        encoding = self._bare.encode(text)
        return Encoded(encoding.ids, encoding.offsets)

    def _is_ordinary(self, token: str) -> bool:
        """Some vocabularies have white space and single digits among their added tokens."""
        return token.isspace() or (len(token) == 1 and self._ids[token] in self.encode_bare(token).ids)

    def _find_added_around(self) -> tuple[list[int], list[int]]:
        """The ids that `add_special_tokens` puts before and after a text."""
        text = self.encode("a").ids
        whole = self.encode("a", add_special_tokens=True).ids
        start = next(at for at in range(len(whole)) if whole[at : at + len(text)] == text)
        return whole[:start], whole[start + len(text) :]
