"""The ways in which compiled templates give up."""


class Unsupported(Exception):
    """The compiler does not know a construct. The message names it, and holds no text of the template."""


class LeftToStock(BaseException):
    """Only stock can finish this call. The message is a fixed reason, fit for a metric's label.

    It is not an Exception, since Jinja's `is sequence` swallows those.
    """
