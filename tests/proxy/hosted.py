"""A proxy in the test's own event loop, with every port played in memory. It sleeps only when told to."""

import asyncio
import contextlib

import anyio

from idleness import Busy, Policy, SystemClock, Workspace
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.proxy.links.lines import Lines
from idleness_adapters.proxy.ports import Decider, Exit
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.proxy.supervisor import ProxyContext
from tests.proxy.peers import LIMIT, Agent, Client, Script


class MemoryLink:
    """The proxy's end is a `Link`. The peer's is `reader`, and this object as its writer."""

    full = broken = False
    processes = freezer = None

    def __init__(self):
        self.reader, self.sent = asyncio.StreamReader(LIMIT), []
        self.stopped = self._reading = self._closed = False
        self._unread = b""

    def write(self, data):
        self._unread += data
        asyncio.get_running_loop().call_soon(lambda: self._reading and self.catch_up())

    def leave(self):
        self._listener.ended()

    def listen(self, listener):
        self._listener, self._lines = listener, Lines(listener)

    def flow(self, reading):
        if reading and not self._reading and self._unread:
            self.write(b"")
        self._reading = reading

    def catch_up(self):
        data, self._unread = self._unread, b""
        if data and not self._closed:
            self._lines.feed(data)

    def send(self, frames):
        if not self._closed:
            self.sent += frames
            self.reader.feed_data(b"".join(frame + b"\n" for frame in frames))

    async def flush(self):
        pass

    def close(self):
        self._closed = True

    async def end_input(self):
        self.leave()

    async def exit(self):
        return Exit("the agent exited with code 1", 1)

    async def stop(self):
        self.stopped = True
        self.reader.feed_eof()


class SavedAliases(dict):
    def save(self, agent, client_id, agent_id):
        self[client_id] = agent_id

    def recall(self, agent, client_id):
        return self.get(client_id)


class Hosted(Decider):
    """It is the proxy's launcher and its decider."""

    admits_prompts = False

    def __init__(self, clock=None, **policy):
        self.clock, self.policy = clock or SystemClock(), Policy(**policy)
        self.script, self.agents, self.saved = Script(), [], SavedAliases()
        self.slept_outside, self._task = False, None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        if self._task:
            self._task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._task
            self.client.task.cancel()

    @property
    def agent(self):
        return self.agents[-1]

    @property
    def verdict(self):
        """As for a sleep that was asked for."""
        workspace = Workspace("w", "test", "test", 0, 0, sessions=self.proxy.status().sessions)
        return workspace.verdict(self.clock.now(), self.policy, requested=True)

    async def spawn(self):
        """A new proxy, as after a restart of the editor."""
        await self.__aexit__()
        link, conversation = MemoryLink(), Conversation(Monitor(self.policy), self.saved)
        self.client = Client(link.reader, link)
        self.proxy = Proxy(ProxyContext("w", link, self, conversation, self.clock, 20_000), lambda _: self)
        self._task = asyncio.create_task(self.proxy.run())
        return self.client

    async def start(self, prompt="hello", offers=None, **session):
        client = await self.spawn()
        await client.call("initialize", protocolVersion=self.script.version, clientCapabilities=offers or {})
        await client.new_session(**session)
        if prompt:
            await client.prompt(prompt)
        return client

    async def in_step(self):
        count = len(self.client.requests("_ping"))
        self.agent.send(method="_ping")
        await self.client.expect("_ping", count + 1)

    async def force_sleep(self):
        await self.in_step()
        await self.proxy.stop_unless_busy(self.proxy.monitor.work)

    async def sleep(self):
        await self.in_step()
        assert self.verdict.idle, self.verdict
        await self.force_sleep()

    async def stays_awake(self):
        """Why, having checked that even a forced sleep is refused."""
        with contextlib.suppress(Busy):
            await self.force_sleep()
        assert not self.agent.writer.stopped
        return self.verdict.reason

    async def launch(self):
        assert all(each.writer.stopped for each in self.agents), "its predecessor still runs"
        link = MemoryLink()
        self.agents.append(Agent(link.reader, link, None, self.script))
        return link

    async def before_launch(self):
        pass

    async def agent_lost(self, last):
        return self.slept_outside

    def changed(self):
        pass

    async def run(self):
        await anyio.sleep_forever()
