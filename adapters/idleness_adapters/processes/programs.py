"""For whatever starts another program."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import psutil

from idleness.durations import SECOND
from idleness.evidence.processes import Detached


def environment_without_ours() -> dict[str, str]:
    """This process's variables, less `IDLENESS_*`."""
    return {name: value for name, value in os.environ.items() if not name.startswith("IDLENESS_")}


def still_runs(detached: Detached) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(detached.pid)
        same = abs(process.create_time() * SECOND - detached.since) < 2 * SECOND
        return same and process.status() != psutil.STATUS_ZOMBIE
    return False


def as_a_shell_would(exit_code: int) -> int:
    """Python's -N, for a death by signal N, is 128 + N."""
    return exit_code if exit_code >= 0 else 128 - exit_code


def become(command: Sequence[str]) -> NoReturn:
    """Replace this process, without passing on the signals that Python ignores."""
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], [*command])
