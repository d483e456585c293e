"""What was said of a workspace by whoever registered it, or by its labels."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from idleness.policy import Overrides
from idleness.values import Value


@dataclass(frozen=True)
class WorkspaceRegistration(Value):
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    policy: Overrides = field(default_factory=dict)
    """Overrides of its owner's policy."""
    token_hash: str | None = None
    group: str | None = None
