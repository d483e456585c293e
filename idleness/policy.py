"""Every setting that a decision depends on."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from idleness.durations import DAY, HOUR, LONGEST, MINUTE, SECOND, Duration, parse_duration
from idleness.losses import NAMED, Loss
from idleness.values import CAMEL_CASE, digest


def _milliseconds(value: object) -> object:
    if isinstance(value, timedelta):
        return round(value / timedelta(milliseconds=1))
    return parse_duration(value) if isinstance(value, str) else value


_READ = BeforeValidator(_milliseconds, json_schema_input_type=int | str)
Span = Annotated[Duration, Field(ge=0, le=LONGEST, strict=True), _READ]
"""A duration as input: text such as `"15m"`, a `timedelta`, or whole milliseconds."""
PositiveSpan = Annotated[Duration, Field(gt=0, le=LONGEST, strict=True), _READ]


def _named_losses(value: object) -> object:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if not isinstance(names, list | tuple | set | frozenset):
        raise ValueError(f"must be a list of: {', '.join(NAMED)}")
    if unknown := [name for name in names if name not in NAMED]:
        raise ValueError(f"{unknown[0]!r:.40} is not one of: {', '.join(NAMED)}")
    return tuple(each for each in NAMED if each in names)


Losses = Annotated[tuple[Loss, ...], BeforeValidator(_named_losses, json_schema_input_type=list[str] | str)]
"""As input: a list of names, or text with commas between them."""

Setting: TypeAlias = int | bool | str | Sequence[str]
Overrides: TypeAlias = Mapping[str, Setting]
"""Settings in their JSON form."""


class SleepMode(StrEnum):
    AUTO = "auto"
    STOP = "stop"
    FREEZE = "freeze"


class Policy(BaseModel):
    """When a workspace may sleep. A duration is text (`"15m"`), a `timedelta` or whole milliseconds."""

    model_config = CAMEL_CASE | ConfigDict(frozen=True, extra="forbid")

    idle_after: Span = Field(default=15 * MINUTE, description="Quiet time before a sleep.")
    sleep_mode: SleepMode = Field(
        default=SleepMode.AUTO, description="auto freezes only if a stop is known to lose something."
    )
    max_frozen: Span = Field(
        default=DAY, description="Stop what has been frozen, or kept awake instead, this long; 0 is never."
    )
    may_lose: Losses = Field(default=(), description=f"What a stop may lose: {', '.join(NAMED)}.")
    lease: PositiveSpan = Field(
        default=5 * MINUTE, description="A lease expires this long after its renewal."
    )
    ceiling: PositiveSpan = Field(
        default=30 * MINUTE, description="A lease lapses this long after its last real progress."
    )
    max_work: PositiveSpan = Field(
        default=8 * HOUR, description="A job holds this long after its last progress; unseen work, in all."
    )
    settle: Span = Field(
        default=10 * SECOND, description="Time for the agent to start a turn after background work ends."
    )
    stale_turn: Span = Field(
        default=2 * HOUR, description="An open turn with no work for this long is hung; 0 is never."
    )
    max_awake: Span = Field(
        default=0, description="A provider's limit on one life: force a sleep after this long; 0 is never."
    )
    sleep_while_waiting: bool = Field(
        default=False, description="Let a parent sleep while a durable wait covers its children."
    )
    allow_degraded: bool = Field(default=False, description="Stop even if the snapshot is incomplete.")
    observe: bool = Field(default=False, description="Never stop anything; record the sleeps instead.")
    recheck: PositiveSpan = Field(
        default=MINUTE, description="When to look again at a blocker whose end is unknown."
    )
    keepalive: PositiveSpan = Field(
        default=MINUTE, description="How often to renew a provider's idle timer while busy."
    )
    runtime_timeout: PositiveSpan = Field(default=5 * MINUTE, description="The limit on each runtime call.")
    lookup_timeout: PositiveSpan = Field(default=5 * SECOND, description="The limit on a child task lookup.")
    max_attempts: int = Field(
        default=9, ge=1, le=1000, description="Failed sleeps in a row before the workspace is flagged."
    )
    flag_after: PositiveSpan = Field(default=DAY, description="Flag a workspace that is blocked this long.")

    def __init__(self, /, **settings: Any) -> None:
        # Spelt out so that type checkers accept every form of duration.
        super().__init__(**settings)

    @property
    def renew_every(self) -> Duration:
        """How often a live observer renews: two renewals can be lost without an expiry."""
        return max(1, min(MINUTE, self.lease // 3))

    @property
    def digest(self) -> str:
        return _digest(self)

    def overrides(self) -> dict[str, Setting]:
        """The settings that were given explicitly, in their JSON form."""
        return self.model_dump(mode="json", exclude_unset=True)

    def overridden(self, overrides: Overrides) -> "Policy":
        if not overrides:
            return self
        hashable = [(name, tuple(each) if type(each) is list else each) for name, each in overrides.items()]
        return _overridden(self, tuple(hashable))


@lru_cache(maxsize=1024)
def _digest(policy: Policy) -> str:
    return digest(policy.model_dump_json())


@lru_cache(maxsize=1024)
def _overridden(base: Policy, overrides: tuple[tuple[str, Setting], ...]) -> Policy:
    # Observing is a promise to stop nothing, so no single workspace can opt out of it.
    promise = {"observe": True} if base.observe else {}
    return Policy.model_validate({**base.model_dump(), **dict(overrides), **promise})
