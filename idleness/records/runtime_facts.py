"""What a workspace's runtime can do and has seen, and when to call it next.

It is in the record so that any controller, even one without that runtime, finds the same due times.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from idleness.durations import Instant
from idleness.errors import Cause
from idleness.evidence.effort import Meter
from idleness.policy import Overrides
from idleness.records.states import State
from idleness.values import Value, replace


class Ability(StrEnum):
    """Those of `idleness.ports.Abilities` that bear on a record."""

    FREEZE = auto()
    INSPECT = auto()
    ATTACH = auto()
    ENTER = auto()
    KEEPALIVE = auto()
    MEASURE = auto()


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
    group: str | None = None


@dataclass(frozen=True)
class RuntimeFacts(Value):
    abilities: tuple[Ability, ...] = ()
    seen: Seen | None = None
    inspect_at: Instant | None = None
    """Set while the recorded state is in doubt."""
    reporting_asleep: bool = False
    """It reports though it is recorded as asleep, and its runtime cannot tell which is true."""
    keepalive_at: Instant | None = None
    meter: Meter | None = None
    looked_at: Instant = 0
    """When its resident was last asked between sleeps, whether or not it answered."""
    is_opaque: bool = False
    """No resident can run in it, so only its reports show its work."""
    not_kept: str | None = None
    """A folder that somebody works in, and that a stop would lose."""

    @property
    def hazard(self) -> Cause | None:
        """Why a stop would lose files."""
        return (self.seen and self.seen.hazard) or (Cause.FOLDER_NOT_KEPT if self.not_kept else None)

    def equipped(self, abilities: tuple[Ability, ...], now: Instant) -> "RuntimeFacts":
        """With what each of these abilities needs, and nothing of one that the runtime has lost."""
        inspects = Ability.INSPECT in abilities
        return replace(
            self,
            abilities=abilities,
            seen=self.seen if inspects else None,
            inspect_at=self.inspect_at if inspects else None,
            keepalive_at=(self.keepalive_at or now) if Ability.KEEPALIVE in abilities else None,
            meter=(self.meter or Meter()) if Ability.MEASURE in abilities else None,
        )

    def doubted(self, now: Instant) -> "RuntimeFacts":
        return replace(self, inspect_at=self.inspect_at or now) if Ability.INSPECT in self.abilities else self

    def now_in(self, state: State) -> "RuntimeFacts":
        """After a step. Only a workspace that runs has an instance."""
        seen = self.seen if state.running else self.seen and replace(self.seen, instance=None)
        return replace(self, seen=seen, reporting_asleep=False)

    def unmeasured(self) -> "RuntimeFacts":
        """A new life's effort counts from nothing, and it may have other mounts."""
        return replace(self, meter=self.meter and Meter(), not_kept=None)
