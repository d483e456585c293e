"""Turning successive looks at an agent's processes into leases on its jobs and servers."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from idleness.durations import Instant
from idleness.evidence.effort import Effort, measure_every
from idleness.evidence.processes import Process, Survey
from idleness.evidence.roles import Origin, Purpose, Roles, roles_in, serving
from idleness.evidence.session import Session
from idleness.policy import Policy
from idleness.signals import Computed, Named, Opened, Progressed, Released, Settling, Signal, WorkKind
from idleness.values import digest

MOST_COST = 0.007
"""Of one core."""

Turn = tuple[str, Instant, Instant]
"""One that still has leases: its session, its start, and the moment before the next began."""


@dataclass(frozen=True, slots=True)
class Job:
    """The processes of one origin that are a server, or those that are not."""

    origin: Origin
    kind: WorkKind
    processes: Sequence[Process]

    @property
    def key(self) -> str:
        return digest(self.kind.value, self.origin.key, self.origin.since)

    @property
    def source(self) -> str:
        return "terminal" if self.origin.purpose is Purpose.TERMINAL else self.kind.value

    @property
    def program(self) -> str:
        """What a person would call it: its first process that is no shell."""
        return min(self.processes, key=lambda each: (each.is_shell, each.usage.born_at, each.pid)).program

    def progressed(self, before: Survey, now: Instant) -> bool:
        """A server logs for ever, so its output does not count. Being used does, as network."""
        printed = self.kind is WorkKind.JOB and any(_wrote(each, before) for each in self.processes)
        typed = any(each.typed_at and each.typed_at != _was(each, before).typed_at for each in self.processes)
        return printed or typed or any_progress(self.processes, before, now)


def any_progress(processes: Iterable[Process], before: Survey, now: Instant) -> bool:
    """Whether what they have used together since then is real work."""
    used = Effort()
    for each in processes:
        earlier = before.processes.get(each.pid)
        used += each.usage.effort.since(earlier.usage.effort if earlier else Effort())
    return used.is_progress(now - before.at)


class Jobs:
    """Follows those of one agent process. It does no I/O."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.running: dict[str, Job] = {}
        self.roles = Roles()
        self.latest = Survey(0, 0, {}, ())
        self.asked_helpers: set[str] = set()
        """The sessions in which a call of no known kind was answered by a helper, as by an MCP server."""
        self.affordable_at: Instant = 0
        """No look should come sooner, unless a gate needs it. In a large tree, that keeps the cost down."""
        self._measured: Survey | None = None

    @property
    def measure_at(self) -> Instant:
        """When to look for progress again."""
        measured_at = self._measured.at if self._measured else 0
        return max(measured_at + measure_every(self.policy), self.affordable_at)

    def shell_has_left(self, folders: Collection[str | None]) -> bool:
        """Whether a shell that the agent keeps is in none of these, nor in the agent's own."""
        processes = self.latest.processes
        usual = {None, *folders, *(processes[pid].folder for pid in self.roles.own if pid in processes)}
        return any(processes[pid].folder not in usual for pid in self.roles.shells)

    def look(
        self,
        survey: Survey,
        origins: Sequence[Origin],
        ledgers: Mapping[str, Session],
        turns: Sequence[Turn] = (),
        own_programs: tuple[str, ...] = (),
        homeless: str = "",
    ) -> list[tuple[str, Signal]]:
        """The signals that bring `ledgers` into line with it, each with its session.

        The jobs of a session that has been closed count for the session `homeless`.
        """
        roles = roles_in(survey, origins, self._known(survey, origins), own_programs)
        self._note_answers(survey, roles, origins)
        return self.follow(survey, roles, ledgers, turns, homeless)

    def follow(
        self,
        survey: Survey,
        roles: Roles,
        ledgers: Mapping[str, Session],
        turns: Sequence[Turn] = (),
        homeless: str = "",
    ) -> list[tuple[str, Signal]]:
        """The same, once it is known which processes are jobs."""
        before, self.roles = self.running, roles
        self.running = {job.key: job for job in _grouped(survey, roles.jobs)}
        homes = {
            key: job.origin.session if job.origin.session in ledgers else homeless
            for key, job in self.running.items()
        }
        signals = [*self._begun(homes), *self._ended(survey, before, homes, ledgers)]
        if survey.at >= self.measure_at:  # Over a moment, one ping would be a high rate.
            signals += self._progress(survey, homes, turns)
            self._measured = survey
        self.latest = survey
        self.affordable_at = survey.at + min(round(survey.cost / MOST_COST), self.policy.ceiling // 2)
        return signals

    def _known(self, survey: Survey, origins: Sequence[Origin]) -> dict[int, Origin]:
        fresh = {(each.key, each.since): each for each in origins}
        return {
            pid: fresh.get((origin.key, origin.since), origin)
            for pid, origin in self.roles.jobs.items()
            if _lives(self.latest.processes[pid], survey)
        }

    def _note_answers(self, survey: Survey, roles: Roles, origins: Sequence[Origin]) -> None:
        calls = [each for each in origins if each.covers(self.latest.at, survey.at)]
        for helper in (survey.processes[pid] for pid in roles.spoken_to):
            born_at = helper.usage.born_at
            for_files = any(
                each.purpose is Purpose.FILES and each.covers(born_at, born_at) for each in origins
            )
            if not for_files and _wrote(helper, self.latest):
                self.asked_helpers.update(each.session for each in calls if each.purpose is Purpose.OTHER)

    def _begun(self, homes: Mapping[str, str]) -> Iterator[tuple[str, Signal]]:
        for key, job in self.running.items():
            yield homes[key], Opened(key, job.source, kind=job.kind)
            yield homes[key], Named(key, job.program)
            if job.origin.guess:
                yield homes[key], Released(job.origin.guess, reusable=True)

    def _ended(
        self,
        survey: Survey,
        before: Mapping[str, Job],
        homes: Mapping[str, str],
        ledgers: Mapping[str, Session],
    ) -> Iterator[tuple[str, Signal]]:
        for session, ledger in ledgers.items():
            for key, lease in ledger.leases.items():
                if lease.kind in (WorkKind.JOB, WorkKind.SERVER) and homes.get(key) != session:
                    # The agent may start a turn when its background work ends.
                    job = before.get(key)
                    if job and job.origin.until and not any(_lives(each, survey) for each in job.processes):
                        yield session, Settling()
                    yield session, Released(key, reusable=True)

    def _progress(
        self, survey: Survey, homes: Mapping[str, str], turns: Sequence[Turn]
    ) -> Iterator[tuple[str, Signal]]:
        for key, job in self.running.items():
            if self._measured and job.progressed(self._measured, survey.at):
                yield homes[key], Progressed(key)
                born_at = max(job.origin.since, job.processes[0].usage.born_at)
                for session, since, until in turns:
                    if session == homes[key] and since <= born_at <= until:
                        yield session, Computed(since, until)


def _grouped(survey: Survey, origins: Mapping[int, Origin]) -> Iterator[Job]:
    families: dict[Origin, list[Process]] = {}
    for pid, origin in origins.items():
        families.setdefault(origin, []).append(survey.processes[pid])
    for origin, family in sorted(families.items(), key=lambda each: each[0].since):
        # What an MCP call leaves running, such as a browser, waits for the next call as a server does.
        servers = {each.pid for each in family} if origin.purpose is Purpose.MCP else serving(family)
        for kind in WorkKind.JOB, WorkKind.SERVER:
            if part := [each for each in family if (each.pid in servers) == (kind is WorkKind.SERVER)]:
                yield Job(origin, kind, part)


def _lives(process: Process, survey: Survey) -> bool:
    now = survey.processes.get(process.pid)
    return now is not None and now.usage.born_at == process.usage.born_at


def _was(process: Process, before: Survey) -> Process:
    return before.processes.get(process.pid, process)


def _wrote(process: Process, before: Survey) -> bool:
    earlier = before.processes.get(process.pid)
    return process.usage.output_bytes > (earlier.usage.output_bytes if earlier else 0)
