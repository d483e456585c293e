"""`idleness-resident VERSION NAME FOLDER [start]`: hand this process's input and output to a resident.

Each exec into a workspace runs it, so it imports little. It prints one line first: `idleness: joined`, or
`idleness: absent` if there is no resident and it is not to start one. The socket is kept in `FOLDER` only if
there is no place that a restart empties.
"""

import os
import socket
import sys
import time

VERSION = "1"
"""Of the protocol."""
OTHER_VERSION = 3
"""An exit code."""
DOOR = "IDLENESS_DOOR"
"""The variable that makes `run --outlive` the daemon, and names its socket."""
_TO_START = 60


def main() -> None:
    version, name, fallback, *start = sys.argv[1:]
    if version != VERSION:
        sys.exit(OTHER_VERSION)
    path = os.path.join(own_folder("/dev/shm", "/tmp", fallback), name)  # noqa: PTH118
    if start and not (link := knock(path)):
        # A shell drops the variables whose names it does not like, but still has them as it was given them.
        with open(f"/proc/{os.getppid()}/environ", "rb") as file:  # noqa: PTH123
            link = start_daemon(path, ["-m", "idleness_adapters.resident", path], file.read())
    elif not start:
        link = knock(path)
    os.write(1, b"idleness: joined\n" if link else b"idleness: absent\n")
    if link:
        socket.send_fds(link, [b"."], [0, 1])
        link.recv(1)


def own_folder(*parents: str) -> str:
    """One that only this user can enter, in the first of these that allows it."""
    for parent in parents:
        folder = f"{parent}/idleness-{os.getuid()}"
        try:
            os.makedirs(folder, 0o700, exist_ok=True)  # noqa: PTH103
            found = os.lstat(folder)
        except OSError:
            continue
        if found.st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    sys.exit("idleness: no folder can be written to")


def knock(path: str) -> socket.socket | None:
    link, here = socket.socket(socket.AF_UNIX), os.open(".", os.O_RDONLY)
    try:
        os.chdir(os.path.dirname(path))  # noqa: PTH120 (A socket's path must be short.)
        link.connect(os.path.basename(path))  # noqa: PTH119
    except (FileNotFoundError, ConnectionRefusedError):
        link.close()
        return None
    finally:
        os.fchdir(here)
        os.close(here)
    return link


def start_daemon(path: str, arguments: list[str], given: bytes = b"") -> socket.socket:
    """Run Python with these arguments, and connect once that listens. Of several that race, one wins."""
    import subprocess  # Only here, because most calls find it running.

    from idleness_adapters.processes.python import python

    daemon = subprocess.Popen(
        [python(), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    assert daemon.stdin and daemon.stderr  # noqa: PT018
    try:
        with daemon.stdin:
            daemon.stdin.write(given)
    except BrokenPipeError:
        pass
    gives_up_at = time.monotonic() + _TO_START
    while not (link := knock(path)):
        if daemon.poll() or time.monotonic() > gives_up_at:
            daemon.kill()
            sys.exit(
                daemon.stderr.read().decode(errors="replace").strip()
                or "idleness: the resident did not start"
            )
        time.sleep(0.005)
    return link


if __name__ == "__main__":
    main()
