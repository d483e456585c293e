"""The evidence that no frame carries: time passing, and an agent's processes. None is gathered in a sleep."""

from collections.abc import Callable

import anyio

from idleness import SleepMode
from idleness.durations import SECOND, Instant
from idleness.evidence import effort
from idleness.evidence.processes import Detached
from idleness.evidence.roles import SLACK
from idleness.signals import Resumed
from idleness_adapters.acp.frames import encode
from idleness_adapters.acp.methods import is_question
from idleness_adapters.acp.observer import AGENT
from idleness_adapters.proxy.agent import Agent
from idleness_adapters.proxy.ports import Processes
from idleness_adapters.proxy.supervisor import ProxyContext

_SUSPEND = 2 * SECOND
"""A beat that is this late means that the machine stood still."""
_REPLAY_ENDS = SECOND // 2
"""Some agents go on replaying a session after they have said that it is open."""


class AgentWatcher:
    def __init__(self, context: ProxyContext, changed: Callable[[], None]) -> None:
        self._client, self._clock, self._changed = context.client, context.clock, changed
        self._conversation, self._monitor = context.conversation, context.conversation.monitor
        self._policy = policy = self._monitor.policy
        self._beat = min(SECOND, policy.renew_every, effort.measure_every(policy))
        self._beat_at: Instant | None = None
        self._renewed_at = self._surveyed_at = 0
        self._surveying = anyio.Lock()
        self.detached: tuple[Detached, ...] = ()
        self.suspended_for = 0
        self.go_between = context.go_between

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

    @property
    def _accepts_all_losses(self) -> bool:
        return self._monitor.policy.sleep_mode is SleepMode.STOP

    def _on_the_beat(self, agent: Agent, now: Instant) -> None:
        if self._accepts_all_losses:
            self._withdraw_questions(agent, now)
        self._follow_timers(now)
        self._show_notices(now)
        if abs(now - self._renewed_at) + self._beat > self._policy.renew_every:
            self._renewed_at = now
            self._monitor.renew(now)
            self._changed()

    def _follow_timers(self, now: Instant) -> None:
        if not self._accepts_all_losses and self._monitor.advance(now):
            self._changed()

    def _show_notices(self, now: Instant) -> None:
        conversation = self._conversation
        for id in [id for id, at in conversation.just_opened.items() if now - at >= _REPLAY_ENDS]:
            del conversation.just_opened[id]
            if (session := conversation.sessions.get(id)) and (told := conversation.take_notices(session)):
                self._client.send([*map(encode, told)])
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
            now, jobs = self._clock.now(), agent.jobs
            edges = (each.until or each.since for each in self._monitor.observer.calls())
            stirred = max((self._monitor.stirred_at, *edges)) + SLACK > self._surveyed_at
            firsts = [each.processes[0].pid for each in jobs.running.values()]
            if (firsts and now >= jobs.measure_at) or (
                now >= jobs.affordable_at and (stirred or not processes.all_alive(firsts))
            ):
                await self._survey(agent, processes)

    async def _survey(self, agent: Agent, processes: Processes) -> None:
        monitor = self._monitor
        async with self._surveying:
            began, survey = self._clock.now(), await processes.survey()
            if agent.gone.is_set():
                return
            now, own = self._notice_suspend(), monitor.observer.dialect.own_programs
            signals = agent.jobs.look(
                survey, monitor.origins(), monitor.sessions, [*monitor.turns(now)], own, AGENT
            )
            for session, signal in signals:
                self._conversation.note(session, signal, now)
            self._surveyed_at, self.detached = began, survey.spared
            self.go_between = self.go_between or survey.go_between
            self._changed()
