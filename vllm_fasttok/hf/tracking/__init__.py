"""Notices edits to a tokenizer, so that the core never answers for a pipeline that has since changed.

backend    the tokenizers.Tokenizer inside a transformers tokenizer
handle     any Python object through which the backend or one of its stages can be edited
setters    count the edits of stages through any handle
snapshot   one state of the backend, compiled
tracker    keeps the current snapshot, and knows what must be checked before it is used
"""
