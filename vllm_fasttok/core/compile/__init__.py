"""Turns a stock tokenizer into the tables of the C core, or raises Unsupported.

The output is a *spec*: a dict with the field names of a struct in native/include/fasttok/, whose values are
numbers, arrays, enum members by name, and other specs. core/building.py copies it into the struct.

    pipeline.py, ranks.py   the two entry points: a tokenizers pipeline, and a tiktoken Encoding
    listed.py               the vocabulary and the merges, from the JSON
    added.py                added tokens
    normalizers/            normalizers, as *steps* of the core
    split/                  pre-tokenizers, as *stages* of the core
    models/                 BPE, Unigram and WordPiece
    post_processors.py      the special tokens around a text, and the trimming of offsets
    decoders.py             ids back to text
    edits.py                the part that can be compiled again by itself: added tokens and the template
    cuts.py                 where a long text may be cut

A *segment* is the text between two added tokens. Stages split it into *pieces*, and the pieces that reach the
model are *words*. A character's *origin* is the span of the caller's text that it came from.
"""
