"""Live checks: a server prepares a sample of its requests again, stock's way, and compares the ids.

    the request's path     sample.py      keeps a copy of the call, and then our ids
                           iterators.py   reads those parts of the call that could be read only once
    a thread               live_check.py  admits samples within the budget, sends them on, counts the verdicts
    the checker process    process.py     a fork of the server that has fallen back to stock
                           verdict.py     makes the call again, and tells a mismatch from a text that varies

The checker is a process because stock's Jinja and Harmony hold the GIL: in a thread, the check of one large
chat would delay every request beside it.
"""
