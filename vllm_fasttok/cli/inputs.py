"""FILE on the command line, and the options that say how to read it."""

from argparse import Namespace
from collections.abc import Iterator

from vllm_fasttok.corpus.blocks import ReadOptions
from vllm_fasttok.corpus.reading import check_readable, read_texts
from vllm_fasttok.corpus.sources import Source, find_sources


def find_inputs(options: Namespace) -> tuple[list[Source], ReadOptions]:
    """The files, and how to read them. What their names rule out is refused before any work is done."""
    read_options = ReadOptions(options.format, options.column, options.separator)
    sources = find_sources(options.files)
    for source in sources:
        check_readable(source, read_options)
    return sources, read_options


def all_texts(options: Namespace) -> Iterator[str]:
    """Every document of every file."""
    sources, read_options = find_inputs(options)
    for source in sources:
        for texts in read_texts(source, read_options):
            yield from texts
