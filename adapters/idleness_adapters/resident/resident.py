"""The daemon in a workspace. Its agents' lives depend on no client, connection or replica."""

import asyncio
from collections.abc import Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from idleness import Clock, Policy
from idleness.durations import SECOND
from idleness.evidence.effort import measure_every
from idleness.records.attachments import MAX_ATTACHMENTS, SURROUNDINGS
from idleness.values import Value, replace
from idleness_adapters.acp import methods
from idleness_adapters.acp.frames import parse
from idleness_adapters.acp.jsonrpc import part, session_id, text
from idleness_adapters.proxy.ports import Launcher
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.resident.doorway import Connection
from idleness_adapters.resident.protocol import (
    Bye,
    Join,
    Look,
    Seal,
    Sealed,
    Status,
    Statuses,
    Terms,
    Token,
    unnumbered,
)
from idleness_adapters.resident.surroundings import Surroundings
from idleness_adapters.resident.tenant import Tenant


class Resident:
    """`launcher` and `home` are for the agent that a `Join` describes: see `Hub` for the second."""

    def __init__(
        self,
        clock: Clock,
        launcher: Callable[[Join], Launcher],
        home: Callable[[Join, str], str | None],
        surroundings: Surroundings,
    ) -> None:
        self._clock, self._launcher, self._home = clock, launcher, home
        self._surroundings = surroundings
        self._tenants: dict[str, Tenant] = {}
        self._asked: asyncio.Queue[tuple[Connection, Value]] = asyncio.Queue()
        self._sealed_under: Token | None = None
        self._token: Token = (0, 0)
        """The latest under which the workspace was known to run."""
        self._looked: tuple[str, dict[str, int]] = "", {}
        """The last sleep that looked, and each agent's work at that time."""
        self._answering = anyio.Lock()

    def asked(self, connection: Connection, said: Value) -> None:
        self._asked.put_nowait((connection, said))

    async def run(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._watch)
            while True:
                connection, said = await self._asked.get()
                if isinstance(said, Terms):
                    self._take(said)
                elif isinstance(said, Join) and connection.is_open:
                    self._join(connection, said, group)
                elif isinstance(said, Look | Seal):
                    group.start_soon(self._answer, connection, said)

    async def _watch(self) -> None:
        jobs = self._surroundings.jobs
        while True:
            await self._clock.sleep(min(SECOND, measure_every(jobs.policy)))
            if self._clock.now() >= jobs.measure_at:
                await self._surroundings.look(self._proxies, patiently=False)

    @property
    def _proxies(self) -> list[Proxy]:
        return [each.proxy for each in self._tenants.values()]

    def _take(self, terms: Terms) -> None:
        self._surroundings.jobs.policy = Policy().overridden(terms.policy)
        self._surroundings.expected = terms.expected
        self._token = max(self._token, terms.token or self._token)
        if self._sealed_under and self._token > self._sealed_under and not self._answering.locked():
            self._sealed_under = None
        for tenant in self._tenants.values():
            tenant.follow(terms)
            if self._sealed_under is None:
                tenant.unseal()

    def _join(self, connection: Connection, join: Join, group: TaskGroup) -> None:
        self._take(join.terms)
        if self._sealed_under or (join.agent not in self._tenants and len(self._tenants) >= MAX_ATTACHMENTS):
            connection.say(Sealed())
            return connection.close()
        if join.agent not in self._tenants:
            home, epoch = partial(self._home, join), self._token[1]
            tenant = self._tenants[join.agent] = Tenant(join, self._launcher(join), self._clock, epoch, home)
            tenant.follow(join.terms)
            group.start_soon(tenant.proxy.run)
        tenant = self._holder(*join.hello.sessions) or self._tenants[join.agent]
        tenant.unseal()
        connection.say(tenant.status())
        connection.place = tenant.hub, tenant.hub.join(join.hello, connection, read_only=join.read_only)
        connection.before_each = partial(self._follow_session, connection, join)
        tenant.changed()

    def _holder(self, *sessions: str | None) -> Tenant | None:
        """The agent that has one of these, if there are several agents."""
        tenants = self._tenants.values() if len(self._tenants) > 1 else ()
        return next(
            (each for each in tenants if not each.conversation.sessions.keys().isdisjoint(sessions)), None
        )

    def _follow_session(self, connection: Connection, join: Join, line: bytes) -> None:
        """One session is never open in two agents, so a client that asks for another's goes there."""
        if len(self._tenants) > 1 and connection.place:
            (hub, seat), message = connection.place, part(parse(unnumbered(line)[2]))
            holder = self._holder(session_id(message)) if message.get("method") in methods.OPENS else None
            if holder and session_id(message) not in hub.conversation.sessions and not seat.sessions:
                connection.stand_up(Bye(None))
                hello = replace(join.hello, crashes=-1, in_doubt=seat.received, open=(), sessions={})
                connection.place = holder.hub, holder.hub.join(hello, connection, read_only=join.read_only)

    async def _answer(self, connection: Connection, asked: Look | Seal) -> None:
        if isinstance(asked, Look):
            self._take(asked.terms)
        async with self._answering:
            if isinstance(asked, Look):
                await self._look(asked.run)
                connection.say(Statuses(self._statuses(), not_kept=self._not_kept(asked)))
            else:
                is_sealed = await self._seal(asked)
                connection.say(Statuses(self._statuses(), busy=not is_sealed))
        connection.close()

    def _statuses(self) -> tuple[Status, ...]:
        return *(each.status() for each in self._tenants.values()), self._surroundings.status(self._token[1])

    def _not_kept(self, look: Look) -> str | None:
        if look.lasting is None:
            return None
        sessions = (
            each for tenant in self._tenants.values() for each in tenant.conversation.sessions.values()
        )
        homes = (each or self._surroundings.home for each in look.homes)
        return self._surroundings.not_kept(
            look.lasting, [*(text(each.params, "cwd") for each in sessions), *homes]
        )

    async def _look(self, run: str) -> None:
        for proxy in self._proxies:
            await proxy.look()
        await self._surroundings.look(self._proxies, patiently=bool(run))
        if run:
            work = {name: each.proxy.monitor.work for name, each in self._tenants.items()}
            self._looked = run, work | {SURROUNDINGS: self._surroundings.work}

    async def _seal(self, seal: Seal) -> bool:
        """There is no await between its checks and the moment when frames stop crossing."""
        await self._surroundings.look(self._proxies, patiently=True)
        tenants, (run, work) = list(self._tenants.values()), self._looked
        if seal.token < self._token:
            return False  # It is late: the workspace has been seen to run since.
        is_busy = run != seal.run or any(each.proxy.is_busy(work.get(each.name, -1)) for each in tenants)
        is_busy |= self._surroundings.work != work.get(SURROUNDINGS)
        if is_busy and not seal.forced:
            return False
        self._sealed_under = seal.token
        for tenant in tenants:
            if seal.stops:
                tenant.proxy.begin_stop()
            tenant.close_doors()
        for tenant in tenants:
            await tenant.seal()
        return True
