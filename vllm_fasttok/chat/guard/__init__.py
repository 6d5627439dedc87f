"""The guard: control tokens that a client has typed are encoded as plain text.

A *control token* is a special token, or an added token that the template writes. A chat takes these steps:

    finder.py      finds the strings that hold a control token, or a *fragment*: text that could become one
                   once the template has joined, trimmed or changed it. Most chats have none, and stop here.
    chats.py       copies the messages that have such strings, with *marks* in them
    marks.py       after the template has run, takes the marks out and cuts the prompt into *pieces*
    encoding.py    encodes the pieces: those that are *typed tokens* as plain text, the rest as usual

Nothing here needs vLLM, the core or a compiled template, so the guard holds around stock's renderer too.
"""


class Refused(ValueError):
    """The guard cannot make this chat safe. The message has none of the chat's text."""
