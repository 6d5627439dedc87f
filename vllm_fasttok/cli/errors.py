"""The error that the commands raise."""


class CommandError(Exception):
    """The user can mend this. The message is printed without a traceback."""
