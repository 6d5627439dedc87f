"""Files of documents in, and files of ids out, for the command line and for Ray alike.

source     one input file                                                    sources.py
record     one line, row or element of it
document   what is encoded of a record: a text or a chat
block      a few megabytes of records that can be parsed by themselves       blocks.py
format     how one kind of file is read or written                           formats/
    shard      the output for one source, in a folder of them                    shards.py

job.py joins the steps: reading.py, encoding.py and outputs.py.
"""
