"""Ending everything that the driver process has started.

Ray puts each worker in a process group of its own, so killing the driver's group would miss them. They do
stay in the driver's session, whose id is the driver's pid.

The driver process ends by becoming this file, run as a script: so it imports only the standard library.
"""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def kill_session(session: int) -> None:
    """Kill every process of the session but the caller, and wait until they are dead."""
    while members := _live_members(session) - {os.getpid()}:  # one of them may have just forked
        for pid in sorted(members, key=lambda pid: pid != session):  # the leader first, lest it report deaths
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)


def _live_members(session: int) -> set[int]:
    members = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):  # it has ended meanwhile
            after_name = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2]
            state, _parent, _group, its_session = after_name.split()[:4]
            if int(its_session) == session and state != b"Z":
                members.add(int(pid))
    return members


if __name__ == "__main__":
    kill_session(os.getpid())  # first, since Ray's processes write to the folder
    shutil.rmtree(sys.argv[1], ignore_errors=True)
