"""A block of records to a table of ids."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from vllm_fasttok import arrow
from vllm_fasttok.corpus.blocks import Block
from vllm_fasttok.corpus.eos import end_with
from vllm_fasttok.corpus.errors import RowErrors
from vllm_fasttok.corpus.reading import describe_errors, without_rows
from vllm_fasttok.corpus.sources import Source

MASK_COLUMN = "assistant_masks"  # transformers' name, which TRL's trainers read


class Encoded(NamedTuple):
    """A block's good records, and what was wrong with the others."""

    table: pa.Table
    text_bytes: int  # of chats, the bytes of their records
    bad_records: list[str]
    absent: set[str] | None  # see Records


@dataclass(frozen=True)
class BlockEncoder:
    """Any thread may call `encode`."""

    encode_documents: Callable[[Any, RowErrors], list[pa.ListArray]]  # gives the ids, and perhaps masks
    ids_column: str
    eos_id: int | None = None

    def encode(self, source: Source, block: Block) -> Encoded:
        """The table has the ids, any masks, and then the kept columns."""
        records = block.parse()
        known_errors = set(records.errors)
        columns = self.encode_documents(records.documents, records.errors)
        if self.eos_id is not None:
            columns = end_with(self.eos_id, *columns)
        named = dict(zip((self.ids_column, MASK_COLUMN), columns, strict=False))
        table = without_rows(pa.table(named | records.kept), records.errors)

        text_bytes = block.size
        if isinstance(records.documents, pa.Array):
            records.mark_bad_utf8([row for row in records.errors if row not in known_errors])
            skipped_bytes = sum(records.documents[row].as_buffer().size for row in records.errors)
            text_bytes = len(arrow.utf8_of(records.documents)[0]) - skipped_bytes
        return Encoded(table, text_bytes, describe_errors(source, records), records.absent)
