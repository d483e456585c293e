"""Replicas of the service on loopback, in the test's own event loop. Their workspaces are played in memory.

The clock is fake. It ticks along by itself, so that sockets get their turn, and a test can skip ahead.
"""

import asyncio
import contextlib
import json
from functools import partial

import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from idleness import Limits, Policy, RuntimeFailure, SleepController
from idleness.durations import parse_duration
from idleness.testing import FakeClock, FakeRuntime, MemoryStore
from idleness_adapters.cli.connect import pipe_to_gateway
from idleness_adapters.files.home import Home
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.proxy.ports import Launcher
from idleness_adapters.resident.doorway import Connection
from idleness_adapters.resident.entering import Entrance
from idleness_adapters.resident.resident import Resident
from idleness_adapters.resident.surroundings import Surroundings
from idleness_adapters.service.gateway.gateway import Gateway
from idleness_adapters.service.http.app import create_app
from idleness_adapters.service.http.server import Server, listen, url_of
from tests.core.world import BreakableStore
from tests.proxy.hosted import MemoryLink
from tests.proxy.peers import LIMIT, Agent, Client, Script, until

ADMIN, READER = "the-admin-token", "the-read-token"


def deserted(clock):
    """The surroundings of a resident that has its workspace to itself."""

    async def no_processes():
        return {}

    return Surroundings(clock, no_processes, None, "/")


class Exec:
    """The gateway's end of an exec. The resident's is a `MemoryLink`."""

    stderr = b""

    def __init__(self, resident):
        self.link = MemoryLink()
        Connection(self.link, resident.asked, self.cut)

    async def read(self):
        return await self.link.reader.read(2**16)

    async def write(self, data):
        if self.link.reader.at_eof():
            raise RuntimeFailure("the exec has ended")
        self.link.write(data)

    async def close(self):
        self.link.catch_up()
        self.cut()

    def cut(self):
        self.link.close()
        self.link.leave()
        self.link.reader.feed_eof()


class Boxes(FakeRuntime):
    """Each runs a real resident, whose agents the test plays."""

    def __init__(self, clock):
        super().__init__()
        self.clock, self.script, self.agents, self.killed = clock, Script(), [], []
        self.residents, self.execs, self.reachable, self.folders = {}, [], True, {"/work"}

    @property
    def running(self):
        return [each for each in self.agents if not each.writer.stopped]

    async def attach(self, call):
        return Entrance(partial(self._connect, call.workspace), ("agent",))

    async def _connect(self, workspace, start):
        if workspace in self.stopped or workspace in self.frozen or not self.reachable:
            raise RuntimeFailure("the box is not running")
        if start and workspace not in self.residents:
            resident = Resident(
                self.clock,
                lambda join: _Launcher(self, workspace, join.agent),
                lambda _, named: None if named in self.folders else "/work",
                deserted(self.clock),
            )
            self.residents[workspace] = resident, asyncio.create_task(resident.run())
            await asyncio.sleep(0)
        if workspace in self.residents:
            self.execs.append(Exec(self.residents[workspace][0]))
            self.execs[-1].workspace = workspace
            return self.execs[-1]

    async def stop(self, call):
        await super().stop(call)
        self.stop_outright(call.workspace)

    def stop_outright(self, workspace):
        self.stopped.add(workspace)
        self.kill_resident(workspace)

    def kill_resident(self, workspace="w"):
        self.cut_execs(workspace)
        self.killed += [each for each in self.running if each.workspace == workspace]
        if workspace in self.residents:
            self.residents.pop(workspace)[1].cancel()

    def cut_execs(self, workspace="w"):
        for each in [each for each in self.execs if each.workspace == workspace]:
            self.execs.remove(each)
            each.cut()


class _Launcher(Launcher):
    def __init__(self, boxes, workspace, name):
        self._boxes, self._workspace, self._name = boxes, workspace, name

    async def launch(self):
        link = MemoryLink()
        self._boxes.agents.append(agent := Agent(link.reader, link, None, self._boxes.script))
        agent.workspace, agent.name = self._workspace, self._name
        return link


class Service:
    def __init__(self, fleet, port=0):
        self.listener = listen("127.0.0.1", port)
        self.url, self.link = url_of(self.listener), BreakableStore(fleet.store)
        self.controller = SleepController(
            self.link, fleet.boxes, fleet.policy, clock=fleet.clock, limits=Limits(poll="1s")
        )
        local = LocalFleet(self.controller, fleet.home)
        self.gateway = Gateway(local, "here")
        self.app = create_app(local, ADMIN, read_token=READER, gateway=self.gateway)
        self.server = Server(self.app)
        self.tasks = [
            asyncio.create_task(each) for each in (self.server.serve([self.listener]), self.controller.run())
        ]

    def drop_connections(self):
        for each in self.server.acceptor.connections():
            each.end()

    async def kill(self):
        """As `kill -9` would: it writes nothing more."""
        self.link.broken = True
        self.drop_connections()
        tasks = [*self.tasks, *self.server.acceptor.requests]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self.listener.close()


