"""Texts of one unit over and over, on which a careless algorithm is quadratic."""

RUNS = {"letter": "a", "space": " ", "newline": "\n", "digit": "7", "Hangul": "한", "mark": "\u0301"}


def runs_for(backend):
    """The runs above, and one of the longest added token's prefix."""
    added = [token.content for token in backend.get_added_tokens_decoder().values() if token.special]
    return RUNS | {"token prefix": max(added, key=len, default="<|")[:-1]}
