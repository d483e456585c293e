"""`idleness term` as a job of a real shell, in a pty of the test's own."""

import contextlib
import os
import select
import shlex
import subprocess
import sys
import termios
import time
from pathlib import Path

import psutil
import pytest

from tests.forked import outcome

PUPPET = Path(__file__).with_name("puppet.py")
IDLENESS = str(Path(sys.executable).with_name("idleness"))
SHELL = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '+o', 'history'])"
UNDONE = b"\x1b[?1049l\x1b[?25h"
THAWED = b"\x1b[?1004l"
"""Focus is reported only while a program that has not asked for that sleeps."""


class Desk:
    def __init__(self, folder):
        self.folder, self.unread = folder, b""
        self.fd, self.theirs = os.openpty()
        termios.tcsetwinsize(self.fd, (24, 80))
        self.usual = termios.tcgetattr(self.theirs)
        variables = {**os.environ, "PS1": "shell$ ", "XDG_RUNTIME_DIR": str(folder)}
        self.shell = psutil.Popen(
            [sys.executable, "-S", "-c", SHELL], stdin=self.theirs, cwd=folder, env=variables
        )
        self.shows(b"shell$ ")

    def start(self, *options, name="puppet", arguments=()):
        (program := self.folder / name).write_text(f"#!{sys.executable} -S\n{PUPPET.read_text()}")
        program.chmod(0o755)
        self.run(*options, "--", str(program), *arguments)
        self.until(lambda: self.runs_on() and b"<ready>" in self.unread)
        self.shows(b"\x1b[31m<ready>\x1b[m")

    def runs_on(self):
        """On a busy machine, it can be frozen before it has had its turn on a core."""
        for process in self.shell.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.status() == psutil.STATUS_STOPPED:
                    process.resume()
        return True

    def run(self, *words):
        self.type(shlex.join([IDLENESS, "term", "--db", "db", "--workspace", "w", *words]).encode() + b"\r")

    def type(self, data):
        while data:
            data = data[os.write(self.fd, data) :]

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.unread[-2000:]
            if select.select([self.fd], [], [], 0.01)[0]:
                self.unread += os.read(self.fd, 2**16)

    def shows(self, data):
        """Return what came before it."""
        self.until(lambda: data in self.unread)
        before, _, self.unread = self.unread.partition(data)
        return before

    def got(self, keys):
        self.until(lambda: self.runs_on() and len(self.read("keys")) >= len(keys))
        assert self.read("keys") == keys

    def read(self, name):
        return (self.folder / name).read_bytes()

    def program_is(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(int(self.read("pid"))).status()
        return "gone"

    def exit_code(self):
        self.shows(b"shell$ ")
        self.type(b"echo code=$?=$((6 * 7))\r")
        return int(self.shows(b"=42").rpartition(b"code=")[2])

    def close(self):
        for process in *self.shell.children(recursive=True), self.shell:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.shell.wait()
        os.close(self.fd)
        os.close(self.theirs)


@pytest.fixture
def desk(tmp_path):
    with contextlib.closing(Desk(tmp_path)) as desk:
        yield desk


def test_bytes_sizes_ctrl_z_and_the_exit_code_pass_through(desk):
    desk.start()
    keys = "é".encode() + b"\xff\x03\r\n\x1b[<0;5;5M\x1b[200~" + b"pasted\r" * 5000 + b"\x1b[201~"
    desk.type(keys)
    desk.got(keys)
    termios.tcsetwinsize(desk.fd, (30, 100))
    desk.shows(b"<100x30>")

    desk.type(b"\x1a")
    assert UNDONE in desk.shows(b"Stopped")
    desk.shows(b"shell$ ")
    desk.type(b"fg\r")
    assert b"\x1b[?1049h" in desk.shows(b"<continued>")

    desk.type(b"\x04")
    desk.shows(UNDONE)
    assert desk.exit_code() == 7
    assert termios.tcgetattr(desk.theirs) == desk.usual
    assert not list(desk.folder.glob("idleness-*"))


def test_ctrl_c_reaches_a_program_that_reads_lines(desk):
    desk.run("--", sys.executable, "-Sc", "import signal; signal.signal(2, signal.SIG_DFL); input(3 * 'ab')")
    desk.shows(b"ababab")
    desk.type(b"\x03")
    assert desk.exit_code() == 130


def test_an_unknown_program_is_frozen_and_a_key_a_resize_or_focus_thaws_it(desk):
    def frozen():
        desk.until(lambda: desk.program_is() == "stopped" and not select.select([desk.fd], [], [], 0)[0])
        desk.unread = b""

    def focused():
        desk.type(b"\x1b[I" * (desk.program_is() == "stopped"))
        return THAWED in desk.unread

    desk.start("--idle-after", "500ms")
    frozen()
    assert "puppet in a terminal" in outcome("status", "--db", desk.folder / "db")[1]
    desk.type(b"one\x1b[Atwo\r")
    desk.shows(THAWED)
    desk.got(b"one\x1b[Atwo\r")
    frozen()
    termios.tcsetwinsize(desk.fd, (30, 100))
    desk.shows(THAWED)
    frozen()
    desk.until(focused)
    frozen()

    desk.shell.children()[0].kill()
    desk.shows(UNDONE + THAWED)
    desk.until(lambda: desk.program_is() in ("gone", "zombie"))
    assert termios.tcgetattr(desk.theirs) == desk.usual


def test_keys_outlast_a_resume_that_fails(desk):
    desk.start("--idle-after", "500ms", "--settle", "0s", name="claude", arguments=["--verbose"])
    desk.type(b"hello\r")
    desk.got(b"hello\r")
    desk.until(lambda: desk.runs_on() and desk.program_is() == "gone")
    (desk.folder / "broken").touch()
    desk.type(b"ag")
    since_the_start = desk.shows(b"cannot resume: it exited with code 1.")
    assert b"no such conversation" in since_the_start
    assert b"<goodbye>" not in since_the_start

    (desk.folder / "broken").unlink()
    desk.type(b"ain\r")
    desk.got(b"hello\ragain\r")
    assert desk.read("arguments") == b"--verbose --resume one"
    desk.until(lambda: desk.runs_on() and desk.program_is() == "gone")
    desk.shell.children()[0].terminate()
    desk.shows(UNDONE)
    assert desk.exit_code() == 143


def test_without_a_terminal_it_becomes_the_program():
    with subprocess.Popen([IDLENESS, "term", "--", "sh", "-c", "echo $$; exit 3"], stdout=-1) as process:
        assert (int(process.stdout.read()), process.wait()) == (process.pid, 3)
