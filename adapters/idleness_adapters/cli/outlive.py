"""`idleness run --outlive`: the command is only a pipe to a daemon, which runs the same command again."""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from idleness import Clock, SystemClock
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.cli.stdio import until_a_signal
from idleness_adapters.files.lock import FileLock
from idleness_adapters.proxy.links.pipes import PipeLink
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.resident.bridge import DOOR, knock, start_daemon
from idleness_adapters.resident.hub import Hub
from idleness_adapters.resident.last_words import LastWords
from idleness_adapters.resident.outliving import stay, wire_through
from idleness_adapters.resident.pipe import Pipe, Wire
from idleness_adapters.resident.saved import Saved


async def join(door: Path) -> int:
    link = knock(str(door))
    if link is None:
        os.environ[DOOR] = str(door)
        link = start_daemon(str(door), ["-m", "idleness_adapters", *sys.argv[1:]])
    links = [link]

    @asynccontextmanager
    async def connect() -> AsyncIterator[Wire]:
        async with wire_through(links.pop() if links else knock(str(door))) as wire:
            yield wire

    return await until_a_signal(Pipe(PipeLink(0, 1), connect, SystemClock(), 10_000).run)


class Daemon:
    def __init__(self, door: Path, conversation: Conversation, clock: Clock) -> None:
        self._door, self._conversation, self._clock = door, conversation, clock
        self.hub, self.last_words = Hub(conversation, clock, Saved(), lambda _: None), LastWords()
        if not FileLock(door.with_suffix(".lock")).try_acquire():
            sys.exit(0)  # Another has won.

    async def stay(self, proxy: Proxy, leave: anyio.CancelScope) -> None:
        self.last_words.listen()
        await stay(self._door, self.hub, proxy, self._clock, lambda: bool(self._conversation.sessions))
        leave.cancel()
