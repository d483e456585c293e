"""How deeply to sleep.

A stop frees everything, and forgets what lives only in a process. A freeze forgets nothing.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from idleness.decisions.classifier import Evidence, classify_session_idleness
from idleness.decisions.verdict import Reason, Verdict
from idleness.durations import Instant
from idleness.evidence.session import Session
from idleness.policy import Policy, SleepMode
from idleness.values import Value


class Depth(StrEnum):
    STOPPED = "stopped"
    FROZEN = "frozen"


class Loss(StrEnum):
    """What a stop is known to lose."""

    CONVERSATION = "conversation"
    TIMER = "timer"
    PERMISSION = "permission"
    PROCESS = "process"

    @property
    def for_good(self) -> bool:
        """Nobody could bring it back, so it is worth all the memory that a freeze may keep."""
        return self in (Loss.CONVERSATION, Loss.TIMER)


class DepthReason(StrEnum):
    """Why a sleep has its depth."""

    SLEEP_MODE = "sleep_mode"
    NO_FREEZE = "runtime_cannot_freeze"
    NOT_LOCAL = "not_local"
    NO_KNOWN_LOSS = "no_known_loss"
    KNOWN_LOSS = "known_loss"
    NO_SWAP = "no_swap"
    OPEN_TURN = "open_turn"
    MAX_FROZEN = "max_frozen"
    MAX_AWAKE = "max_awake"
    OUTSIDE = "outside"


@dataclass(frozen=True)
class Stakes(Value):
    """What only a proxy beside the agent can know. Without it, `auto` stops."""

    losses: tuple[Loss, ...] = ()
    swap: bool = False
    """There is room to page the agent out. Without that, a freeze frees almost nothing."""


@dataclass(frozen=True)
class DepthChoice(Value):
    depth: Depth
    ground: DepthReason
    losses: tuple[Loss, ...] = ()
    """What a freeze keeps, or a stop loses."""

    def frozen_until(self, since: Instant, policy: Policy) -> Instant | None:
        """When `max_frozen` calls for a stop."""
        bounded = self.depth is Depth.FROZEN and self.ground is not DepthReason.OUTSIDE and policy.max_frozen
        return (
            since + policy.max_frozen if bounded and not any(each.for_good for each in self.losses) else None
        )


def may_freeze(policy: Policy, has_freeze: bool, stakes: Stakes | None) -> bool:
    """If so, nothing that would be lost for good needs to keep the workspace awake."""
    return has_freeze and (
        policy.sleep_mode is SleepMode.FREEZE or (policy.sleep_mode is SleepMode.AUTO and bool(stakes))
    )


def choose_depth(
    policy: Policy,
    has_freeze: bool,
    stakes: Stakes | None,
    losses: Collection[Loss] = (),
    *,
    stop_for: DepthReason | None = None,
    forced: bool = False,
) -> DepthChoice:
    """The one rule.

    `stop_for` is a reason to stop, which yields to a loss for good unless the sleep is `forced`.
    """
    lost = tuple(each for each in Loss if each in losses or (stakes and each in stakes.losses))
    if policy.sleep_mode is SleepMode.STOP:
        return DepthChoice(Depth.STOPPED, DepthReason.SLEEP_MODE, lost)
    if policy.sleep_mode is SleepMode.AUTO and not lost:
        return DepthChoice(Depth.STOPPED, DepthReason.NO_KNOWN_LOSS)
    if not may_freeze(policy, has_freeze, stakes):
        return DepthChoice(
            Depth.STOPPED, DepthReason.NOT_LOCAL if has_freeze else DepthReason.NO_FREEZE, lost
        )
    if any(each.for_good for each in lost) and not (stop_for and forced):
        return DepthChoice(Depth.FROZEN, DepthReason.KNOWN_LOSS, lost)
    if stop_for:
        return DepthChoice(Depth.STOPPED, stop_for, lost)
    if policy.sleep_mode is SleepMode.FREEZE:
        return DepthChoice(Depth.FROZEN, DepthReason.SLEEP_MODE, lost)
    return (
        DepthChoice(Depth.FROZEN, DepthReason.KNOWN_LOSS, lost)
        if stakes and stakes.swap
        else DepthChoice(Depth.STOPPED, DepthReason.NO_SWAP, lost)
    )


def closable(
    sessions: Mapping[str, tuple[Session, Instant | None]], now: Instant, policy: Policy
) -> dict[str, Verdict]:
    """Those of one agent that are idle while a sibling is not. Each comes with when the client last used it.

    To a session, being closed is a stop. So under `freeze` it waits as long as a frozen workspace would.
    """
    if policy.observe or (policy.sleep_mode is SleepMode.FREEZE and not policy.max_frozen):
        return {}

    def judge(name: str, at: Instant) -> Verdict:
        session, used_at = sessions[name]
        return classify_session_idleness(Evidence(session, workspace_work_at=used_at), at, policy)

    if all(judge(name, now).idle for name in sessions):
        return {}
    since = now - policy.max_frozen if policy.sleep_mode is SleepMode.FREEZE else now
    verdicts = {name: judge(name, now) for name in sessions if judge(name, since).reason is Reason.IDLE}
    return {name: verdict for name, verdict in verdicts.items() if verdict.idle and not verdict.lapsed}
