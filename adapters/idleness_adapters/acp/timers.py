"""The timers that an agent keeps in its own process. They are in no task list, and a stop would lose them.

A dialect sets and cancels them. Each holds one lease, which lasts until its next firing, and a clock's beat
rolls it on with `advance`. Where nothing beats, as in a replay, that lease must cover all its firings.
"""

import re
from bisect import bisect_left, insort
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from itertools import count, islice
from math import inf
from operator import attrgetter
from typing import Any, Protocol

from idleness.durations import DAY, LONGEST, MINUTE, SECOND, Duration, Instant
from idleness.signals import WorkKind
from idleness_adapters.acp.redaction import OTHER

FOLLOWED_FOR = 7 * DAY
"""If an agent would repeat a timer for ever, its lease lapses after this long, and the user is told."""

_UNSEEN_TURN = 30 * MINUTE
"""What stands for the ceiling, where no beat opens a lease on a firing's turn."""
_MOST = 2**14
_HELD = 16
"""Only so many hold a lease at one time. They stand for the rest, which take their places as they fire."""
_RANK = attrgetter("rank")
_CRON = re.compile(r"\s*(?:[\d*/,-]{1,200}\s+){4}[\d*/,-]{1,200}\s*", re.ASCII)


@dataclass(frozen=True, slots=True)
class TimerRules:
    """How one agent fires its timers."""

    source: str
    """Of their leases. It ends in `_timer`."""
    late_share: float = 0
    """A recurring cron is late by up to this share of its period, the same each time..."""
    late_limit: Duration = 0
    """...and by no more than this."""
    early: Duration = 0
    """A one-shot cron on the hour or the half hour is early by up to this."""
    expires: Duration | None = None
    """A recurring timer fires once more after this long, and is deleted."""
    unseen_turns: bool = False
    """A firing's turn may send nothing, so it holds to the ceiling."""


@dataclass(frozen=True, slots=True)
class Firing:
    """The span in which a timer will next fire. The agent must be running from `earliest`."""

    earliest: Instant
    latest: Instant


class TimerHost(Protocol):
    """What timers need of a `Track`."""

    @property
    def now(self) -> Instant: ...
    @property
    def replaying(self) -> bool: ...
    @property
    def in_turn(self) -> bool: ...
    def key(self, source: str, name: object = None) -> str: ...
    def open(self, source: str, name: str, **terms: Any) -> None: ...
    def end(self, source: str, name: str, *, settle: bool = True) -> None: ...
    def expect_turn(self) -> None: ...


@dataclass(slots=True, eq=False)
class _Timer:
    name: str
    scheduler: TimerRules
    cron: str | None
    every: Duration | None
    repeats_until: Instant | None
    firing: Firing | None = None
    """None if its time is not known."""
    lateness: tuple[Duration, Duration] | None = None
    """A period of its cron, and how late the agent said that it would be in one."""
    has_fired: bool = False
    rank: tuple[float, int] = (0, 0)
    """Its place in the queue. The second part names its lease."""


