"""Which replica of the service hosts the proxy for an agent of a workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from idleness.durations import Instant
from idleness.values import Value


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
