"""Turning successive looks at an agent's processes into signals: leases on commands, and progress."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from idleness.durations import Duration, Instant
from idleness.evidence import effort
from idleness.evidence.processes import Detached, Process, Processes, ToolUse, commands, program_of
from idleness.policy import Policy
from idleness.signals import Computed, Named, Opened, Progressed, Released, Settling, Signal
from idleness.values import digest

COMMAND = "command"
"""The source of their leases."""
MOST_COST = 0.007
"""Of one core."""


@dataclass(frozen=True, slots=True)
class Survey:
    """One look."""

    at: Instant
    agent: int
    processes: Processes
    tied: Collection[int]
    spared: tuple[Detached, ...] = ()
    """What a sleep would leave running."""
    cost: Duration = 0
    """Of CPU."""


@dataclass(frozen=True, slots=True)
class Command:
    """All that one use of a tool has left running."""

    use: ToolUse
    processes: Sequence[Process]

    @property
    def key(self) -> str:
        """Of the lease that it has once its call has ended."""
        return digest(COMMAND, self.use.key, self.use.since)


class Jobs:
    """Follows the commands of one agent process. It does no I/O."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.running: dict[str, Command] = {}
        self.affordable_at: Instant = 0
        """No look should come sooner, unless a gate needs it. In a large tree, that keeps the cost down."""
        self._last: Survey | None = None
        self._leased: dict[str, str] = {}
        """The session of each lease that is open."""

    def look(
        self,
        survey: Survey,
        uses: Sequence[ToolUse],
        turns: Sequence[tuple[str, Instant, Instant]],
        *,
        leasing: bool,
    ) -> list[tuple[str, Signal]]:
        """The signals, each with its session.

        `turns` are those that still have leases. Without `leasing`, the agent tells of its tasks itself, and
        commands are only named.
        """
        self.running = self._find(survey, uses)
        signals = list(self._leases(leasing))
        if survey.at >= self.measure_at:  # Over a moment, one ping would be a high rate.
            signals += self._progress(survey, turns)
            self._last = survey
        self.affordable_at = survey.at + min(round(survey.cost / MOST_COST), self._policy.ceiling // 2)
        return signals

    @property
    def measure_at(self) -> Instant:
        """When to look for progress again."""
        return (
            max(self._last.at + effort.measure_every(self._policy), self.affordable_at) if self._last else 0
        )

    def pids(self, survey: Survey, turns: Sequence[tuple[str, Instant, Instant]]) -> set[int]:
        """The processes whose work would be progress."""
        under = _under_the_agent(survey).values()
        born = (
            each for each in under if any(since <= each.usage.born_at <= until for _, since, until in turns)
        )
        return {
            each.pid for each in (*born, *(p for command in self.running.values() for p in command.processes))
        }

    def _find(self, survey: Survey, uses: Sequence[ToolUse]) -> dict[str, Command]:
        latest = {(use.key, use.since): use for use in uses}
        known = {
            process.pid: latest.get((command.use.key, command.use.since), command.use)
            for command in self.running.values()
            for process in command.processes
            if (now := survey.processes.get(process.pid)) and now.usage.born_at == process.usage.born_at
        }
        grouped: dict[ToolUse, list[Process]] = {}
        for pid, use in commands(survey.processes, {*survey.tied} - {survey.agent}, uses, known).items():
            grouped.setdefault(use, []).append(survey.processes[pid])
        return {
            (command := Command(*each)).key: command
            for each in sorted(grouped.items(), key=lambda each: each[0].since)
        }

    def _leases(self, leasing: bool) -> Iterator[tuple[str, Signal]]:
        for key in self._leased.keys() - self.running.keys():
            session = self._leased.pop(key)
            yield from ((session, Settling()), (session, Released(key)))
        for key, command in self.running.items():
            use = command.use
            if leasing and use.until is not None and key not in self._leased:
                self._leased[key] = use.session
                yield use.session, Opened(key, COMMAND)
                if use.guess:
                    yield use.session, Released(use.guess, reusable=True)
            yield use.session, Named(key if key in self._leased else use.key, program_of(command.processes))

    def _progress(
        self, survey: Survey, turns: Sequence[tuple[str, Instant, Instant]]
    ) -> Iterator[tuple[str, Signal]]:
        if self._last is None:
            return
        before, elapsed = _usage(self._last.processes), survey.at - self._last.at
        for key, session in self._leased.items():
            own = {each.pid: each.usage for each in self.running[key].processes}
            if effort.worked(before, own, elapsed, 0, survey.at):
                yield session, Progressed(key)
        after = _usage(_under_the_agent(survey))
        for session, since, until in turns:
            if effort.worked(before, after, elapsed, since, until):
                yield session, Computed(since, until)


def _under_the_agent(survey: Survey) -> Processes:
    """An agent's own tasks may lead their own sessions, and so look detached. Only orphans are left out."""
    found = {pid: survey.processes[pid] for pid in survey.tied}
    while more := {
        pid: each for pid, each in survey.processes.items() if each.parent in found and pid not in found
    }:
        found |= more
    return found


def _usage(processes: Processes) -> Mapping[int, effort.Usage]:
    return {pid: each.usage for pid, each in processes.items()}
