"""Registers idle workspaces. Any release can run this: it uses only the public API.

Its arguments are a database and a token's hash. It reads the ids.
"""

import asyncio
import sys

from idleness import Policy, Report, SleepController
from idleness_adapters.stores import open_store


async def main(db, token_hash):
    async def register():
        for id in ids:
            await workspaces.register(id, ["s"], runtime="none", token_hash=token_hash)
            await workspaces.report(id, "s", Report(activity="idle"))

    ids = iter(sys.stdin.read().split())
    async with open_store(db) as store:
        workspaces = SleepController(store, {}, Policy(idle_after="2h")).workspaces
        await asyncio.gather(*(register() for _ in range(128)))  # Together, so that they share commits.


asyncio.run(main(*sys.argv[1:]))
