"""Running a trace through the real observer, ledger and classifier, on the trace's own clock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from idleness import Evidence, Lease, Policy, Verdict, classify_session_idleness
from idleness.decisions.verdict import Reason
from idleness.durations import LONGEST, Duration, Instant, format_duration
from idleness.evidence.leases import Bound, Lapse
from idleness.evidence.ledger import TURN
from idleness.signals import Prompted, Signal
from idleness.values import Value
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.acp.observer import AGENT, CLIENT_REQUEST
from idleness_adapters.text import sentences
from idleness_adapters.traces.recording import Line, feed


@dataclass(frozen=True)
class Sleep(Value):
    """It lasts until the next work. The final one has no `until`."""

    at: Instant
    until: Instant | None
    reason: Reason
    unprompted: bool
    """The work that ended it was the agent's own, so a real sleep would have lost it."""
    lapsed: tuple[Lapse, ...]


@dataclass(frozen=True)
class Work(Value):
    """A turn or a lease, once it has ended."""

    session: str
    source: str
    since: Instant
    until: Instant | None
    """None if it never ends."""
    lapsed: Bound | None = None


@dataclass
class Totals(Value):
    """Time asleep is counted up to the last line, or the final sleep if that is later."""

    sleeps: int = 0
    unprompted: int = 0
    slept_for: Duration = 0
    unended: int = 0
    """How many of the sleeps go on after their trace's end."""

    def add(self, at: Instant, until: Instant, *, unprompted: bool, final: bool = False) -> None:
        self.sleeps += 1
        self.unended += final
        self.unprompted += unprompted
        self.slept_for += until - at

    def in_words(self) -> tuple[int, str, int]:
        asleep = format_duration(self.slept_for)
        if self.unended:
            asleep = f"{asleep}, and on past the end" if self.slept_for else "from the end on"
        return self.sleeps, asleep, self.unprompted


class _PlainTimer:
    """The baseline: sleep `idle_after` after a turn's end or the client's last word, whatever runs."""

    def __init__(self, idle_after: Duration) -> None:
        self.totals, self._idle_after = Totals(), idle_after
        self._due: Instant | None = None
        self._turn_open = False

    def worked(self, now: Instant, *, prompted: bool, turn_open: bool) -> None:
        if self._due is not None and self._due <= now:
            self.totals.add(self._due, now, unprompted=not prompted)
            self._due = None
        if turn_open:
            self._due = None
        elif prompted or self._turn_open:
            self._due = now + self._idle_after
        self._turn_open = turn_open

    def finish(self, now: Instant) -> None:
        if self._due is not None:
            self.totals.add(self._due, max(now, self._due), unprompted=False, final=True)


