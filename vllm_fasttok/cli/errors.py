class CommandError(Exception):
    """The user can mend this. The message is printed without a traceback."""
