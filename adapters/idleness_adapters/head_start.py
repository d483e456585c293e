"""Starting the agent of `idleness run` before we import the rest, which takes about as long as its own start.

So this imports nothing large, and only guesses at the command line. If that has anything unusual
there is no head start. If the guess turns out wrong, or the command is refused, the agent is ended before it
has been sent anything.
"""

import atexit
import ctypes
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from idleness_adapters.files.home import Home, place_of

MARK = "IDLENESS_AGENT"
"""The variable by which an agent's processes are known."""

_PR_SET_CHILD_SUBREAPER = 36
_DURATION = r"\d{1,6}[smh]"
SWITCHES = ("--observe", "--end-detached")
OPTIONS = {
    **dict.fromkeys(("--idle-after", "--ceiling", "--max-work", "--max-frozen"), _DURATION),
    **dict.fromkeys(("--db", "--server", "--config", "--snapshot", "--events", "--record"), ".+"),
    **dict.fromkeys(("--workspace", "--session"), r"[\w.-]{1,200}"),
    "--sleep-mode": "auto|stop|freeze",
}
"""The usual ones, with their usual values."""


class HeadStart:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.mark = os.urandom(8).hex()
        self._guess = list(command), marked(environment, folder(), self.mark)
        adopt_orphans()
        self._process: subprocess.Popen[bytes] | None = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._guess[1]
        )
        atexit.register(self._discard)

    def take(self, command: Sequence[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes] | None:
        """The agent, once, if it is the one that is wanted."""
        if (list(command), environment) != self._guess:
            self._discard()
        process, self._process = self._process, None
        return process

    def _discard(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
        self._process = None


def begin(arguments: Sequence[str]) -> HeadStart | None:
    given = (
        _options(arguments[1 : arguments.index("--")])
        if arguments[:1] == ["run"] and "--" in arguments[:-1]
        else None
    )
    if given is None or os.isatty(0):
        return None
    server, db = (
        given.get(f"--{name}") or os.environ.get(f"IDLENESS_{name.upper()}") for name in ("server", "db")
    )
    with suppress(OSError, RuntimeError, ValueError):
        db = place_of(db)
        workspace = given.get("--workspace") or (
            os.environ.get("IDLENESS_WORKSPACE") if server else default_name()
        )
        if workspace and not Home(db).may_refuse(workspace):
            return HeadStart(arguments[arguments.index("--") + 1 :], environment_for(workspace, server, db))
    return None


def _options(words: Sequence[str]) -> dict[str, str] | None:
    given, rest = {}, iter(words)
    for word in rest:
        name, _, value = word.partition("=")
        if word not in SWITCHES:
            given[name] = value or next(rest, "")
            if name not in OPTIONS or not re.fullmatch(OPTIONS[name], given[name]):
                return None
    return given


# The real start uses these too, so that the guess is right.


def environment_for(workspace: str, server: str | None, db: str) -> dict[str, str]:
    """With this, `idleness hold` in the agent's shell finds its workspace."""
    return {
        **os.environ,
        "IDLENESS_WORKSPACE": workspace,
        **({"IDLENESS_SERVER": server} if server else {"IDLENESS_DB": db}),
    }


def marked(environment: Mapping[str, str], folder: Path, mark: str) -> dict[str, str]:
    return {**environment, "PWD": str(folder), MARK: mark}


@cache
def default_name() -> str:
    """It is never taken from the environment: there it names the proxy under which this may be running."""
    name = re.sub(r"[^\w.]+", "-", Path.cwd().name).strip("-")[:40]
    return f"{name or 'agent'}-{os.urandom(3).hex()}"


def folder() -> Path:
    """By the name under which we were started in it, so that a link which is moved on is followed."""
    with suppress(OSError):
        if (named := Path(os.environ.get("PWD", ""))).is_absolute() and named.samefile("."):
            return named
    return Path.cwd()


def adopt_orphans() -> bool:
    """Whether this process now does. Only Linux can."""
    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
