"""The evidence that an agent does not give: time passing, and its processes. None is gathered in a sleep."""

from collections.abc import Callable
from dataclasses import dataclass

import anyio

from idleness import Clock
from idleness.durations import SECOND, Duration, Instant
from idleness.evidence import effort
from idleness.evidence.jobs import Jobs
from idleness.evidence.processes import Detached
from idleness.evidence.roles import SLACK, Origin
from idleness.signals import Resumed, Signal
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.acp.observer import AGENT
from idleness_adapters.proxy.ports import Processes

_SUSPEND = 2 * SECOND
"""A beat that is this late means that the machine stood still."""


@dataclass(frozen=True, slots=True)
class Watched:
    """One process of an agent, however it is spoken to."""

    processes: Processes | None
    jobs: Jobs
    gone: anyio.Event
    calls: Callable[[], list[Origin]]
    own_programs: Callable[[], tuple[str, ...]]


class WorkWatcher:
    def __init__(
        self,
        clock: Clock,
        monitor: Monitor,
        note: Callable[[str, Signal, Instant], None],
        changed: Callable[[], None],
        go_between: str | None,
    ) -> None:
        self._clock, self._monitor, self._note, self._changed = clock, monitor, note, changed
        self._beat_at: Instant | None = None
        self._renewed_at = self._surveyed_at = 0
        self._surveying = anyio.Lock()
        self.detached: tuple[Detached, ...] = ()
        self.suspended_for = 0
        self.go_between = go_between

    @property
    def beat(self) -> Duration:
        policy = self._monitor.policy  # A service may change it at any time.
        return min(SECOND, policy.renew_every, effort.measure_every(policy))

    async def attend(self, agent: Watched, on_the_beat: Callable[[Instant], None]) -> None:
        """For as long as the agent runs."""
        self._beat_at = self._clock.now()
        try:
            async with anyio.create_task_group() as group:
                if agent.processes:
                    group.start_soon(self._follow_processes, agent, agent.processes)
                while True:
                    await self._clock.sleep(self.beat)
                    on_the_beat(now := self.notice_suspend())
                    self._renew(now)
        finally:
            self._beat_at = None

    async def look(self, agent: Watched) -> None:
        if agent.processes:
            await self._survey(agent, agent.processes)

    def _renew(self, now: Instant) -> None:
        if abs(now - self._renewed_at) + self.beat > self._monitor.policy.renew_every:
            self._renewed_at = now
            self._monitor.renew(now)
            self._changed()

    def notice_suspend(self) -> Instant:
        now = self._clock.now()
        late, self._beat_at = now - (self._beat_at or now) - self.beat, self._beat_at and now
        if late >= _SUSPEND:
            self.suspended_for += late
            for session in list(self._monitor.sessions):
                self._note(session, Resumed(late), now)
            self._changed()
        return now

    async def _follow_processes(self, agent: Watched, processes: Processes) -> None:
        while True:
            await self._clock.sleep(self.beat)
            now, jobs = self._clock.now(), agent.jobs
            edges = (each.until or each.since for each in agent.calls())
            stirred = max((self._monitor.stirred_at, *edges)) + SLACK > self._surveyed_at
            firsts = [each.processes[0].pid for each in jobs.running.values()]
            if (firsts and now >= jobs.measure_at) or (
                now >= jobs.affordable_at and (stirred or not processes.all_alive(firsts))
            ):
                await self._survey(agent, processes)

    async def _survey(self, agent: Watched, processes: Processes) -> None:
        monitor = self._monitor
        async with self._surveying:
            began, survey = self._clock.now(), await processes.survey()
            if agent.gone.is_set():
                return
            agent.jobs.policy = monitor.policy
            now, own = self.notice_suspend(), agent.own_programs()
            signals = agent.jobs.look(
                survey,
                [*monitor.stretches(), *agent.calls()],
                monitor.sessions,
                [*monitor.turns(now)],
                own,
                AGENT,
            )
            for session, signal in signals:
                self._note(session, signal, now)
            self._surveyed_at, self.detached = began, survey.spared
            self.go_between = self.go_between or survey.go_between
            self._changed()
