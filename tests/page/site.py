"""The real application on a loopback port, over a fleet on a fake clock."""

import asyncio
import threading
from functools import partial, reduce

import uvicorn

from idleness import Activity, Policy, Report, Session, fold
from idleness.controller.attachments import Heard
from idleness.records.attachments import SURROUNDINGS
from idleness.signals import Named, Opened, Released, Renewed, TurnEnded, TurnStarted, WorkKind
from idleness_adapters.service.http.server import listen, url_of
from tests.service.served import Served


class Site:
    def __init__(self, folder):
        self.world, self._loop = Served(folder), asyncio.new_event_loop()
        self._listener = listen("127.0.0.1", 0)
        self.url, self.token = url_of(self._listener), self.world.admin
        # A wake's request waits on the fake clock, and so for ever.
        config = uvicorn.Config(
            self._app, interface="asgi3", lifespan="off", log_config=None, timeout_graceful_shutdown=0.1
        )
        self.hung, self.cut, self.unanswered, self.posts = False, (), (), 0
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._loop.run_until_complete, args=[self._serve()])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join()
        self._loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def do(self, action, *arguments):
        """Call something that must run in the service's own thread."""

        async def call():
            action(*arguments)
            await self.world.clock.settle()

        self.run(call())

    def advance(self, duration):
        self.run(self.world.clock.advance(duration))

    def drop_connections(self):
        for each in list(self._server.server_state.connections):
            self._loop.call_soon_threadsafe(each.transport.abort)

    async def _app(self, scope, receive, send):
        """While it is `hung` it answers nothing. A request whose method is `cut` loses its connection.

        One whose method is `unanswered` waits until its client gives up.
        """
        self.posts += scope["method"] == "POST"
        while self.hung:
            await asyncio.sleep(0.01)
        if scope["method"] in self.unanswered:
            while (await receive())["type"] != "http.disconnect":
                pass
            return None
        if scope["method"] in self.cut:
            send.__self__.transport.abort()
            return await asyncio.sleep(0)
        await self.world.app(scope, receive, send)

    async def _serve(self):
        async with self.world:
            await self.world.start()
            await self._server.serve([self._listener])
            self.world.tasks += self._server.server_state.tasks


async def flagged(world, id="w"):
    """Its one allowed attempt to sleep has failed."""
    await world.add(id, policy=Policy(max_attempts=1))
    world.runtime.fail("snapshot")
    return await world.controller.sleep(id)


async def a_dev_server(world, id="w", **registration):
    """A server that nobody has used for longer than `ceiling`."""
    await world.add(id, **registration)
    await world.observe(Opened("k", "server", kind=WorkKind.SERVER), Named("k", "vite"), id=id)
    for _ in range(8):
        await world.clock.advance("4m")
        if (await world.state(id)).running:
            await world.observe(Renewed(), id=id)


async def a_shared_shop(world):
    """Two clients and a person's terminal are in the app, whose database waits for it."""
    for id in "shop-app", "shop-db":
        await world.add(id, group="shop")
    now, terminal = world.clock.now(), (Opened("t", "terminal", kind=WorkKind.JOB), Named("t", "zsh"))
    person = reduce(partial(fold, now=now, policy=Policy()), terminal, Session(Activity.IDLE))
    heard = {
        name: Heard(Report.of(ledger, epoch=1, sequence=1, now=now), "{}", {}, bool(name), clients)
        for name, ledger, clients in [("agent", Session(Activity.IDLE), 2), (SURROUNDINGS, person, 0)]
    }
    await world.controller.attachments.record("shop-app", heard, "here", user="")


async def a_morning(world, id="w", task=None, **registration):
    """Two turns, a sleep, a wake, a refused sleep, and a build that is still running."""

    async def then(minutes, *signals):
        for _ in range(minutes):
            await world.clock.advance("1m")
            await world.observe(Renewed(), id=id)
        await world.observe(*signals, id=id)

    await world.add(id, task, **registration)
    await then(1, TurnStarted())
    await then(1, Opened("test", "acp_tool_call"))
    await then(3, Released("test"), Opened("review", "acp_subagent"))
    await then(1, TurnEnded())
    await then(4, Released("review"))
    await world.clock.advance("30m")
    await world.controller.request_wake(id)
    await then(1, TurnStarted())
    await then(4, Opened("build", "acp_tool_call"))
    await then(1, TurnEnded())
    await then(4)
    await world.controller.sleep(id)
    await then(3)
