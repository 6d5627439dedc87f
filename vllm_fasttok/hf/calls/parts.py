"""The parts of an encoded batch, and the real Encodings that they stand for.

Truncation cuts a text into *slices*. A *part* is one input for the model: the template around one slice of a
text, or of each text of a pair. A text's first part is what a plain call returns, and the others are its
overflow. The core gives a *record* of each, which needs no tokenizer to be read.
"""

from collections.abc import Sequence

from tokenizers import Encoding

from vllm_fasttok.core import _glue

Padding = tuple[
    int, bool, int, int, str
]  # the width, whether on the left, and the token's id, type and string
NO_PADDING: Padding = (0, False, 0, 0, "")


class Part(_glue.Part):
    """Answers the questions that BatchEncoding puts to an Encoding."""

    __slots__ = ()

    def real(self) -> Encoding:
        """An Encoding without overflow."""
        return _encoding(_state(self, ()))


# For code that reads BatchEncoding's private list.
for _name in ("ids", "type_ids", "offsets", "attention_mask", "special_tokens_mask", "n_sequences"):
    setattr(Part, _name, property(lambda part, name=_name: getattr(part.real(), name)))  # type: ignore[misc]


def read_parts(records: Sequence[bytes], padding: Padding) -> list[list[Part]]:
    """The parts of each text or pair."""
    groups: list[list[Part]] = []
    for record in records:
        part = Part(record, padding)
        if part.slices == (0, 0):
            groups.append([part])
        else:
            groups[-1].append(part)
    return groups


def real_encoding(part: Part, group: Sequence[Part]) -> Encoding:
    """The Encoding of one part of a group, with the overflow that stock gives it."""
    if part is not group[0]:
        return _encoding(_later_state(part, group))
    return _encoding(_state(part, [_later_state(later, group) for later in group[1:]]))


def _later_state(part: Part, group: Sequence[Part]) -> bytes:
    """If both texts of a pair overflow, a part with the first slice of one keeps that one's overflow."""
    both_overflow = len(group) > 2 and 0 not in group[2].slices  # by the order of parts: see encode/row.c
    if not both_overflow or 0 not in part.slices:
        return _state(part, ())
    text = 0 if part.slices[0] else 1  # of which the part holds a later slice
    alike = (other for other in group if other.slices[text] == part.slices[text] and other is not part)
    return _state(part, [_state(other, ()) for other in alike])


def _state(part: Part, overflowing: Sequence[bytes]) -> bytes:
    return b'{%b,"overflowing":[%b]}' % (part.state(), b",".join(overflowing))


def _encoding(state: bytes) -> Encoding:
    encoding = Encoding()
    encoding.__setstate__(state)
    return encoding
