"""The evidence that no frame carries: time passing, and an agent's processes. None is gathered in a sleep."""

from collections.abc import Callable

import anyio

from idleness.durations import SECOND, Instant
from idleness.evidence import effort
from idleness.evidence.polling import worth_watching
from idleness.evidence.processes import SLACK, Detached
from idleness.signals import Resumed
from idleness_adapters.acp.frames import encode
from idleness_adapters.acp.methods import is_question
from idleness_adapters.acp.observer import AGENT
from idleness_adapters.proxy.agent import Agent
from idleness_adapters.proxy.ports import Decider, Processes
from idleness_adapters.proxy.supervisor import ProxyContext

_SUSPEND = 2 * SECOND
"""A beat that is this late means that the machine stood still."""


class AgentWatcher:
    def __init__(self, context: ProxyContext, decider: Decider, changed: Callable[[], None]) -> None:
        self._decider = decider
        self._client, self._clock, self._changed = context.client, context.clock, changed
        self._conversation, self._monitor = context.conversation, context.conversation.monitor
        self._policy = policy = self._monitor.policy
        self._beat = min(SECOND, policy.renew_every, effort.measure_every(policy))
        self._beat_at: Instant | None = None
        self._renewed_at = self._surveyed_at = 0
        self._surveying = anyio.Lock()
        self.detached: tuple[Detached, ...] = ()
        self.suspended_for = 0

    async def attend(self, agent: Agent) -> None:
        """For as long as the agent runs."""
        self._beat_at = self._clock.now()
        try:
            async with anyio.create_task_group() as group:
                if agent.link.processes:
                    group.start_soon(self._follow_processes, agent, agent.link.processes)
                while True:
                    await self._clock.sleep(self._beat)
                    self._on_the_beat(agent, self._notice_suspend())
        finally:
            self._beat_at = None

    def _on_the_beat(self, agent: Agent, now: Instant) -> None:
        self._withdraw_questions(agent, now)
        self._follow_timers(now)
        if abs(now - self._renewed_at) + self._beat > self._policy.renew_every:
            self._renewed_at = now
            self._monitor.renew(now)
            self._changed()

    def _follow_timers(self, now: Instant) -> None:
        if self._decider.may_freeze and self._monitor.advance(now):
            self._changed()

    async def look(self, agent: Agent) -> None:
        self._follow_timers(self._notice_suspend())
        if agent.link.processes:
            await self._survey(agent, agent.link.processes)

    def _notice_suspend(self) -> Instant:
        now = self._clock.now()
        late, self._beat_at = now - (self._beat_at or now) - self._beat, self._beat_at and now
        if late >= _SUSPEND:
            self.suspended_for += late
            for session in list(self._monitor.sessions):
                self._conversation.note(session, Resumed(late), now)
            self._changed()
        return now

    def _withdraw_questions(self, agent: Agent, now: Instant) -> None:
        """Nobody is going to answer one whose lease is spent."""
        for id, request in list(self._conversation.requests.by_agent.items()):
            lease = self._monitor.lease_on("agent", id) if is_question(request.method) else None
            if lease and lease.is_spent(now + self._beat, self._policy) and not self._policy.observe:
                for_client, for_agent = self._conversation.withdraw_question(id, now)
                self._client.send([encode(for_client)])
                agent.send(encode(for_agent))
                self._changed()

    async def _follow_processes(self, agent: Agent, processes: Processes) -> None:
        while True:
            await self._clock.sleep(self._beat)
            now, commands = self._clock.now(), agent.commands
            just_used = self._monitor.observer.last_tool_use + SLACK > self._surveyed_at
            firsts = [each.processes[0].pid for each in commands.running.values()]
            to_measure = now >= commands.measure_at and (firsts or any(self._monitor.turns(now)))
            if to_measure or (
                now >= commands.affordable_at and (just_used or not processes.all_alive(firsts))
            ):
                await self._survey(agent, processes)

    async def _survey(self, agent: Agent, processes: Processes) -> None:
        monitor, observer = self._monitor, self._monitor.observer
        async with self._surveying:
            began, survey = self._clock.now(), await processes.survey()
            if agent.gone.is_set():
                return
            now = self._notice_suspend()
            turns, leasing = list(monitor.turns(now)), not observer.dialect.follows_tasks
            for session, signal in agent.commands.look(survey, observer.tool_uses(), turns, leasing=leasing):
                self._conversation.note(session if observer.follows(session) else AGENT, signal, now)
            self._surveyed_at, self.detached = began, survey.spared
            leases = (lease for session in monitor.sessions.values() for lease in session.leases.values())
            in_danger = any(worth_watching(lease, now, self._policy) for lease in leases)
            processes.watch(agent.commands.pids(survey, turns) if in_danger else ())
            self._changed()
