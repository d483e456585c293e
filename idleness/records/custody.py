"""Which run may act on a workspace, which is next, and the fencing token that shuts out the earlier ones."""

from dataclasses import dataclass

from idleness.durations import Instant
from idleness.records.runs import Kind
from idleness.values import Value, replace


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
class Custody(Value):
    claim: Claim | None = None
    queued: Queued | None = None
    fence: int = 0
    """The token of the latest claim."""
    fence_base: int = 0
    """Lifts our tokens above one that the runtime had from another database."""

    @property
    def run_id(self) -> str | None:
        """The run that is live, or else the one that is queued."""
        holder = self.claim or self.queued
        return holder.run_id if holder else None

    def queued_for(self, kind: Kind) -> Queued | None:
        return self.queued if self.queued and self.queued.kind is kind else None

    def with_queued(self, queued: Queued | None) -> "Custody":
        return replace(self, queued=queued)

    def granted(self, claim: Claim, version: int) -> "Custody":
        """The record's `version` only grows, even across deletion, so it serves as the fencing token."""
        return replace(self, claim=claim, fence=self.fence_base + version)

    def with_claim(self, claim: Claim | None) -> "Custody":
        """Renewed or given up. The token stays."""
        return replace(self, claim=claim)

    def above(self, fence: int) -> "Custody":
        """The runtime has seen this token, so every later one must be greater."""
        return replace(self, fence=fence, fence_base=fence) if fence > self.fence else self
