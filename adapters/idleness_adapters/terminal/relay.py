"""Bytes between the person's terminal and the program's, and the keys that wait while it sleeps.

Each chunk is passed on before anything reads it, straight from the event loop.
"""

import asyncio
import os
import re
import select
import time
from collections import deque
from collections.abc import Callable
from typing import Protocol

import anyio

from idleness_adapters.terminal.keys import (
    ENTER,
    FOCUS_IN,
    FOCUS_OUT,
    Input,
    InputKind,
    InputSplitter,
)
from idleness_adapters.terminal.output import (
    FOCUS_REPORTS,
    STATUS_QUERY,
    OutputScanner,
    Shown,
    StatusQuery,
)
from idleness_adapters.terminal.terminals import InnerTerminal, OuterTerminal

_CHUNK = 2**16
_BULK = 1024
"""After a read of this much there is most likely more."""
_STATUS_ANSWER = re.compile(rb"\x1b\]7501;\?[^\x07\x1b]*(?:\x07|\x1b\\)")
_BEFORE_ENTER = 0.25
"""Seconds. Programs take an Enter that follows text more closely for part of a paste."""
_TO_REACT = 2
_FIRST_FOCUS = 0.5
"""Some terminals answer the request for focus reports with one."""


class RelayListener(Protocol):
    def typed(self, data: bytes) -> None:
        """It has gone to the program."""

    def shown(self, shown: list[Shown]) -> None: ...

    def wanted(self) -> None:
        """Somebody has come to a terminal whose keys are being held."""

    def hung_up(self) -> None: ...


class _Outlet:
    """Writes that never block. While some wait, their source is not read."""

    def __init__(self, fd: int, source: int, read: Callable[[], None]) -> None:
        self._fd, self._source, self._read, self._loop = fd, source, read, asyncio.get_running_loop()
        self.waiting = b""
        self._loop.add_reader(source, read)

    def write(self, data: bytes) -> None:
        if self.waiting:
            self.waiting += data
        elif rest := self._try(data):
            self.waiting = rest
            self._loop.remove_reader(self._source)
            self._loop.add_writer(self._fd, self._go_on)

    def flush(self) -> None:
        """It blocks, for as long as the other end goes on reading."""
        while self.waiting and select.select([], [self._fd], [], _TO_REACT)[1]:
            self._go_on()

    def close(self) -> None:
        self._loop.remove_reader(self._source)
        self._loop.remove_writer(self._fd)

    def _go_on(self) -> None:
        self.waiting = self._try(self.waiting)
        if not self.waiting:
            self._loop.remove_writer(self._fd)
            self._loop.add_reader(self._source, self._read)

    def _try(self, data: bytes) -> bytes:
        try:
            return data[os.write(self._fd, data) :]
        except BlockingIOError:
            return data
        except OSError:
            return b""


