"""The proxy that owns a workspace, for commands that run on the same machine."""

from dataclasses import dataclass

from idleness.evidence.processes import Detached
from idleness.values import Value


@dataclass(frozen=True)
class LocalProxy(Value):
    """A proxy on the machine of whoever reads this, and its agent."""

    process: Detached
    agent: str
    folder: str
    memory_awake: int | None = None
    """In bytes, just before its latest sleep."""
    detached: tuple[Detached, ...] = ()
    """The processes that a sleep leaves running."""
    in_terminal: bool = False
    """It is `idleness term`, and not an editor's."""
