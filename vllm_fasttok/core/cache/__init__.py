"""The cache on disk, which spares later processes the loading and the compiling.

An *entry* is one file with named sections. A *digest* is a hash of all the input that decides an entry's
contents, and its *key* is the digest together with the installed software. No failure of the cache reaches
the caller: what cannot be read is made again, and what cannot be written is not kept.

    keys.py         digests and keys
    folder.py       the files: private, bounded, and never changed once they are written
    entries.py      the format of an entry, with its checksum
    engines.py      entries that hold an engine's tables
    model_files.py  the files that transformers would read for a name, found without importing it
"""
