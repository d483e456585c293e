"""`--server`: the proxy only reports, and the service's runtime stops the whole workspace."""

import anyio

from idleness import State
from idleness_adapters.proxy.ports import Control, Decider
from idleness_adapters.proxy.status import AgentStatus
from idleness_adapters.reporter import Reporter


class ReportingDecider(Decider):
    admits_prompts = True

    def __init__(self, proxy: Control, reporter: Reporter) -> None:
        self._proxy, self._monitor, self._reporter = proxy, proxy.monitor, reporter
        self._launching, self._stirred_at = anyio.Event(), 0
        reporter.follow(lambda: proxy.status().as_one(self._monitor.policy))

    async def admit(self, session: str) -> bool:
        """Once the service has stored the turn, no gate can pass: a prompt and a stop cannot cross."""
        self.changed()
        if await self._reporter.acknowledged(session):
            return True
        # Under a stop this proxy may be about to die. Once that is over it is outside, or has been thawed.
        if await self._reporter.state() in (None, State.STOPPING):
            return False
        with self._reporter.clock.move_on_after(self._monitor.policy.runtime_timeout):
            await self.before_launch()
        return await self._reporter.acknowledged(session)

    def changed(self) -> None:
        self._reporter.changed(urgent=self._stirred_at != self._monitor.stirred_at)
        self._stirred_at = self._monitor.stirred_at

    async def before_launch(self) -> None:
        """The proxy may be outside the workspace, as with `docker exec`, and so have outlived its sleep."""
        self._launching.set()
        await self._reporter.wake()

    async def agent_lost(self, last: AgentStatus) -> bool:
        state = await self._reporter.state()
        return state is not None and not state.running

    async def run(self) -> None:
        async with self._reporter:
            while True:
                await self._launching.wait()
                self._launching = anyio.Event()
                await self._proxy.settled()
                await self._reporter.flush()
                await self._reporter.let_go()
