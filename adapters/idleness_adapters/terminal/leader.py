"""The leader of the pty's session: a script that does for the program what a shell would.

A program that leads its own session cannot be suspended, since the system drops its SIGTSTP. So this starts
it as a foreground job, and says when it stops or exits. It also puts the person's terminal right if the
wrapper is killed outright. It runs with `-I -S` and imports next to nothing, to stay small.

Orders come in `marshal`'s form, and each report is a line.
"""

import fcntl
import marshal
import os
import signal
import sys
import termios

_IGNORED = signal.SIGTTOU, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ


def _lead(wrapper: int, terminal: int, folder: str) -> None:
    def report(*words: object) -> None:
        try:
            os.write(wrapper, " ".join(map(str, words)).encode(errors="replace") + b"\n")
        except OSError:
            return

    def child_changed(*_: object) -> None:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED)
        except ChildProcessError:
            return
        if pid and os.WIFSTOPPED(status):
            report("stopped")
        elif pid:
            report("exited", os.waitstatus_to_exitcode(status))

    for fd in wrapper, terminal:
        os.set_inheritable(fd, False)
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, child_changed)
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    rescue = None
    with os.fdopen(wrapper, "rb") as orders:
        while True:
            try:
                order, *details = marshal.load(orders)
            except (EOFError, OSError):
                break
            if order == "start":
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
                report(*_start(*details))
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            elif order == "rescue":
                rescue = details
            else:
                os.tcsetpgrp(0, os.getpid())  # Or our exit would hang up on what the program has left.
                return
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if rescue:
        raw, usual, undoing = rescue
        if termios.tcgetattr(terminal) == raw:  # If not, the shell has seen to it.
            termios.tcsetattr(terminal, termios.TCSANOW, usual)
        os.write(terminal, undoing)


def _start(command: list[str], folder: str, environment: dict[str, str]) -> tuple[str, object]:
    failure, failing = os.pipe()
    if not (pid := os.fork()):
        try:
            os.setpgid(0, 0)
            os.tcsetpgrp(0, os.getpid())
            for number in _IGNORED:
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            os.chdir(folder)
            os.execvpe(command[0], command, environment)
        except OSError as error:
            os.write(failing, f"{error.filename or command[0]}: {error.strerror}".encode(errors="replace"))
        finally:
            os._exit(127)
    os.close(failing)
    with os.fdopen(failure) as pipe:
        if cause := pipe.read():
            os.waitpid(pid, 0)
            return "failed", " ".join(cause.split())
    return "started", pid


if __name__ == "__main__":
    _lead(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
