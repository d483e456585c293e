"""After the clock has been set back, as when it was fast for a while, records are from the future.

Each is pulled back as it is read: what has happened is dated no later than now, and what was to happen a
while after the write happens that long from now. A time that a caller chose stays as it is.
"""

from typing import Any

from idleness.durations import Instant, earliest
from idleness.evidence.ledger import SKEW, pulled_back
from idleness.records.workspace import Workspace
from idleness.values import replace

_MOMENTS = "awake_since", "blocked_since", "started_at", "stop_sent_at", "ended_at"
_DEADLINES = "sleep_after", "wake_after", "waits_at", "keepalive_at", "inspect_at"


def in_the_present(workspace: Workspace, now: Instant) -> Workspace:
    """The same object, unless it is from the future."""
    ahead = (workspace.written_at or now) - now
    if ahead <= SKEW:
        return workspace

    def sooner(at: Instant) -> Instant:
        return min(at, max(now, at - ahead))

    times: dict[str, Any] = {name: (at := getattr(workspace, name)) and min(at, now) for name in _MOMENTS}
    times |= {name: (at := getattr(workspace, name)) and sooner(at) for name in _DEADLINES}
    claim, queued, meter, observed = workspace.claim, workspace.queued, workspace.meter, workspace.observed
    return replace(
        workspace,
        written_at=now,
        state_since=min(workspace.state_since, now),
        sessions={name: pulled_back(each, now) for name, each in workspace.sessions.items()},
        own=pulled_back(workspace.own, now),
        deferral=None,
        claim=claim and replace(claim, expires_at=sooner(claim.expires_at)),
        queued=queued and replace(queued, since=min(queued.since, now)),
        meter=meter and replace(meter, asked_at=min(meter.asked_at, now), total=None),
        observed=replace(observed, since=observed.since and earliest(observed.since, now)),
        attachments={
            name: replace(each, expires_at=each.expires_at and sooner(each.expires_at))
            for name, each in workspace.attachments.items()
        },
        **times,
    )
