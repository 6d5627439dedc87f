"""Encodes a prompt in which some control tokens must be plain text.

The ids are those of transformers' `sanitize_control_tokens=True`: each piece is encoded by itself, and a
typed token without the added tokens. Where transformers gives up, because the model forms the token from
plain text too, the token is cut in two.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial

from vllm_fasttok.chat.guard import Refused
from vllm_fasttok.chat.guard.finder import Finder
from vllm_fasttok.chat.guard.marks import Piece, cut
from vllm_fasttok.chat.guard.template_text import TemplateText
from vllm_fasttok.chat.guard.vocabulary import Encoded, Vocabulary


class Guard:
    """For one tokenizer and one template."""

    def __init__(self, vocabulary: Vocabulary, template: TemplateText, placeholders: str = "") -> None:
        tokens = vocabulary.control_tokens(template, placeholders)
        self.vocabulary = vocabulary
        self.finder = Finder(tokens, template)
        self._tokens = {number: token for token, number in tokens.items() if number != vocabulary.unknown_id}
        # If so, the finder is not enough, and every prompt must go through `cut_at_disguised`.
        self.has_disguises = vocabulary.can_be_disguised(self._tokens)

    def cut_at_disguised(self, pieces: list[Piece]) -> list[Piece]:
        """Also takes for a typed token each text that gets a control id without spelling its token."""
        if not self.has_disguises:
            return pieces
        parts = [part for piece in pieces for part in self._cut_piece(piece)]
        starts_as_before = pieces[0].text and not parts[0].is_typed_token
        return parts if starts_as_before else [Piece("", False), *parts]

    def encode(self, pieces: list[Piece], with_spans: bool = False, enough: int | None = None) -> Encoded:
        """The ids of a prompt, with nothing added around it. May stop once it has `enough`."""
        as_usual = partial(self.vocabulary.encode, with_spans=with_spans)
        as_text = cache(self.encode_as_text)
        prompt, position = as_usual(pieces[0].text), len(pieces[0].text)
        for text, is_typed_token in pieces[1:]:
            if enough is not None and len(prompt.ids) >= enough:
                break
            encoded = as_text(text) if is_typed_token else self._inside_prompt(as_usual, text)
            prompt.extend(encoded.moved(position) if with_spans else Encoded(encoded.ids, []))
            position += len(text)
        return prompt

    def encode_as_text(self, token: str) -> Encoded:
        """Ids for a typed token, of which none is a control id."""
        encoded = self._inside_prompt(self.vocabulary.encode_bare, token)
        if self._tokens.keys().isdisjoint(encoded.ids):
            return encoded
        if len(token) == 1:
            raise Refused("The chat has a control token that this model cannot encode as text.")
        middle = len(token) // 2
        encoded = self.encode_as_text(token[:middle])
        encoded.extend(self.encode_as_text(token[middle:]).moved(middle))
        return encoded

    def _cut_piece(self, piece: Piece) -> Iterator[Piece]:
        if piece.is_typed_token:
            return iter([piece])
        ids, spans = self.vocabulary.encode(piece.text, with_spans=True)
        found = ((self._tokens.get(number), span) for number, span in zip(ids, spans, strict=True))
        disguised = (span for token, span in found if token and token not in piece.text[slice(*span)])
        return cut(piece.text, disguised)

    def _inside_prompt(self, encode: Callable[[str], Encoded], text: str) -> Encoded:
        """Some pipelines put a space before a text. A newline takes that space, if it keeps its own ids."""
        ids, spans = encode("\n" + text)
        count = len(self.vocabulary.newline)
        if ids[:count] != self.vocabulary.newline:
            return encode(text)
        return Encoded(ids[count:], spans[count:]).moved(-1)
