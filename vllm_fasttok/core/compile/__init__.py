"""Turns a pipeline's JSON into plain specs: dicts and arrays that mirror the structs of the C headers."""
