"""Feeding one ledger from all that shows what a terminal program is doing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import anyio

from idleness import Clock, SleepMode
from idleness.durations import SECOND, Instant
from idleness.evidence.effort import measure_every
from idleness.evidence.jobs import any_progress
from idleness.evidence.processes import Survey
from idleness.signals import AgentEnded, Prompted
from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.acp.observer import AGENT
from idleness_adapters.proxy.work_watcher import WorkWatcher
from idleness_adapters.racing import first_of
from idleness_adapters.terminal.child import TerminalChild
from idleness_adapters.terminal.observer import SESSION
from idleness_adapters.terminal.output import Shown
from idleness_adapters.terminal.programs.program import Program


class Witness:
    def __init__(
        self,
        program: Program,
        clock: Clock,
        monitor: Monitor,
        draws: Callable[[], int],
        changed: Callable[[], None],
        go_between: str | None,
    ) -> None:
        self.program, self._clock, self._monitor = program, clock, monitor
        self._draws, self._changed = draws, changed
        self.watcher = WorkWatcher(clock, monitor, monitor.apply, changed, go_between)
        self._typed: list[tuple[Instant, bytes]] = []
        self._draws_seen = 0

    def began(self, program: Program) -> None:
        self.program = program
        for session in AGENT, SESSION:
            self._monitor.apply(session, Prompted(), self._clock.now())
        self._changed()

    def ended(self) -> None:
        for session in SESSION, AGENT:
            self._monitor.apply(session, AgentEnded(), self._clock.now())
        self._changed()

    def typed(self, data: bytes) -> None:
        """They are read on the beat, or before anything else is, so that their echo comes first."""
        self._typed.append((self._clock.now(), data))

    def shown(self, shown: list[Shown]) -> None:
        self._read_keys()
        with self._observing() as program:
            for each in shown:
                program.shown(each)

    def event(self, event: Json) -> None:
        self._read_keys()
        with self._observing() as program:
            program.event(event)

    def catch_up(self, now: Instant | None = None) -> None:
        self._read_keys()
        with self._observing(now) as program:
            if self._draws_seen != (draws := self._draws()):
                self._draws_seen = draws
                program.stirred()
            if self._monitor.policy.sleep_mode is not SleepMode.STOP:
                program.track.timers.advance()

    async def attend(self, child: TerminalChild) -> None:
        """For as long as it runs."""
        self.catch_up()
        await first_of(
            partial(self.watcher.attend, child.watched, self.catch_up), partial(self._follow_effort, child)
        )

    async def _follow_effort(self, child: TerminalChild) -> None:
        """Only while nothing better shows its work."""
        policy = self._monitor.policy
        before: Survey | None = None
        while not child.program.is_understood:
            survey = await child.tree.survey()
            if before and any_progress((survey.processes[pid] for pid in survey.tied), before, survey.at):
                with self._observing() as program:
                    program.stirred()
            before = survey
            await self._clock.sleep(max(SECOND // 4, min(measure_every(policy), policy.idle_after // 3)))
        await anyio.sleep_forever()

    def _read_keys(self) -> None:
        typed, self._typed = self._typed, []
        for at, data in typed:
            with self._observing(at) as program:
                program.typed(data)

    @contextmanager
    def _observing(self, at: Instant | None = None) -> Iterator[Program]:
        now, monitor, program = at or self._clock.now(), self._monitor, self.program
        before = monitor.changes, program.losses, program.takes_keys, program.resumption()
        signals = program.at(now)
        yield program
        for session, signal in signals:
            monitor.apply(session, signal, now)
        if before != (monitor.changes, program.losses, program.takes_keys, program.resumption()):
            self._changed()
