"""Which of an agent's sessions to close. To a session that is a stop, and it is decided as one."""

from collections.abc import Mapping

from idleness.decisions.classifier import Evidence, classify_session_idleness
from idleness.decisions.depth import Depth, DepthReason, choose_depth
from idleness.decisions.verdict import Reason, Verdict
from idleness.durations import Instant
from idleness.losses import Loss
from idleness.policy import Policy


def closable(sessions: Mapping[str, Evidence], now: Instant, policy: Policy) -> dict[str, Verdict]:
    """Those that are idle while a sibling is not. Where a workspace would freeze, a session stays open."""
    verdicts = {name: classify_session_idleness(each, now, policy) for name, each in sessions.items()}
    if policy.observe or all(each.idle for each in verdicts.values()):
        return {}
    return {
        name: verdict
        for name, verdict in verdicts.items()
        if verdict.reason is Reason.IDLE and not verdict.lapsed and _would_stop(sessions[name], now, policy)
    }


def _would_stop(evidence: Evidence, now: Instant, policy: Policy) -> bool:
    losses = evidence.session.losses
    long_idle = (
        policy.max_frozen and classify_session_idleness(evidence, now - policy.max_frozen, policy).idle
    )
    choice = choose_depth(policy, True, losses, stop_for=DepthReason.MAX_FROZEN if long_idle else None)
    return choice.depth is Depth.STOPPED and Loss.CONVERSATION not in losses