class Relay:
    def __init__(self, outer: OuterTerminal, inner: InnerTerminal, listener: RelayListener) -> None:
        self._outer, self._inner, self._listener = outer, inner, listener
        self._to_person = _Outlet(outer.fd, inner.fd, self._read_program)
        self._to_program = _Outlet(inner.fd, outer.fd, self._read_person)
        self._scanner, self._splitter = OutputScanner(), InputSplitter()
        self.draws = 0
        """Grows with each chunk of output."""
        self.held: deque[Input] = deque()
        self.is_holding = self._is_muted = self._has_answered = False
        self._before_output = self._undoing = b""
        self._asked_for_focus_at: float | None = None
        self._guard_the_terminal(always=True)

    @property
    def is_backed_up(self) -> bool:
        return bool(self._to_person.waiting or self._to_program.waiting)

    def catch_up(self) -> None:
        """Take what has already arrived."""
        if not self._to_program.waiting:
            self._read_person()
        if not self._to_person.waiting:
            self._read_program()

    def hold(self) -> None:
        """From now on keys wait. Focus is reported even if the program has not asked for that."""
        self.is_holding = True
        if FOCUS_REPORTS not in self._scanner.modes.changed and self._asked_for_focus_at is None:
            self._asked_for_focus_at = time.monotonic()
            self._to_person.write(b"\x1b[?%dh" % FOCUS_REPORTS)
            self._guard_the_terminal()

    def mute(self) -> None:
        """The screen stays as it is, whatever the program says as it ends."""
        self._is_muted = True

    def unmute(self) -> None:
        """For a new process. The old picture stays until that draws something."""
        while _read(self._inner.fd):
            pass
        self._is_muted, self._before_output = False, self._scanner.modes.starting_again()

    def say(self, sentence: str) -> None:
        self._to_person.write(f"\x1b[m\r\nidleness: {sentence}\r\n".encode())

    async def release(self) -> None:
        """Hand over the keys that wait, as slowly as a person would have to type them."""
        self._give_focus_back()
        typed_at = 0.0
        while self.held or time.monotonic() < typed_at + _BEFORE_ENTER:
            if not self.held or (self.held[0].key == ENTER and time.monotonic() < typed_at + _BEFORE_ENTER):
                await anyio.sleep(0.002)
                continue
            piece, draws = self.held.popleft(), self.draws
            data = piece.data
            while self.held and piece.kind is self.held[0].kind is not InputKind.KEY:
                data += self.held.popleft().data
            self._send(data)
            is_seen = piece.kind in (InputKind.TEXT, InputKind.PASTE) or piece.key == ENTER
            with anyio.move_on_after(_TO_REACT):
                await anyio.sleep(0.002)
                while (
                    self.is_backed_up or self._inner.has_unread_input() or (is_seen and self.draws == draws)
                ):
                    await anyio.sleep(0.002)
            typed_at = time.monotonic() if piece.by_a_person else typed_at
        self.is_holding = False
        if rest := self._splitter.rest():
            self._send(rest)

    def leave(self) -> None:
        """Give the terminal back in a state that a shell can use."""
        for _ in range(16):  # More than a pty holds, and an end even if something goes on writing.
            self._to_person.flush()
            self._read_program()
        self._give_focus_back()
        self._to_person.write(self._scanner.modes.undoing())
        self._to_person.flush()
        self._outer.give_back()

    def come_back(self) -> None:
        self._outer.take()
        self._to_person.write(self._scanner.modes.redoing())
        if self.is_holding:
            self.hold()

    def close(self) -> None:
        self.leave()
        self._to_person.close()
        self._to_program.close()

    def _read_person(self) -> None:
        data = _read(self._outer.fd)
        if data == b"":
            self._to_program.close()
            self._listener.hung_up()
        elif data:
            if self._has_answered and b"\x1b" in data:
                data = _STATUS_ANSWER.sub(b"", data)
            if self.is_holding:
                self._keep(data)
            else:
                self._send(data)

    def _send(self, data: bytes) -> None:
        self._to_program.write(data)
        self._listener.typed(data)

    def _keep(self, data: bytes) -> None:
        for piece in self._splitter.split(data):
            if piece.kind is InputKind.REPLY:
                self._to_program.write(piece.data)  # One that is starting waits for it.
            elif piece.kind is InputKind.FOCUS and FOCUS_REPORTS not in self._scanner.modes.changed:
                asked_at = self._asked_for_focus_at or 0
                if piece.data == FOCUS_IN and time.monotonic() > asked_at + _FIRST_FOCUS:
                    self._listener.wanted()
            else:
                self.held.append(piece)
                if piece.data != FOCUS_OUT and piece.kind is not InputKind.RELEASE:
                    self._listener.wanted()

    def _read_program(self) -> None:
        data = more = _read(self._inner.fd)
        while data and more and len(more) >= _BULK and len(data) < _CHUNK:
            data += (more := _read(self._inner.fd) or b"")
        if not data or self._is_muted:
            return
        self._to_person.write(self._before_output + data)
        self._before_output = b""
        self.draws += 1
        if shown := self._scanner.scan(data):
            if StatusQuery() in shown:
                self._has_answered = True
                self._to_program.write(STATUS_QUERY)
            self._listener.shown(shown)
        if self._scanner.modes.stirred:
            self._guard_the_terminal()

    def _give_focus_back(self) -> None:
        if self._asked_for_focus_at is not None and FOCUS_REPORTS not in self._scanner.modes.changed:
            self._to_person.write(b"\x1b[?%dl" % FOCUS_REPORTS)
        self._asked_for_focus_at = None

    def _guard_the_terminal(self, *, always: bool = False) -> None:
        self._scanner.modes.stirred = False
        borrowed = b"" if self._asked_for_focus_at is None else b"\x1b[?%dl" % FOCUS_REPORTS
        if (undoing := self._scanner.modes.undoing() + borrowed) != self._undoing or always:
            self._undoing = undoing
            self._inner.if_we_are_killed(undoing)


def _read(fd: int) -> bytes | None:
    """None if there is nothing for now, and empty at the end."""
    try:
        return os.read(fd, _CHUNK)
    except BlockingIOError:
        return None
    except OSError:
        return b""
