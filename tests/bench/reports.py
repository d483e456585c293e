"""Durable reports a second, over HTTP on loopback."""

import asyncio
import itertools
import json
import os
import random
import subprocess
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.bench.fleets import TOKEN, name

CONNECTIONS, SECONDS = 128, 1.5
_progress = itertools.count(1)


def report():
    """Each one tells of new work, so each must be written."""
    work = {"runtimeWorkState": "active", "runtimeWorkCount": 1, "runtimeWorkProgressAt": next(_progress)}
    return {"activity": "idle", "runtimeWorkSource": "build", **work}


@contextmanager
def serving(program, db):
    command = [*program, "serve", "--port", "0", "--idle-after", "2h", "--lease", "1h", "--db", db]
    env = {**os.environ, "IDLENESS_TOKEN": "admin"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=env) as process:
        try:
            yield urlsplit(json.loads(process.stderr.readline())["url"]).port
        finally:
            process.terminate()


async def load(port, size, turns=0):
    """That share of the reports, `turns`, say that a turn is open. The next one ends it."""

    async def connection():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        answered = 0
        while time.perf_counter() - began < SECONDS:
            body, path = (
                json.dumps(
                    report() | ({"activity": "prompting"} if turns and chance.random() < turns else {})
                ),
                f"/v1/workspaces/{name(chance.randrange(size))}/sessions/s/activity",
            )
            headers = f"Host: bench\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {len(body)}"
            writer.write(f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 204"), answer
            answered += 1
        writer.close()
        return answered

    chance, began = random.Random(next(_progress)), time.perf_counter()
    answered = sum(await asyncio.gather(*(connection() for _ in range(CONNECTIONS))))
    return answered / (time.perf_counter() - began)
