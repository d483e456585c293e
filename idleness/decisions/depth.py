"""How deeply to sleep, given what a stop would lose.

A stop frees everything, and forgets what lives only in a process. A freeze forgets nothing.

| A stop would lose | Under `auto` | Where nothing can freeze | After `max_frozen` |
| --- | --- | --- | --- |
| nothing, or only what `may_lose` lists | stop | stop | |
| a permission | freeze | stop, since asking again is safe | stop |
| any other named loss | freeze | stay awake | stop |
| something for good | freeze | stay awake | no change |
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum

from idleness.decisions.verdict import Blocker, Reason
from idleness.durations import Instant
from idleness.losses import Loss
from idleness.policy import Policy, SleepMode
from idleness.values import Value


class Depth(StrEnum):
    STOPPED = "stopped"
    FROZEN = "frozen"


class DepthReason(StrEnum):
    """Why a sleep has its depth."""

    SLEEP_MODE = "sleep_mode"
    NO_FREEZE = "runtime_cannot_freeze"
    NO_KNOWN_LOSS = "no_known_loss"
    KNOWN_LOSS = "known_loss"
    MAY_LOSE = "may_lose"
    FORCED = "forced"
    OPEN_TURN = "open_turn"
    MAX_FROZEN = "max_frozen"
    MAX_AWAKE = "max_awake"
    OUTSIDE = "outside"
    # Only in what 0.1.0 stored.
    NOT_LOCAL = "not_local"
    NO_SWAP = "no_swap"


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


def to_keep(losses: Collection[Loss], policy: Policy) -> list[Loss]:
    """Those that the policy does not accept. No setting accepts the loss of a conversation."""
    if policy.sleep_mode is SleepMode.STOP:
        return [each for each in losses if each is Loss.CONVERSATION]
    return [each for each in losses if each not in policy.may_lose]


def may_freeze(policy: Policy, has_freeze: bool, losses: Collection[Loss] = ()) -> bool:
    return has_freeze and policy.sleep_mode is not SleepMode.STOP and Loss.UNSEEN not in losses


def choose_depth(
    policy: Policy,
    has_freeze: bool,
    losses: Collection[Loss] = (),
    *,
    stop_for: DepthReason | None = None,
    forced: bool = False,
) -> DepthChoice:
    """Of a sleep that goes ahead. `stop_for` is a reason to stop, which yields to what must be kept."""
    lost = tuple(each for each in Loss if each in losses)
    kept = to_keep(lost, policy)
    if forced and stop_for:
        kept = []
    elif forced or stop_for is DepthReason.MAX_FROZEN:
        kept = [each for each in kept if each.for_good]

    if policy.sleep_mode is SleepMode.STOP:
        return DepthChoice(Depth.STOPPED, DepthReason.SLEEP_MODE, lost)
    if policy.sleep_mode is SleepMode.AUTO and not to_keep(lost, policy):
        return DepthChoice(Depth.STOPPED, DepthReason.MAY_LOSE if lost else DepthReason.NO_KNOWN_LOSS, lost)
    if not may_freeze(policy, has_freeze, lost):
        return DepthChoice(Depth.STOPPED, DepthReason.NO_FREEZE, lost)
    if kept:
        return DepthChoice(Depth.FROZEN, DepthReason.KNOWN_LOSS, lost)
    if stop_for or policy.sleep_mode is SleepMode.AUTO:
        return DepthChoice(Depth.STOPPED, stop_for or DepthReason.FORCED, lost)
    return DepthChoice(Depth.FROZEN, DepthReason.SLEEP_MODE, lost)


def awake_for(losses: Collection[Loss], policy: Policy) -> list[Loss]:
    """Those worth staying awake for, where nothing can freeze. Asking for a permission again is safe."""
    return [each for each in to_keep(losses, policy) if each is not Loss.PERMISSION]


def kept_awake(
    losses: Mapping[Loss, Instant | None], idle_at: Instant, now: Instant, policy: Policy
) -> Iterator[Blocker]:
    """Where nothing can freeze, staying awake takes the place of that.

    Each loss comes with when it stops being believed, if its reporter says no more. A freeze would have
    begun at `idle_at`.
    """
    for loss in awake_for(losses, policy):
        limit = idle_at + policy.max_frozen if policy.max_frozen and not loss.for_good else None
        until = min(filter(None, (limit, losses[loss])), default=None)
        if now < (until or now + 1):
            reason = Reason.CANNOT_REOPEN if loss is Loss.CONVERSATION else Reason.STOP_WOULD_LOSE
            yield Blocker(reason, "agent" if loss is Loss.CONVERSATION else loss, until=until, limit=limit)