class Timers:
    """Those of one session."""

    def __init__(self, session: TimerHost) -> None:
        self._session = session
        self._timers: dict[str, _Timer] = {}
        self._queue: list[_Timer] = []
        self._held: dict[_Timer, str] = {}
        self._serial = count()
        self._beats = self._turn_is_due = False

    def set(
        self,
        scheduler: TimerRules,
        name: str,
        *,
        at: Instant | None = None,
        cron: str | None = None,
        every: Duration | None = None,
        recurring: bool = False,
    ) -> None:
        """Give all that the agent says. `at` is the first firing, and `every` an interval, which drifts.

        It replaces any timer of that name. If its time cannot be told, it holds to the ceiling.
        """
        if self._session.replaying:
            return
        self.cancel(name)
        now = self._session.now
        repeats_until = now + (scheduler.expires or FOLLOWED_FOR) if recurring else None
        timer = self._timers[name] = _Timer(name, scheduler, cron, every, repeats_until)
        if at is None or abs(at - now) > LONGEST:
            timer.firing = _next_firing(timer, now)
        else:
            timer.firing = Firing(at, at)
            if recurring and (slot := _slot_after(cron, now)) and 0 <= at - slot[0] < slot[1]:
                timer.lateness = slot[1], at - slot[0]
        self._enqueue(timer)
        if len(self._queue) > _MOST:
            self._remove(self._queue[-1])
        self._hold_the_first()

    def cancel(self, name: str | None) -> None:
        if not self._session.replaying and (timer := self._timers.get(name or "")):
            self._remove(timer)
            self._hold_the_first()

    def advance(self) -> None:
        """Roll on each timer that has fired by now. Call it on every beat: most calls do nothing."""
        session, is_first, self._beats = self._session, not self._beats, True
        for timer in list(self._queue if is_first else self._held):
            if timer.firing and timer.firing.latest <= session.now:
                self._fired(timer, timer.firing)
            elif is_first:
                self._remove(timer)
                self._enqueue(timer)
        self._hold_the_first()
        # An agent keeps a firing back until the turn that it is in has ended.
        if self._turn_is_due and not session.in_turn:
            self._turn_is_due = False
            session.expect_turn()

    def worked(self) -> None:
        """The agent worked unprompted. If that is an interval's turn, the next may count from its end."""
        now = self._session.now
        for timer in self._held:
            if timer.every and timer.has_fired and timer.firing and now < timer.firing.earliest:
                timer.firing = Firing(timer.firing.earliest, max(timer.firing.latest, now + timer.every))
                self._open(timer)

    def _fired(self, timer: _Timer, firing: Firing) -> None:
        self._remove(timer, settle=True)
        self._turn_is_due |= timer.scheduler.unseen_turns
        repeats = timer.repeats_until is not None and firing.earliest < timer.repeats_until
        if repeats or (timer.repeats_until is not None and timer.scheduler.expires is None):
            timer.firing, timer.has_fired = _next_firing(timer, self._session.now) if repeats else None, True
            self._enqueue(timer)

    def _enqueue(self, timer: _Timer) -> None:
        """With a beat the nearest come first. Without one nothing rolls on, so the longest-lasting do."""
        at = (timer.firing.earliest if timer.firing else inf) if self._beats else -(self._until(timer) or 0)
        timer.rank, self._timers[timer.name] = (at, next(self._serial)), timer
        insort(self._queue, timer, key=_RANK)

    def _remove(self, timer: _Timer, *, settle: bool = False) -> None:
        del self._timers[timer.name], self._queue[bisect_left(self._queue, timer.rank, key=_RANK)]
        if timer in self._held:
            self._session.end(timer.scheduler.source, self._held.pop(timer), settle=settle)

    def _hold_the_first(self) -> None:
        """Each firing has a lease of its own, so that `max_work` does not end the series."""
        first = self._queue[:_HELD]
        for timer in [each for each in self._held if each not in first]:
            self._session.end(timer.scheduler.source, self._held.pop(timer), settle=False)
        for timer in [each for each in first if each not in self._held]:
            self._held[timer] = str(timer.rank[1])
            self._open(timer)

    def _open(self, timer: _Timer) -> None:
        until, rings = self._until(timer), self._beats or timer.repeats_until is None
        self._session.open(
            timer.scheduler.source,
            self._held[timer],
            until=until,
            settles=True,
            end_visible=until is not None,
            rings_at=timer.firing.earliest if timer.firing and rings else None,
            kind=WorkKind.TIMER,
        )

    def _until(self, timer: _Timer) -> Instant | None:
        until = timer.firing.latest if timer.firing else None
        if not self._beats and (until := timer.repeats_until or until) and timer.scheduler.unseen_turns:
            until += _UNSEEN_TURN
        return until


def cron_in(value: Any) -> str:
    """What a recording keeps of a cron expression: one of five numeric fields, as all the agents have it."""
    return value if isinstance(value, str) and _CRON.fullmatch(value) else OTHER


def instant(iso: str | None) -> Instant | None:
    """A time that an agent gives in ISO 8601."""
    with suppress(ValueError, OverflowError):
        return round(datetime.fromisoformat(iso or "").timestamp() * SECOND)
    return None


def _next_firing(timer: _Timer, now: Instant) -> Firing | None:
    if timer.every:
        return Firing(now + timer.every, now + timer.every)
    if not (slot := _slot_after(timer.cron, now)):
        return None
    (at, period), scheduler = slot, timer.scheduler
    if timer.repeats_until is None:
        is_round = datetime.fromtimestamp(at / SECOND).minute % 30 == 0
        return Firing(at - scheduler.early * is_round, at)
    if timer.lateness and timer.lateness[0] == period:
        return Firing(at + timer.lateness[1], at + timer.lateness[1])
    return Firing(at, at + min(round(period * scheduler.late_share), scheduler.late_limit))


def _slot_after(cron: str | None, now: Instant) -> tuple[Instant, Duration] | None:
    """The next minute that `cron` names in local time, and the time from that to the one after."""
    if cron is None or cron_in(cron) == OTHER:
        return None
    from cronsim import CronSimError  # Late, because few agents ever set a timer.

    with suppress(CronSimError, StopIteration, ValueError, OverflowError, OSError):
        first = _match_after(cron, datetime.fromtimestamp(now / SECOND).astimezone())
        second = _match_after(cron, first.astimezone())
        return round(first.timestamp() * SECOND), round((second - first).total_seconds() * SECOND)
    return None


def _match_after(cron: str, start: datetime) -> datetime:
    """The system gives only fixed offsets, so where the clocks change before the match, try both."""
    from cronsim import CronSim

    first = next(CronSim(cron, start))
    offset = first.astimezone().utcoffset()
    if offset is None or offset == start.utcoffset():
        return first
    matches = islice(CronSim(cron, start.astimezone(timezone(offset))), 2 * 60)
    return next(each for each in matches if each.astimezone().utcoffset() == offset)
