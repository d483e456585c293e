"""The process around a workspace's resident: its environment, its socket, its signals and its kit."""

import logging
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import anyio

from idleness import SystemClock
from idleness_adapters.processes.everything import Everything
from idleness_adapters.processes.python import python
from idleness_adapters.proxy.links.child import ChildLauncher
from idleness_adapters.resident.doorway import keep_door
from idleness_adapters.resident.last_words import LastWords
from idleness_adapters.resident.protocol import Join
from idleness_adapters.resident.resident import Resident
from idleness_adapters.resident.surroundings import Surroundings


async def _serve(socket: Path, folder: str) -> None:
    """Its input is the workspace's own environment, which its agents get untouched."""
    given = (each.partition("=") for each in os.fsdecode(sys.stdin.buffer.read()).split("\0"))
    environment, last_words = {name: value for name, _, value in given if name}, LastWords()
    last_words.listen()

    def launcher(join: Join) -> ChildLauncher:
        variables = {**environment, **join.environment}
        if "TZ" in variables:  # An agent's crons are in its own zone.
            os.environ["TZ"] = variables["TZ"]
            time.tzset()
        return ChildLauncher(join.command, Path(join.folder or folder), variables, stderr=last_words.take)

    def home(join: Join, named: str) -> str | None:
        return None if os.path.isdir(named) else join.folder or folder  # noqa: PTH112 (`Path` can raise.)

    clock = SystemClock()
    resident = Resident(
        clock, launcher, home, Surroundings(clock, Everything().take, environment.get("HOME"), folder)
    )
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with anyio.create_task_group() as group:
            group.start_soon(resident.run)
            group.start_soon(keep_door, socket, resident.asked)
            await anext(signals)
            group.cancel_scope.cancel()


def _remove_older_kits() -> None:
    """Now that no older resident can be using one."""
    ours = Path(sys.executable).parent
    for each in ours.parent.glob("?" * len(ours.name)) if python() != sys.executable else ():
        if each != ours:
            shutil.rmtree(each, ignore_errors=True)


def main(socket: Path) -> None:
    logging.disable()  # What is worth knowing goes to the clients, and to the service.
    _remove_older_kits()
    anyio.run(_serve, socket, str(Path.cwd()))
