"""The calls of a transformers tokenizer that the core answers: encoding and decoding."""
