"""A real service with few files, whose runtime hangs on request, and a crowd to put in its way."""

import asyncio
import json
import os
import struct
import sys
from contextlib import asynccontextmanager
from socket import SO_LINGER, SOL_SOCKET
from urllib.parse import urlsplit

from idleness_adapters.service.http.open_files import raise_limit

# For a workspace called `hung…`, a step reads a pipe that we hold open. So it ends when we do.
_HANG = "case $IDLENESS_WORKSPACE in hung*) echo >> hung; read line < pipe;; esac"
_CONFIG = f"""
[runtimes.box]
kind = "command"
snapshot = ["sh", "-c", "{_HANG}; echo saved"]
keepalive = ["sh", "-c", "{_HANG}"]
verify = ["true"]
stop = ["true"]
wake = ["true"]
"""
_TOKEN = "admin"


class Caller:
    """One connection, which costs this process next to nothing."""

    def __init__(self, reader, writer):
        self._reader, self.writer = reader, writer

    async def __call__(self, method, path, body=None):
        data = b"" if body is None else json.dumps(body).encode()
        head = f"{method} /v1/{path} HTTP/1.1\r\nHost: crowd\r\nAuthorization: Bearer {_TOKEN}\r\n"
        self.writer.write(f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        length = int(answer.partition(b"content-length: ")[2].partition(b"\r")[0] or 0)
        text = await self._reader.readexactly(length)
        assert answer.startswith(b"HTTP/1.1 2"), (answer, text)
        return json.loads(text) if text else None


class Crowd:
    def __init__(self, folder, port):
        self.folder, self._port, self.callers = folder, port, []

    async def connect(self):
        self.callers.append(caller := Caller(*await asyncio.open_connection("127.0.0.1", self._port)))
        # Closing resets it. Thousands that linger would slow each look at sockets, in other tests' proxies.
        caller.writer.get_extra_info("socket").setsockopt(SOL_SOCKET, SO_LINGER, struct.pack("ii", 1, 0))
        return caller

    async def register(self, ids, activity=None, sessions=("s",), **fields):
        async def some(ids):
            call = await self.connect()
            for id in ids:
                body = {"runtime": "box", "sessions": [{"id": each} for each in sessions], **fields}
                await call("PUT", f"workspaces/{id}", body)
                if activity:
                    await call("POST", f"workspaces/{id}/sessions/s/activity", {"activity": activity})

        await asyncio.gather(*(some(ids[first::16]) for first in range(min(16, len(ids)))))

    async def hang(self, keepalives, sleeps):
        """Return once that many calls are hanging."""
        await self.register([f"hung-busy-{n}" for n in range(keepalives)], "prompting")
        await self.register([f"hung-idle-{n}" for n in range(sleeps)], "idle", policy={"idleAfter": 0})
        async with asyncio.timeout(120):
            while (self.folder / "hung").stat().st_size < keepalives + sleeps:
                await asyncio.sleep(0.05)

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().split("\n")[:-1]]


@asynccontextmanager
async def crowded_service(folder, ulimit="-Sn 1024", program=(sys.executable, "-m", "idleness_adapters")):
    raise_limit()
    folder.mkdir()
    (folder / "fleet.toml").write_text(_CONFIG)
    (folder / "hung").touch()
    os.mkfifo(folder / "pipe")
    serve = *program, "serve", "--config", "fleet.toml", "--db", "db", "--port", "0", "--log-level", "info"
    with (folder / "log").open("w") as log, (folder / "pipe").open("r+b", buffering=0):
        process = await asyncio.create_subprocess_exec(
            *("sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh", *serve),
            cwd=folder,
            env={**os.environ, "IDLENESS_TOKEN": _TOKEN},
            stderr=log,
        )
        crowd = Crowd(folder, 0)
        try:
            while not crowd.log():
                assert process.returncode is None
                await asyncio.sleep(0.05)
            crowd = Crowd(folder, urlsplit(crowd.log()[0]["url"]).port)
            yield crowd
        finally:
            for caller in crowd.callers:
                caller.writer.transport.abort()
            process.kill()
            await process.wait()
