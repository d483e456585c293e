"""Stopping this process as Ctrl-Z would have stopped the program, so that the shell sees its job stop."""

import os
import signal
import time

from idleness.evidence.locks import is_in_the_way
from idleness_adapters.processes import locks
from idleness_adapters.processes.descriptors import descriptors

_TO_COMMIT = 2
"""Seconds. A thread that was stopped in a commit would lock every other agent out of the store."""


def suspend_this_job() -> None:
    """It returns after `fg`, or at once where no shell has job control."""
    pid, deadline = os.getpid(), time.monotonic() + _TO_COMMIT
    while time.monotonic() < deadline:
        targets = descriptors(pid)
        if not any(is_in_the_way(each, [pid], targets.values()) for each in locks.held_by(pid, targets)):
            break
        time.sleep(0.005)
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.killpg(0, signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)
