"""The daemon in a workspace. Its agents' lives depend on no client, connection or replica."""

import asyncio
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import anyio

from idleness import Clock
from idleness.durations import SECOND, Instant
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
    Failed,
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
        self._unused: dict[str, Tenant] = {}
        """The agents that an earlier resident had, until a client comes for one of their sessions."""
        self._asked: asyncio.Queue[tuple[Connection, Value]] = asyncio.Queue()
        self._sealed_under: Token | None = None
        self._stop_is_over_at: Instant = 0
        self._versions: dict[int, int] = {}
        """For each registration, since services may share it: the latest at which it was known to run."""
        self._looked: tuple[str, dict[str, int]] = "", {}
        """The last sleep that looked, and each agent's work at that time."""
        self._answering, self._tasks = anyio.Lock(), anyio.create_task_group()

    def asked(self, connection: Connection, said: Value) -> None:
        self._asked.put_nowait((connection, said))

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.start_soon(self._watch)
            while True:
                connection, said = await self._asked.get()
                with _told_of_any_fault(connection):
                    if isinstance(said, Terms):
                        self._take(said)
                    elif isinstance(said, Join) and connection.is_open:
                        self._join(connection, said)
                    elif isinstance(said, Look | Seal):
                        self._tasks.start_soon(self._answer, connection, said)

    async def _watch(self) -> None:
        jobs = self._surroundings.jobs
        while True:
            await self._clock.sleep(min(SECOND, measure_every(jobs.policy)))
            if self._clock.now() >= jobs.measure_at:
                with suppress(Exception):  # A gate's own look would meet the same fault, and tell of it.
                    await self._surroundings.look(self._proxies, patiently=False)

    @property
    def _proxies(self) -> list[Proxy]:
        return [each.proxy for each in self._tenants.values()]

    def _take(self, terms: Terms) -> None:
        self._surroundings.jobs.policy = terms.known_policy
        self._surroundings.expected = terms.expected
        if terms.token:
            registration, version = terms.token
            self._versions[registration] = max(version, self._versions.get(registration, 0))
            if self._lifts_the_seal(terms.token) and not self._answering.locked():
                self._sealed_under = None
        for tenant in self._tenants.values():
            tenant.follow(terms)
            if self._sealed_under is None:
                tenant.unseal()

    def _lifts_the_seal(self, token: Token) -> bool:
        """Another service knows nothing of that sleep, so it counts only once the stop has had its time."""
        if self._sealed_under is None or token[0] != self._sealed_under[0]:
            return self._clock.now() > self._stop_is_over_at
        return self._versions[token[0]] > self._sealed_under[1]

    @property
    def _epoch(self) -> int:
        return max(self._versions.values(), default=0)

    def _join(self, connection: Connection, join: Join) -> None:
        self._take(join.terms)
        if self._sealed_under or (join.agent not in self._tenants and len(self._tenants) >= MAX_ATTACHMENTS):
            connection.say(Sealed())
            return connection.close()
        for name, (saved, aliases) in {**join.others, join.agent: (join.saved, join.aliases)}.items():
            if name not in self._tenants and name not in self._unused:
                self._take_in(replace(join, agent=name, saved=saved, aliases=aliases))
        tenant = self._use(join.agent, join.terms)
        tenant.unseal()
        connection.say(tenant.status())
        connection.place = tenant.hub, tenant.hub.join(join.hello, connection, read_only=join.read_only)
        connection.before_each = partial(self._follow_session, connection, join)
        tenant.changed()

    def _take_in(self, join: Join) -> None:
        home, epoch = partial(self._home, join), self._epoch
        tenant = self._unused[join.agent] = Tenant(join, self._launcher(join), self._clock, epoch, home)
        tenant.hub.is_another_agents = lambda session: self._holder(session) is not None
        self._tasks.start_soon(self._keep, tenant)

    def _use(self, name: str, terms: Terms) -> Tenant:
        if name in self._unused:
            self._tenants[name] = self._unused.pop(name)
            self._tenants[name].follow(terms)
        return self._tenants[name]

    async def _keep(self, tenant: Tenant) -> None:
        """A fault in one agent's proxy is a crash of that agent alone."""
        with suppress(Exception):
            await tenant.proxy.run()
        del (self._unused if tenant.name in self._unused else self._tenants)[tenant.name]
        tenant.hub.close()

    def _holder(self, session: str) -> str | None:
        tenants = self._tenants | self._unused
        return next((name for name, each in tenants.items() if session in each.conversation.sessions), None)

    def _follow_session(self, connection: Connection, join: Join, line: bytes) -> None:
        """One session is never open in two agents, so a new client that asks for another's goes there."""
        if (
            not connection.place
            or connection.place[1].sessions
            or connection.place[0].is_awaiting(connection.place[1])
        ):
            return
        (hub, seat), message = connection.place, part(parse(unnumbered(line)[2]))
        session = session_id(message) if message.get("method") in methods.OPENS else None
        if session and session not in hub.conversation.sessions and (holder := self._holder(session)):
            tenant = self._use(holder, join.terms)
            connection.stand_up(Bye(None))
            connection.say(replace(tenant.status(), is_vital=True))
            hello = replace(join.hello, crashes=-1, in_doubt=seat.received, open=(), sessions={})
            connection.place = tenant.hub, tenant.hub.join(hello, connection, read_only=join.read_only)

    async def _answer(self, connection: Connection, asked: Look | Seal) -> None:
        with _told_of_any_fault(connection):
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
        return *(each.status() for each in self._tenants.values()), self._surroundings.status(self._epoch)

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
        if seal.token[1] < self._versions.get(seal.token[0], 0):
            return False  # It is late: the workspace has been seen to run since.
        is_busy = run != seal.run or any(each.proxy.is_busy(work.get(each.name, -1)) for each in tenants)
        is_busy |= self._surroundings.work != work.get(SURROUNDINGS)
        if is_busy and not seal.forced:
            return False
        self._sealed_under = seal.token
        self._stop_is_over_at = self._clock.now() + self._surroundings.jobs.policy.runtime_timeout
        for tenant in tenants:
            if seal.stops:
                tenant.proxy.begin_stop()
            tenant.close_doors()
        for tenant in tenants:
            await tenant.seal()
        return True


@contextmanager
def _told_of_any_fault(connection: Connection) -> Iterator[None]:
    """A fault must not end every agent. Its text may quote a secret, so only its kind and place are told."""
    try:
        yield
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        connection.say(Failed(f"{type(error).__name__} in {place.name}, line {place.lineno}"))
        connection.close()
