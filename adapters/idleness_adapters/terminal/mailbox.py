"""The private folder through which a program's hooks speak to us, and are given what to say."""

import asyncio
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.terminal.programs.program import EVENTS, NOTICE


class Mailbox:
    def __init__(self, heard: Callable[[Json], None]) -> None:
        lasting = os.environ.get("XDG_RUNTIME_DIR", "")  # Nothing clears old files out of that one.
        within = lasting if os.access(lasting, os.W_OK) else None
        self.folder = Path(tempfile.mkdtemp(prefix="idleness-", dir=within))
        self._heard, self._unread, self._loop = heard, b"", asyncio.get_running_loop()
        os.mkfifo(self.folder / EVENTS)
        self._fd = os.open(self.folder / EVENTS, os.O_RDWR | os.O_NONBLOCK)
        self._loop.add_reader(self._fd, self.catch_up)

    @property
    def is_whole(self) -> bool:
        """If not, events may have been missed."""
        return (self.folder / EVENTS).is_fifo()

    def put(self, files: Mapping[str, str]) -> None:
        for name, contents in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(contents)

    @property
    def has_a_notice(self) -> bool:
        return (self.folder / NOTICE).exists()

    def catch_up(self) -> None:
        with suppress(BlockingIOError):
            while data := os.read(self._fd, 2**16):
                self._unread += data
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            if event := _parsed(line):
                self._heard(event)

    def close(self) -> None:
        self._loop.remove_reader(self._fd)
        os.close(self._fd)
        shutil.rmtree(self.folder, ignore_errors=True)


def _parsed(line: bytes) -> Json | None:
    with suppress(ValueError, RecursionError):
        return event if type(event := json.loads(line)) is dict else None
    return None
