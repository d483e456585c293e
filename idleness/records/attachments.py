"""What is kept of each agent that the gateway has run in a workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from idleness.durations import Instant
from idleness.evidence import occupants
from idleness.values import Value

MAX_ATTACHMENTS = 16
MAX_SAVED = 2**18
"""Characters, for each agent."""
SURROUNDINGS = ""
"""In place of an agent's name: all else that a resident sees."""


def session_of(agent: str) -> str:
    """The session under which an agent's work is recorded."""
    return occupants.SESSION if agent == SURROUNDINGS else f"acp:{agent}"


@dataclass(frozen=True)
class Attachment(Value):
    resident: int | None = None
    """The epoch of the resident that has it, until that is known to have ended."""
    sequence: int = 0
    """Of that resident's latest status."""
    heard_at: Instant = 0
    heard_by: str = ""
    """The machine of the replica that stored it."""
    running: bool = False
    clients: int = 0
    crashes: int = 0
    closes: int = 0
    saved: str | None = None
    """What a wake must restore. It holds no secret, and only the gateway reads it."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """The agent's ids for those sessions that clients know by another."""
    user: str = ""
    """Whom that resident runs as, if not the workspace's default user."""

    def without_resident(self) -> "Attachment":
        return Attachment(
            heard_at=self.heard_at, heard_by=self.heard_by, saved=self.saved, aliases=self.aliases
        )
