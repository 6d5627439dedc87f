"""Reads the few forms of regex that the core can run. It has no regex engine."""
