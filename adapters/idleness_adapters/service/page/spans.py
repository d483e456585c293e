"""Stretches of time, for `timeline.js` to draw."""

from dataclasses import dataclass
from typing import Literal

from idleness.durations import Instant, format_duration
from idleness.evidence.leases import Bound
from idleness.evidence.ledger import TURN
from idleness.values import Value
from idleness_adapters.text import sentences

EARLIER, TURNS, GATES, FAILURES, LOSSES, ASLEEP = (
    "earlier work",
    "turns",
    "gates",
    "failures",
    "losses",
    "asleep",
)

Work = Literal["turn", "lease", "child", "pending", "lapsed", "kept", "forgotten"]
Mark = Literal["passed", "refused", "forced", "observed", "failed", "closed", "lost"]
Sleep = Literal["sleep", "frozen", "unprompted"]


@dataclass(frozen=True)
class Span(Value):
    row: str
    kind: Work | Mark | Sleep
    since: Instant
    until: Instant | None
    """None if it is still going on."""
    note: str
    bounds: dict[Bound, Instant] | None = None
    """For a live lease: when each bound would end it."""


def work_span(
    source: str, since: Instant, until: Instant | None, lapsed: Bound | None = None, id: str | None = None
) -> Span:
    if source == TURN:
        return Span(TURNS, "turn", since, until, f"a turn{_lasting(since, until)}")
    what = sentences.work(source, id)
    note = what + _lasting(since, until) + (f"; lapsed: {sentences.bound(lapsed)}" if lapsed else "")
    return Span(what, "lapsed" if lapsed else "lease", since, until, note)


def sleep_span(since: Instant, until: Instant | None, why: str, kind: Sleep = "sleep") -> Span:
    note = f"asleep{_lasting(since, until)}: {why}" + "; then the agent worked unprompted" * (
        kind == "unprompted"
    )
    return Span(ASLEEP, kind, since, until, note)


def _lasting(since: Instant, until: Instant | None) -> str:
    return "" if until is None else f" for {format_duration(until - since)}"