class SocketClient(Client):
    """A client of ACP's remote transport."""

    def __init__(self, socket):
        super().__init__(asyncio.StreamReader(LIMIT), None)
        self.socket, self._outbox = socket, asyncio.Queue()
        self.pumps = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    def write(self, line):
        self._outbox.put_nowait(line.decode())

    async def leave(self):
        await self._outbox.join()
        await self.socket.close()

    async def closed(self):
        await self.socket.wait_closed()
        return self.socket.close_code, self.socket.close_reason

    async def _read(self):
        with contextlib.suppress(ConnectionClosed):
            async for message in self.socket:
                assert isinstance(json.loads(message), dict | list)
                self.reader.feed_data(message.encode() + b"\n")

    async def _write(self):
        with contextlib.suppress(ConnectionClosed):
            while True:
                await self.socket.send(await self._outbox.get())
                self._outbox.task_done()


class Fleet:
    def __init__(self, folder, **policy):
        self.clock, self.store = FakeClock(turns=8), MemoryStore()
        self.boxes = Boxes(self.clock)
        self.home, self.policy, self.script = Home(str(folder / "db")), Policy(**policy), self.boxes.script
        self.services, self._tasks, self._sockets, self._skip_to = [], [], [], 0

    async def __aenter__(self):
        self._ticking = asyncio.create_task(self._tick())
        self.http = httpx.AsyncClient(trust_env=False, timeout=60, verify=False)
        await self.serve()
        self.token = (await self.register("w"))["token"]
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for socket in self._sockets:
            socket.transport.abort()
        await self.http.aclose()
        for service in self.services:
            await service.kill()
        tasks = [task for _, task in self.boxes.residents.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._ticking.cancel()

    @property
    def service(self):
        return next(each for each in self.services if not each.link.broken)

    @property
    def agent(self):
        return self.boxes.agents[-1]

    @property
    def tenants(self):
        return [each for resident, _ in self.boxes.residents.values() for each in resident._tenants.values()]

    @property
    def prompts(self):
        """All that any agent was sent."""
        return [text for agent in self.boxes.agents for text, _ in agent.prompted_with]

    async def serve(self, port=0):
        self.services.append(service := Service(self, port))
        await until(lambda: service.server.started)
        return service

    async def redeploy(self, after="0s"):
        await (service := self.service).kill()
        await self.skip(after)
        await self.serve(httpx.URL(service.url).port)

    async def call(self, method, path, body=None, token=ADMIN, via=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return await self.http.request(method, (via or self.service).url + path, json=body, headers=headers)

    async def ok(self, method, path, body=None, **options):
        response = await self.call(method, f"/v1/workspaces/{path}", body, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def register(self, id, **fields):
        return await self.ok("PUT", id, {"runtime": "default", **fields})

    async def open(self, path="/v1/workspaces/w/acp", token=ADMIN, via=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = "ws" + (via or self.service).url.removeprefix("http") + path
        self._sockets.append(
            await connect(url, additional_headers=headers, proxy=None, max_size=None, **options)
        )
        client = SocketClient(self._sockets[-1])
        self._tasks += client.task, *client.pumps
        return client

    async def greeted(self, client=None, **options):
        client = client or await self.open(**options)
        client.welcome = await client.call(
            "initialize", protocolVersion=self.script.version, clientCapabilities={}
        )
        return client

    async def start(self, prompt="hello", **options):
        client = await self.greeted(**options)
        await client.new_session()
        if prompt:
            await client.prompt(prompt)
        return client

    async def come_back(self, by="resume", **options):
        client = await self.greeted(**options)
        client.session = "s1"
        client.reopened = await client.call(f"session/{by}", sessionId="s1", cwd="/work", mcpServers=[])
        return client

    async def editor(self, url=None, token=ADMIN):
        """`idleness connect`, on the fake clock, with a client in place of its stdio."""
        link = MemoryLink()
        pipe = pipe_to_gateway(link, url or self.service.url, token, "w", None, 300_000, self.clock)
        client = Client(link.reader, link)
        self._tasks += asyncio.create_task(pipe.run()), client.task
        return client

    async def get(self, id="w"):
        return await self.service.controller.workspaces.get(id)

    async def reason(self, id="w"):
        return (await self.service.controller.verdict(id)).reason

    async def until(self, probe, value):
        async def met():
            return await probe() == value

        await until(met)

    async def state(self, id="w"):
        return (await self.get(id)).state

    async def until_state(self, state, id="w"):
        await self.until(partial(self.state, id), state)

    async def sleep(self, via=None, **body):
        return await self.ok("POST", "w/sleep", body, via=via)

    async def skip(self, duration):
        self._skip_to = self.clock.now() + parse_duration(duration)
        await until(lambda: self.clock.now() >= self._skip_to, timeout=120)

    def spawn(self, coroutine):
        self._tasks.append(asyncio.create_task(coroutine))
        return self._tasks[-1]

    async def _tick(self):
        while True:
            await self.clock.advance(min(5000, max(2, self._skip_to - self.clock.now())))
            await asyncio.sleep(0.001)
