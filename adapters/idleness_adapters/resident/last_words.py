"""A daemon's standard error, which its agents share. It can hold secrets, so it reaches no file."""

import asyncio
import os

from idleness_adapters.proxy.links.pipes import read_now


class LastWords:
    """It keeps the end, to explain an agent's exit."""

    def __init__(self) -> None:
        self._pipe, self._kept = -1, b""

    def listen(self) -> None:
        self._pipe, theirs = os.pipe()
        os.dup2(theirs, 2)
        os.close(theirs)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    def take(self) -> bytes:
        self._read()
        kept, self._kept = self._kept, b""
        return kept

    def _read(self) -> None:
        self._kept = (self._kept + (read_now(self._pipe) or b""))[-1024:]
