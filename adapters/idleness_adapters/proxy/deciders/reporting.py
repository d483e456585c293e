"""`--server`: the proxy only reports, and the service's runtime stops the whole workspace."""

import anyio

from idleness import SleepMode, State
from idleness_adapters.proxy.ports import Control, Decider
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.reporter import Reporter


class ReportingDecider(Decider):
    admits_prompts = True

    def __init__(self, proxy: Control, reporter: Reporter) -> None:
        self._proxy, self._monitor, self._reporter = proxy, proxy.monitor, reporter
        self._launching = anyio.Event()
        self._changes, self.may_freeze = 0, proxy.monitor.policy.sleep_mode is SleepMode.FREEZE
        self._told: set[str] = set()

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
        self._reporter.set_cannot_reopen(self._proxy.cannot_reopen and self._proxy.state is AgentState.AWAKE)
        if self._changes != self._monitor.changes:
            self._changes, sessions = self._monitor.changes, self._monitor.in_brief
            for id in self._told - sessions.keys():
                self._reporter.close_session(id)
            for id, session in sessions.items():
                self._reporter.update(id, session)
            self._told = set(sessions)

    async def before_launch(self) -> None:
        """The proxy may be outside the workspace, as with `docker exec`, and so have outlived its sleep."""
        self._launching.set()
        await self._reporter.wake()

    async def agent_lost(self) -> bool:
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
