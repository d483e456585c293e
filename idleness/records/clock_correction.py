"""After the clock has been set back, as when it was fast for a while, records are from the future.

Each is pulled back as it is read: what has happened is dated no later than now, and what was to happen a
while after the write happens that long from now. A time that a caller chose stays as it is.
"""

from idleness.durations import Instant
from idleness.evidence.ledger import SKEW, pulled_back
from idleness.records.workspace import Workspace
from idleness.values import replace


def in_the_present(workspace: Workspace, now: Instant) -> Workspace:
    """The same object, unless it is from the future."""
    ahead = (workspace.schedule.written_at or now) - now
    if ahead <= SKEW:
        return workspace

    def past(at: Instant | None) -> Instant | None:
        return at and min(at, now)

    def sooner(at: Instant) -> Instant:
        return min(at, max(now, at - ahead))

    def soon(at: Instant | None) -> Instant | None:
        return at and sooner(at)

    custody, facts, sleep, totals = (
        workspace.custody,
        workspace.runtime_facts,
        workspace.sleep,
        workspace.totals,
    )
    claim, queued, meter, schedule = custody.claim, custody.queued, facts.meter, workspace.schedule
    return replace(
        workspace,
        state_since=min(workspace.state_since, now),
        ended_at=past(workspace.ended_at),
        sessions={name: pulled_back(each, now) for name, each in workspace.sessions.items()},
        own=pulled_back(workspace.own, now),
        attachments={
            name: replace(each, heard_at=min(each.heard_at, now))
            for name, each in workspace.attachments.items()
        },
        custody=replace(
            custody,
            claim=claim and replace(claim, expires_at=sooner(claim.expires_at)),
            queued=queued and replace(queued, since=min(queued.since, now)),
        ),
        runtime_facts=replace(
            facts,
            looked_at=min(facts.looked_at, now),
            inspect_at=soon(facts.inspect_at),
            keepalive_at=soon(facts.keepalive_at),
            meter=meter and replace(meter, asked_at=min(meter.asked_at, now), total=None),
        ),
        life=replace(workspace.life, started_at=past(workspace.life.started_at)),
        sleep=replace(
            sleep,
            awake_since=past(sleep.awake_since),
            stop_sent_at=past(sleep.stop_sent_at),
            asleep_since=past(sleep.asleep_since),
        ),
        sleep_backoff=workspace.sleep_backoff.ending_at(soon(workspace.sleep_backoff.until)),
        wake_backoff=workspace.wake_backoff.ending_at(soon(workspace.wake_backoff.until)),
        totals=replace(totals, observed=replace(totals.observed, since=past(totals.observed.since))),
        reminders=replace(workspace.reminders, waits_at=soon(workspace.reminders.waits_at), deferral=None),
        schedule=replace(schedule, written_at=now, blocked_since=past(schedule.blocked_since)),
    )
