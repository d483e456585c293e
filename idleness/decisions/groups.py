"""Workspaces that need each other: none sleeps while another is awake and not idle."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from idleness.decisions.classifier import combine
from idleness.decisions.verdict import Blocker, Reason, Verdict
from idleness.durations import Instant, earliest
from idleness.values import replace

MEMBER, WAKING_MEMBER, UNSEEN_MEMBER = "member", "waking_member", "unseen_member"
"""The sources of a group's blockers. Each one's `id` is the member's."""


@dataclass(frozen=True, slots=True)
class MemberEvidence:
    """Of another member that is awake, or about to be."""

    id: str
    verdict: Verdict | None
    """On that member alone, so that no two can hold each other. None if nothing can be told of it."""
    waking: bool = False


def with_its_group(
    verdict: Verdict, others: Sequence[MemberEvidence], now: Instant, hurry_at: Instant | None = None
) -> Verdict:
    """A member's work holds the others, and its idle interval is theirs too."""
    blockers = [blocker for each in others for blocker in _blockers(each, now, hurry_at)]
    return combine([verdict], blockers) if blockers else verdict


def _blockers(member: MemberEvidence, now: Instant, hurry_at: Instant | None) -> Iterator[Blocker]:
    verdict = member.verdict
    if verdict is None or member.waking:
        yield Blocker(Reason.GROUP_ACTIVE, WAKING_MEMBER if verdict else UNSEEN_MEMBER, id=member.id)
    elif verdict.reason.holds:
        since = earliest(*(each.since for each in verdict.blockers))
        yield Blocker(Reason.GROUP_ACTIVE, MEMBER, since, id=member.id, because=verdict.reason)
    elif not verdict.idle and now < (until := earliest(verdict.retry_at, hurry_at) or now):
        yield replace(verdict.blockers[0], source=MEMBER, until=until, id=member.id, session=None)
