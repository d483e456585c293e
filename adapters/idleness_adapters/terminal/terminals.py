"""The person's terminal, and the pty that stands in for it."""

import asyncio
import fcntl
import marshal
import os
import socket
import struct
import subprocess
import sys
import termios
import tty
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from idleness_adapters.proxy.ports import AgentFailure


def has_a_terminal() -> bool:
    """Whether our input and our output are both the terminal that controls us."""
    with suppress(OSError):
        os.close(os.open("/dev/tty", os.O_RDWR))
        return os.tcgetpgrp(0) == os.tcgetpgrp(1)
    return False


class OuterTerminal:
    def __init__(self) -> None:
        # Opened anew, because not blocking would otherwise change it for the shell too.
        self.fd = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        termios.tcdrain(self.fd)  # In the background, this waits for `fg`.
        self.usual = self.raw = termios.tcgetattr(self.fd)

    def take(self) -> None:
        """What has been typed ahead is kept."""
        with suppress(termios.error):
            tty.setraw(self.fd, termios.TCSANOW)
            self.raw = termios.tcgetattr(self.fd)

    def give_back(self) -> None:
        with suppress(termios.error):
            termios.tcsetattr(self.fd, termios.TCSANOW, self.usual)


class InnerTerminal:
    """One pty serves each process of the program in turn. `heard` gets "stopped", or "exited" and a code."""

    def __init__(self, outer: OuterTerminal, scratch: Path, heard: Callable[[str, str], None]) -> None:
        self._outer, self._heard, self._loop = outer, heard, asyncio.get_running_loop()
        self.fd, self._programs_end = os.openpty()
        os.set_blocking(self.fd, False)
        self.resize()
        self._socket, theirs = socket.socketpair()
        rescuing = os.dup(outer.fd)
        for fd in theirs.fileno(), rescuing:
            os.set_inheritable(fd, True)
        script = Path(__file__).with_name("leader.py")
        with theirs:
            self.leader = subprocess.Popen(
                [sys.executable, "-I", "-S", str(script), str(theirs.fileno()), str(rescuing), str(scratch)],
                stdin=self._programs_end,
                stdout=self._programs_end,
                stderr=self._programs_end if os.isatty(2) else None,
                cwd="/",
                close_fds=False,  # The shell may have opened some for the program.
                start_new_session=True,
            )
        os.close(rescuing)
        self._unread = b""
        self._starting: asyncio.Future[int] | None = None
        self._loop.add_reader(self._socket, self._read)

    async def start(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> int:
        """Return its pid, or raise `AgentFailure`."""
        termios.tcsetattr(self._programs_end, termios.TCSANOW, self._outer.usual)
        termios.tcflush(self._programs_end, termios.TCIFLUSH)
        self._starting = self._loop.create_future()
        self._order("start", [*command], str(folder), {**environment})
        return await self._starting

    def resize(self) -> bool:
        """Take the outer terminal's size, and return whether that was another."""
        with suppress(OSError):
            size = fcntl.ioctl(self._outer.fd, termios.TIOCGWINSZ, bytes(8))
            if size != fcntl.ioctl(self.fd, termios.TIOCGWINSZ, bytes(8)):
                fcntl.ioctl(self.fd, termios.TIOCSWINSZ, size)
                return True
        return False

    def has_unread_input(self) -> bool:
        return bool(struct.unpack("i", fcntl.ioctl(self._programs_end, termios.FIONREAD, bytes(4)))[0])

    def if_we_are_killed(self, undoing: bytes) -> None:
        self._order("rescue", self._outer.raw, self._outer.usual, undoing)

    def close(self) -> None:
        self._order("quit")
        self._loop.remove_reader(self._socket)
        with suppress(subprocess.TimeoutExpired):
            self.leader.wait(2)
        self._socket.close()
        os.close(self.fd)
        os.close(self._programs_end)

    def _order(self, *order: object) -> None:
        with suppress(OSError):
            self._socket.sendall(marshal.dumps(order))  # type: ignore[arg-type]

    def _read(self) -> None:
        data = b""
        with suppress(OSError):
            data = self._socket.recv(4096)
        if not data:  # It has been killed, which hangs up on the program.
            self._loop.remove_reader(self._socket)
            data = b"failed its terminal has been closed\nexited -1\n"
        *lines, self._unread = (self._unread + data).split(b"\n")
        for line in lines:
            what, _, detail = line.decode().partition(" ")
            if what not in ("started", "failed"):
                self._loop.call_soon(self._heard, what, detail)  # After `start` has returned.
            elif self._starting and not self._starting.done():
                if what == "started":
                    self._starting.set_result(int(detail))
                else:
                    self._starting.set_exception(AgentFailure(f"cannot run {detail}"))
