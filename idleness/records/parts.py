"""The small values that a workspace's record holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from idleness.decisions.verdict import Reason
from idleness.durations import Duration, Instant
from idleness.errors import Cause
from idleness.evidence.processes import Detached
from idleness.policy import Overrides
from idleness.records.runs import Kind
from idleness.values import Value


class Attention(StrEnum):
    """Why a person should look at a workspace."""

    SLEEP_FAILING = "sleep_failing"
    WAKE_FAILING = "wake_failing"
    BLOCKED = "blocked"
    MISSING = "missing"
    REPORTING_ASLEEP = "reporting_asleep"
    BAD_LABEL = "bad_label"


@dataclass(frozen=True)
class Claim(Value):
    """One run's sole right to act on the workspace."""

    run_id: str
    expires_at: Instant


@dataclass(frozen=True)
class Queued(Value):
    """A run that somebody asked for, and that the owner has yet to admit."""

    run_id: str
    kind: Kind
    since: Instant


@dataclass(frozen=True)
class Deferral(Value):
    """What a sweep learnt that the record alone does not show. New evidence voids it."""

    reason: Reason
    until: Instant


@dataclass(frozen=True)
class Observed(Value):
    """The sleeps that observe mode would have made."""

    sleeps: int = 0
    unprompted: int = 0
    """How many of them ended with the agent working by itself: those would have lost work."""
    slept_for: Duration = 0
    since: Instant | None = None
    """When the present one began."""

    def ended(self, now: Instant, *, prompted: bool) -> "Observed":
        if self.since is None:
            return self
        return Observed(self.sleeps, self.unprompted + (not prompted), self.slept_for + now - self.since)


@dataclass(frozen=True)
class Seen(Value):
    """What is kept of its runtime's latest `Sighting`."""

    discovered: bool = False
    """Nobody registered it: an inventory listed it."""
    missing_since: Instant | None = None
    instance: str | None = None
    hazard: Cause | None = None
    policy: Overrides = field(default_factory=dict)
    bad_labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Replica(Value):
    """One run of the service."""

    id: str
    url: str
    """Where other replicas reach it."""
    machine: str


@dataclass(frozen=True)
class Attachment(Value):
    """The gateway's hold on one agent: see `idleness.controller.attachments`."""

    replica: Replica | None
    token: int
    expires_at: Instant | None = None
    """Set while the agent runs."""
    connected: bool = False
    frozen: bool = False
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The agent's ids for those sessions that clients know by another."""


@dataclass(frozen=True)
class LocalProxy(Value):
    """A proxy on the machine of whoever reads this, and its agent."""

    process: Detached
    agent: str
    folder: str
    memory_awake: int | None = None
    """In bytes, just before its latest sleep."""
