"""Compiles the pre-tokenizers, each into one or two stages of the core's splitter."""
