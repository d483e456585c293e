"""Real `idleness serve` processes on one database, and clients that keep them busy."""

import asyncio
import itertools
import os
from collections import Counter
from contextlib import suppress

import httpx

from tests.forked import AsyncForked
from tests.stores.postgres import free_port

TOKEN = "the-admin-token-of-these-tests"
CONFIG = """
[runtimes.box]
kind = "command"
snapshot = ["echo", "saved"]
verify = ["true"]
stop = ["sh", "-c", "echo $IDLENESS_WORKSPACE >> stops"]
wake = ["true"]
"""
SLEEPY = {"runtime": "box", "sessions": [{"id": "s"}], "policy": {"idleAfter": 0}}
"""The registration of a workspace that sleeps as soon as it is idle."""


async def eventually(probe):
    """The limit only ends a test that would hang."""
    async with asyncio.timeout(180):
        while not await probe():
            await asyncio.sleep(0.1)


class Replica:
    """It keeps its port and its log across restarts."""

    def __init__(self, folder, db, name):
        self.log, port = folder / f"{name}.log", free_port()
        self._command = "serve", "--db", db, "--config", folder / "fleet.toml", "--port", str(port)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.client = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60)
        self._process = None

    async def start(self):
        with self.log.open("a") as log:
            self._process = AsyncForked(
                *self._command, env={**os.environ, "IDLENESS_TOKEN": TOKEN}, stderr=log
            )
        await eventually(self.healthy)

    async def healthy(self):
        assert self._process.returncode is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return (await self.client.get("/healthz")).status_code == 200

    async def kill(self):
        if self._process and self._process.returncode is None:
            self._process.kill()
            await self._process.wait()


class Load:
    """Clients that begin turns through one replica after another, and note what was acknowledged.

    Each report is about a workspace of its own, so that no later one can make up for its loss.
    """

    def __init__(self, replicas, clients):
        self.acknowledged, self.statuses = [], Counter()
        self._clients, self._ending = clients, False
        self._ids = (f"w{number}" for number in itertools.count())
        self._replicas = itertools.cycle(replicas)

    async def __aenter__(self):
        self._tasks = asyncio.gather(*(self._client() for _ in range(self._clients)))
        return self

    async def __aexit__(self, *_):
        self._ending = True
        await self._tasks

    async def until_acknowledged(self, more):
        goal = len(self.acknowledged) + more

        async def reached():
            return len(self.acknowledged) >= goal

        await eventually(reached)

    async def _client(self):
        while not self._ending:
            id = next(self._ids)
            registered = await self._send("PUT", id, SLEEPY)
            if registered and await self._send(
                "POST", f"{id}/sessions/s/activity", {"activity": "prompting"}
            ):
                self.acknowledged.append(id)

    async def _send(self, method, path, body):
        with suppress(httpx.TransportError):
            response = await next(self._replicas).client.request(method, f"/v1/workspaces/{path}", json=body)
            self.statuses[response.status_code] += 1
            if response.is_success:
                return True
        await asyncio.sleep(0.05)
        return False
