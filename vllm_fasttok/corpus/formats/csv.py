"""CSV and TSV with a header, quoted as Excel and Python's csv quote them.

A field may hold newlines, so a block must end at a newline outside quotes. Where quotes are regular (see
`_regular_quotes`), counting them finds one, and Arrow parses the block. Anything else is left to Python's
csv, which is slower, but names the line of a bad row and goes on after it.
"""

import csv
import io
import re
import string
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from vllm_fasttok import arrow
from vllm_fasttok.corpus import blocks, json_records, table_records
from vllm_fasttok.corpus.blocks import Block, LineBuffer, ReadOptions, Records, why_not_text
from vllm_fasttok.corpus.content import Content
from vllm_fasttok.corpus.errors import CorpusError, RowErrors, convert_each

_SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(rb"sep=.\s*")
_MAX_SNIFFED = 4096  # Sniffer takes quadratic time


class _Header(NamedTuple):
    names: list[str]
    separator: str
    is_spaced: bool  # whether a space follows each separator, as in `id, text`


class _Row(NamedTuple):
    fields: list[str]
    lines: range  # counted from the block's first, which is 0
    error: csv.Error | None

    @property
    def is_blank(self) -> bool:
        return not self.error and not any(field.strip(string.whitespace) for field in self.fields)


def read(content: Content, options: ReadOptions, usual_separator: str) -> Iterator[Block]:
    """Every value is text, as it stands. Rows whose fields are all blank are left out."""
    csv.field_size_limit(max(csv.field_size_limit(), blocks.MAX_DOCUMENT_BYTES))
    buffer = LineBuffer(content.chunks())
    header = None
    while buffer.read_more():
        header = header or _take_header(buffer, options, usual_separator)
        if header:
            size, is_regular = _whole_rows(buffer, header)
            data, lines = buffer.take(size)
            if data:
                yield Block(partial(_parse, data, lines.start, is_regular, header, options), size)


def _take_header(buffer: LineBuffer, options: ReadOptions, usual_separator: str) -> _Header | None:
    """None if more must be read first."""
    size = 0
    for line in buffer.data.splitlines(keepends=True):
        size += len(line)
        if line.strip(b' \r\n"' + _SEPARATORS.encode()) and not _EXCEL_HINT.fullmatch(line):
            break
    else:
        return None
    if size == len(buffer.data) and not buffer.is_last:
        return None
    if line.endswith(b"\r"):  # as old Macs save
        buffer.newline = b"\r"
    buffer.take(size - len(line))
    if reason := why_not_text(line):
        raise CorpusError(f"line {buffer.line}: {reason}")
    header_line = buffer.line
    buffer.take(len(line))

    text = line.decode().rstrip("\r\n")
    header = _header_of(text, usual_separator, options)
    if options.document_column not in header.names:
        with suppress(csv.Error):  # there is no other separator
            header = _header_of(
                text, csv.Sniffer().sniff(text[:_MAX_SNIFFED], _SEPARATORS).delimiter, options
            )
    try:
        table_records.columns_to_read(pa.schema((name, pa.string()) for name in header.names), options)
    except CorpusError as error:
        raise CorpusError(f"line {header_line}, the header: {error}") from None
    return header


def _header_of(line: str, separator: str, options: ReadOptions) -> _Header:
    """A wanted name that the header has only in another case takes that one's place."""
    _, *later_fields = next(csv.reader([line], delimiter=separator))
    is_spaced = bool(later_fields) and all(field.startswith(" ") for field in later_fields)
    names = [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    wanted = (options.document_column, *options.tools_columns, *options.keep)
    missing = {name.lower(): name for name in wanted if name not in names}
    return _Header(
        [name if name in wanted else missing.get(name.lower(), name) for name in names], separator, is_spaced
    )


def _whole_rows(buffer: LineBuffer, header: _Header) -> tuple[int, bool]:
    """How many of the buffer's bytes are whole rows, and whether their quotes are regular."""
    data = buffer.data
    quotes = None if header.is_spaced else _regular_quotes(data, header.separator)
    if buffer.is_last or not data:
        return len(data), quotes is not None and len(quotes) % 2 == 0
    if quotes is None:
        *_, last_row = _rows_of(data, header)
        return sum(map(len, data.splitlines(keepends=True)[: last_row.lines.start])), False
    end = len(data)
    while (newline := _last_line_end(data, end)) >= 0:
        quotes_before = int(np.searchsorted(quotes, newline))
        if quotes_before % 2 == 0:
            break
        end = int(quotes[quotes_before - 1])
    return newline + 1, True


def _last_line_end(data: bytes, end: int) -> int:
    """Its index in data[:end], or -1. Looking only as far back as needed keeps the caller's loop linear."""
    reach = 256
    while True:
        start = max(0, end - reach)
        index = max(data.rfind(b"\n", start, end), data.rfind(b"\r", start, end))
        if index >= 0 or start == 0:
            return index
        reach *= 8


def _regular_quotes(data: bytes, separator: str) -> np.ndarray | None:
    """Where the quotes are, if they take turns to open and close: at the ends of fields, or doubled."""
    values = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(values == ord('"'))
    # At the ends of the data, clipping gives the quote itself, which is allowed.
    before_opening = values.take(quotes[0::2] - 1, mode="clip")
    after_closing = values.take(quotes[1::2] + 1, mode="clip")
    allowed = [*f'"\r\n{separator}'.encode()]
    return (
        quotes if np.isin(before_opening, allowed).all() and np.isin(after_closing, allowed).all() else None
    )


def _rows_of(data: bytes | memoryview, header: _Header) -> Iterator[_Row]:
    lines = io.StringIO(str(data, "utf-8", "surrogateescape"), newline="")
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=header.is_spaced, strict=True)
    while True:
        first_line = reader.line_num
        fields, error = [], None
        try:
            fields = next(reader)
        except StopIteration:
            return
        except csv.Error as fault:
            error = fault
        yield _Row(fields, range(first_line, reader.line_num), error)


def _parse(
    data: memoryview, first_line: int, is_regular: bool, header: _Header, options: ReadOptions
) -> Records:
    @cache
    def rows() -> list[_Row]:
        return [row for row in _rows_of(data, header) if not row.is_blank]

    def place(row: int) -> str:
        lines = rows()[row].lines
        start, end = first_line + lines[0], first_line + lines[-1]
        return f"line {start}" if start == end else f"lines {start} to {end}"

    if is_regular:
        with suppress(pa.ArrowInvalid):
            return table_records.records_of(_table_of(data, header, options), options, place)
    errors: RowErrors = {}
    objects = convert_each(partial(_record_of, header.names), rows(), {}, errors)
    return json_records.records_of(objects, options, place, errors)


def _record_of(names: list[str], row: _Row) -> dict[str, str]:
    if row.error:
        raise ValueError(f"a quote is not closed, or not doubled within quotes ({row.error})")
    if len(row.fields) < len(names) or any(row.fields[len(names) :]):
        raise ValueError(f"{len(row.fields)} fields, but the header has {len(names)}")
    return dict(zip(names, row.fields, strict=False))


def _table_of(data: memoryview, header: _Header, options: ReadOptions) -> pa.Table:
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=header.names, use_threads=False, block_size=len(data)),
        pyarrow.csv.ParseOptions(delimiter=header.separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(header.names, pa.string()), check_utf8=False),
    )
    is_blank = reduce(pc.and_, map(arrow.is_blank, table.columns))
    if pc.any(is_blank).as_py():
        table = table.filter(pc.invert(is_blank))
    table.select([*options.keep]).validate(full=True)
    return table
