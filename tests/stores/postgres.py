"""A real PostgreSQL server of our own, on loopback, in a temporary directory."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

MISSING = "PostgreSQL's server is not installed (on Debian: apt install postgresql)"


def programs():
    """The directory of the newest installed server, or None. Debian keeps it off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = debian[-1] if debian else shutil.which("initdb")
    return initdb and Path(initdb).resolve().parent


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class PostgresServer:
    """`with PostgresServer() as server: url = server.new_database()`. Keywords are server settings."""

    def __init__(self, **settings):
        self._programs = programs()
        if not self._programs:
            raise RuntimeError(MISSING)
        self.port, self.password = free_port(), secrets.token_hex(8)
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        self._numbers = itertools.count()
        self._process = None

    def __enter__(self):
        self._home = Path(tempfile.mkdtemp(prefix="idleness-postgres-"))
        try:
            (self._home / "password").write_text(self.password)
            for path in (self._home, self._home / "password") if self._user else ():
                shutil.chown(path, self._user)
            options = "-D data -U idleness -A password --pwfile password -E UTF8 --no-locale --no-sync"
            self._run("initdb", *options.split())
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._home)

    def url(self, database):
        return f"postgresql://idleness:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database."""
        name = f"test{next(self._numbers)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "idleness", name)
        return self.url(name)

    def start(self):
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        command = [self._programs / "postgres", "-D", "data", "-p", str(self.port), *settings]
        with (self._home / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._home, user=self._user, stdout=log, stderr=log)
        ready = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        while subprocess.run(ready).returncode:
            if self._process.poll() is not None:
                raise RuntimeError(f"PostgreSQL did not start:\n{(self._home / 'log').read_text()}")
            time.sleep(0.05)

    def stop(self):
        """As in a crash: it writes nothing more, and recovers from its log at the next start."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()
            self._process = None

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def hung(self):
        """Its connections stay open, and nothing answers on them."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        backends = server.children()
        try:
            for backend in backends:
                with suppress(psutil.NoSuchProcess):
                    backend.suspend()
            yield
        finally:
            for process in (*backends, server):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    def _run(self, program, *arguments):
        done = subprocess.run(
            [self._programs / program, *arguments],
            cwd=self._home,
            user=self._user,
            env={**os.environ, "PGPASSWORD": self.password},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")
