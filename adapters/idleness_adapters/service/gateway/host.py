"""One attachment: a proxy, the clients that come and go, and how long it is kept for one that is absent."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from idleness import Busy, IdlenessError, NotFound, Workspace
from idleness.durations import HOUR, MINUTE, SECOND, Duration, Instant
from idleness.records.attachments import Attachment
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.proxy.links.channel import GONE, REPLACED, RESTARTING, Channel
from idleness_adapters.proxy.ports import Control, Launcher
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.supervisor import ProxyContext
from idleness_adapters.service.gateway.hosted import HostedDecider, StoredAliases
from idleness_adapters.service.gateway.seat import Seat

TO_RESUME = 2 * MINUTE
"""A channel that can be resumed waits this long for its client."""
REMEMBERED_FOR = 24 * HOUR
"""A sleeping conversation waits this long for its client."""
_TO_START = 2 * MINUTE
"""For the agent, on top of the runtime's own time to wake."""

Close = tuple[int, str]
"""A WebSocket's close code, and its reason."""
SHUTTING_DOWN: Close = RESTARTING, "the service is shutting down"


class Host:
    def __init__(
        self, fleet: LocalFleet, workspace: Workspace, agent: str, claim: Attachment, launcher: Launcher
    ) -> None:
        self._clock, self._token = fleet.controller.clock, claim.token
        policy, aliases = (
            fleet.controller.policy.overridden(workspace.registration.policy),
            StoredAliases(claim),
        )
        conversation = Conversation(Monitor(policy), aliases)

        def make_decider(proxy: Control) -> HostedDecider:
            place = workspace.id, agent
            self.decider = HostedDecider(
                proxy, fleet, place, claim.token, aliases, lost=self._lost, noticed=self._noticed
            )
            return self.decider

        self._seat = Seat(conversation, lambda: self._proxy.open_ids())
        limit = policy.runtime_timeout + _TO_START
        self._proxy = Proxy(
            ProxyContext(
                workspace.id, self._seat, launcher, conversation, self._clock, limit, passes_noise=False
            ),
            make_decider,
        )
        self.absent_since: Instant | None = self._clock.now()
        self.closing: Close | None = None
        self._draining = False
        self._life, self._carrying = anyio.CancelScope(), anyio.CancelScope()
        self._stirred, self._vacated, self.ended = anyio.Event(), anyio.Event(), anyio.Event()
        self._vacated.set()

    @property
    def asleep(self) -> bool:
        return self._proxy.state is AgentState.ASLEEP

    async def run(self) -> None:
        try:
            with self._life:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._keep_time)
                    await self._proxy.run()
        finally:
            self.closing = self.closing or SHUTTING_DOWN
            self.ended.set()

    def end(self, why: Close) -> None:
        """Stop the agent, answer what is open, and close the connection."""
        self.closing = self.closing or why
        self._proxy.will_end(self.closing[1])
        self._life.cancel()

    def drain(self) -> None:
        """End as soon as no work would be lost."""
        self._draining = True
        self._stirred.set()

    async def resumed(self, id: str, received: int) -> Channel | None:
        """The channel that a client is picking up again, if that can be done."""
        if not ((channel := self._seat.channel) and channel.resumable and channel.id == id):
            return None
        await self._vacate()
        return channel if channel is self._seat.channel and channel.rewind(received) else None

    async def serve(
        self,
        channel: Channel,
        receive: Callable[[], Awaitable[str | None]],
        send: Callable[[str], Awaitable[bool]],
    ) -> Close | None:
        """Carry the channel until its socket ends, or until we must close that socket: then say how."""
        await self._vacate()
        if self.closing:
            return self.closing
        if channel is not self._seat.channel:
            self._seat.take(channel)
        self._carrying, self._vacated = scope, vacated = anyio.CancelScope(), anyio.Event()
        self._set_absent(None)
        try:
            with scope:
                await channel.carry(receive, send)
        finally:
            if not (channel.resumable or channel.broken):
                self._seat.take(None)
            self._set_absent(self._clock.now())
            vacated.set()
        return self.closing or (
            (REPLACED, "a newer connection has taken this agent over") if scope.cancelled_caught else None
        )

    def left(self, channel: Channel) -> None:
        """Its client has said that it is not coming back."""
        if channel is self._seat.channel and not channel.carried:
            self._seat.take(None)

    async def _vacate(self) -> None:
        while not self._vacated.is_set():
            self._carrying.cancel()
            await self._vacated.wait()

    def _set_absent(self, since: Instant | None) -> None:
        self.absent_since, self.decider.connected = since, since is None
        self.decider.changed()
        self._seat.pressure_changed()
        self._stirred.set()

    def _has_been_kept_enough(self, absent_for: Duration) -> bool:
        """Where sleeps are freezes, an agent is stopped only when its workspace would be."""
        return 0 < self._proxy.monitor.policy.max_frozen <= absent_for

    def _lost(self, error: IdlenessError) -> None:
        self.end((GONE if isinstance(error, NotFound) else RESTARTING, str(error)))

    def _noticed(self) -> None:
        if self.asleep:
            self._seat.forget()
        if self.absent_since is not None or self._draining:
            self._stirred.set()

    async def _keep_time(self) -> None:
        """With a client present, and no drain, this does nothing at all."""
        while True:
            self._stirred = anyio.Event()
            look_at = await self._tidy(self._clock.now())
            if look_at is None:
                await self._stirred.wait()
            else:
                with self._clock.move_on_after(look_at - self._clock.now()):
                    await self._stirred.wait()

    async def _tidy(self, now: Instant) -> Instant | None:
        """Return when to do so again."""
        monitor = self._proxy.monitor
        frozen = self._proxy.state is AgentState.FROZEN
        if self._draining:
            if (
                self.asleep
                or frozen
                or (monitor.verdict(now, requested=True).idle and not self._proxy.open_ids())
            ):
                self.end(SHUTTING_DOWN)
            return now + SECOND // 10
        if self.absent_since is None:
            return None
        absent_for = now - self.absent_since
        if self._seat.channel and absent_for >= TO_RESUME:
            self._seat.take(None)
        next_bound = self.absent_since + (TO_RESUME if self._seat.channel else REMEMBERED_FOR)
        if self.asleep:
            if absent_for >= REMEMBERED_FOR:
                self.end(SHUTTING_DOWN)
            return next_bound
        if self.decider.keeps and (frozen or not self._has_been_kept_enough(absent_for)):
            with suppress(IdlenessError):  # Its workspace may have been deleted.
                await self.decider.flush(always=absent_for >= REMEMBERED_FOR)
            return now + HOUR if absent_for >= TO_RESUME else next_bound
        # Something else may keep the workspace awake, and nobody is using this agent.
        verdict = monitor.verdict(now)
        if verdict.idle and not monitor.policy.observe:
            with suppress(Busy):
                await (
                    self._proxy.stop_now()
                    if absent_for >= monitor.policy.max_work
                    else self._proxy.stop_unless_busy(monitor.work)
                )
        return min(verdict.retry_at or now + monitor.policy.recheck, max(next_bound, now + SECOND))
