"""`idleness`, but one step of its first sleep waits for the test: `pausing.py STEP FOLDER ARGUMENTS`."""

import sys
from pathlib import Path

import anyio

from idleness_adapters.cli import main
from idleness_adapters.files.snapshots import Snapshots
from idleness_adapters.proxy.deciders.local_runtime import LocalRuntime

step, folder = sys.argv[1], Path(sys.argv[2])
owner = Snapshots if step == "verify" else LocalRuntime
carry_on = getattr(owner, step)


async def paused(self, call):
    (folder / "paused").touch()
    while not (folder / "go").exists():
        await anyio.sleep(0.01)
    return await carry_on(self, call)


setattr(owner, step, paused)
main(sys.argv[3:])