class _Monitor(Monitor):
    """It says which sessions a line was about, so that a line costs no more for all the others."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.touched: dict[str, None] = {}
        self.prompted_at: Instant = 0

    def apply(self, name: str, signal: Signal, now: Instant) -> None:
        super().apply(name, signal, now)
        self.touched[name] = None
        self.prompted_at = now if isinstance(signal, Prompted) else self.prompted_at


class Replay:
    """Iterate once, for each turn, lease and sleep as it ends. The totals are then complete."""

    def __init__(self, lines: Iterable[Line], policy: Policy) -> None:
        # The agent counts as alive throughout, which is the same as leases that never expire.
        # And a sleep is modelled as a stop, whatever that loses.
        self.policy = policy.overridden({"lease": LONGEST, "sleepMode": "stop"})
        self._lines, self._monitor, self._timer = lines, _Monitor(self.policy), _PlainTimer(policy.idle_after)
        self.totals, self.timer = Totals(), self._timer.totals
        self.began_at: Instant | None = None
        self.ended_at: Instant = 0
        self.verdict: Verdict | None = None
        """The last one: if it is not idle, what keeps the agent awake for ever."""
        self._sleep: Sleep | None = None
        self._due: Instant | None = None
        self._open: dict[str, dict[str, tuple[Work, Lease | None]]] = {}
        self._in_turn: set[str] = set()
        self._not_yet_idle: dict[str, None] = {}

    @property
    def remark(self) -> str | None:
        """Why there is no final sleep, if there is none."""
        if self.began_at is None:
            return "It is empty."
        if self.verdict is None or not self.verdict.idle:
            why = sentences.reason(self.verdict.reason) if self.verdict else "it shows no work"
            return f"It never sleeps: {why}."
        return None

    def __iter__(self) -> Iterator[Work | Sleep]:
        monitor, now = self._monitor, 0
        for at, sender, message in self._lines:
            now = max(now, at)
            self.began_at = now if self.began_at is None else self.began_at
            self._run_until(now)
            work, changes, asked, monitor.touched = monitor.work, monitor.changes, monitor.prompted_at, {}
            feed(monitor, sender, message, now)
            ended = [each for name in monitor.touched for each in self._follow(name, now)]
            if monitor.work != work:
                prompted = sender == "client" or monitor.prompted_at != asked
                self._timer.worked(now, prompted=prompted, turn_open=self._client_waits())
                yield from self._wake(now, unprompted=not prompted)
            if monitor.changes != changes:
                self._due = now
            yield from ended

        self._run_until(None)
        self.ended_at = max(now, self._sleep.at) if self._sleep else now
        self._timer.finish(self.ended_at)
        for left, lease in (each for works in self._open.values() for each in works.values()):
            yield self._ended(left, lease, self._sleep.at) if self._sleep else left
        if self._sleep:
            self.totals.add(self._sleep.at, self.ended_at, unprompted=False, final=True)
            yield self._sleep

    def _run_until(self, end: Instant | None) -> None:
        """Classify at each time that the last verdict named, as the sweep would."""
        while self._sleep is None and self._due is not None and (end is None or self._due < end):
            self.verdict = verdict = self._objection(self._due) or self._monitor.verdict(self._due)
            if verdict.idle:
                self._sleep = Sleep(self._due, None, verdict.reason, False, verdict.lapsed)
            self._due = verdict.retry_at

    def _objection(self, now: Instant) -> Verdict | None:
        """That of one session which is not idle. One that is stays so until it is touched."""
        while self._not_yet_idle:
            name, _ = self._not_yet_idle.popitem()
            if session := self._monitor.sessions.get(name):
                verdict = classify_session_idleness(Evidence(session), now, self.policy)
                if not verdict.idle:
                    self._not_yet_idle[name] = None
                    return verdict
        return None

    def _wake(self, now: Instant, *, unprompted: bool) -> Iterator[Sleep]:
        if self._sleep:
            self.totals.add(self._sleep.at, now, unprompted=unprompted)
            yield replace(self._sleep, until=now, unprompted=unprompted)
            self._sleep = None

    def _client_waits(self) -> bool:
        """Even a plain timer does not run during a turn, or any other request."""
        agent = self._monitor.sessions.get(AGENT)
        return bool(self._in_turn or (agent and agent.leases))

    def _follow(self, name: str, now: Instant) -> list[Work]:
        """Return the work of this session that has ended."""
        before, session = self._open.pop(name, {}), self._monitor.sessions.get(name)
        works = self._open[name] = {}
        self._not_yet_idle[name] = None
        self._in_turn.discard(name)
        if session and session.turn_started_at is not None:
            self._in_turn.add(name)
            works[TURN] = Work(name, TURN, session.turn_started_at, None), None
        for key, lease in session.leases.items() if session else ():
            if lease.source != CLIENT_REQUEST:  # Such as `session/new`: it is no work of the agent's.
                works[key] = Work(name, lease.source, lease.opened_at, None), lease
        return [
            self._ended(work, last_seen, now)
            for key, (work, last_seen) in before.items()
            if key not in works or works[key][0].since != work.since
        ]

    def _ended(self, work: Work, lease: Lease | None, now: Instant) -> Work:
        if lease is None:
            return replace(work, until=now)
        lapse = lease.lapse(now, self.policy)
        return replace(
            work, until=min(now, lease.ends_at(self.policy)), lapsed=lapse.bound if lapse else None
        )
