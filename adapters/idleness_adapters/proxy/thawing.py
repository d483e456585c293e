"""What thaws an agent, other than its client and its decider."""

from contextlib import suppress
from functools import partial

import anyio

from idleness import Clock, Policy
from idleness.durations import MINUTE, SECOND, Instant, earliest
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.proxy.agent import Agent
from idleness_adapters.proxy.ports import AgentFailure
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.supervisor import ProxyContext, Supervisor, WakeRequest
from idleness_adapters.racing import first_of


class LockPatience:
    """A file lock calls a freeze off. One that is held for long is held for life, and no longer does."""

    def __init__(self, policy: Policy) -> None:
        self._longest = max(policy.ceiling, policy.recheck)
        self._since: tuple[int, Instant] | None = None
        """When a freeze was first tried, after that much work."""

    def has_run_out(self, work: int, now: Instant) -> bool:
        if not self._since or self._since[0] != work:
            self._since = work, now
        return now - self._since[1] >= self._longest

    def frozen(self) -> None:
        self._since = None


class ThawTriggers:
    def __init__(self, context: ProxyContext, supervisor: Supervisor) -> None:
        self._clock, self._monitor, self._supervisor = context.clock, context.conversation.monitor, supervisor
        self._work, self._worked = 0, anyio.Event()

    def begin(self) -> None:
        """At the very moment of the freeze."""
        self._work, self._worked = self._monitor.work, anyio.Event()

    def changed(self) -> None:
        if self._monitor.work != self._work:
            self._worked.set()

    async def keep(self, agent: Agent) -> None:
        """Until it is thawed."""
        await self._supervisor.settled()
        rings = partial(timer_rings, self._clock, self._monitor)
        while why := await first_of(self._thawed, self._at_work, rings, partial(_wanted, agent)):
            with suppress(AgentFailure):
                return await self._supervisor.wake(WakeRequest(why, strict=False))
            await self._clock.sleep(2 * SECOND)
        return None

    async def _thawed(self) -> str:
        await self._supervisor.until(lambda state: state is not AgentState.FROZEN)
        return ""

    async def _at_work(self) -> str:
        """It began just before the freeze, or something else has thawed it."""
        await self._worked.wait()
        return "it is at work"


async def timer_rings(clock: Clock, monitor: Monitor) -> str:
    """The decider's alarm comes first, unless its store has failed."""
    now = clock.now()
    leases = (lease for session in monitor.sessions.values() for lease in session.leases.values())
    at = earliest(*(lease.rings_at for lease in leases if (lease.rings_at or 0) > now))
    if at is None:
        await anyio.sleep_forever()
    while (left := (at or 0) - clock.now()) > 0:
        await clock.sleep(min(left, MINUTE))  # A sleep does not count a suspend.
    return "its timer is due"


async def _wanted(agent: Agent) -> str:
    while agent.link.freezer is None:
        await anyio.sleep_forever()
    return await agent.link.freezer.until_wanted()
