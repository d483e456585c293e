"""Which members of a group hold the others awake, and which are woken with them."""

from collections.abc import Iterable

from idleness.records.queries import Query
from idleness.records.reminders import Rousing
from idleness.records.runtime_facts import Ability
from idleness.records.states import State
from idleness.records.workspace import Workspace


def group_of(workspace: Workspace) -> Query[Workspace] | None:
    """It finds every member, by an index."""
    name = workspace.group_name
    return Query(Workspace, {"group_name": name, "owner": workspace.owner}) if name else None


def is_silent(group: Iterable[Workspace]) -> bool:
    """No member has an agent or a reporter, so any member's entrypoint may be an agent that is at work."""
    return not any(each.can(Ability.ATTACH) or each.metered_sessions for each in group)


def is_up(member: Workspace) -> bool:
    return member.state.running and _is_there(member)


def is_coming_up(member: Workspace) -> bool:
    """Until an attempt fails. So one that cannot wake neither holds the others, nor is waited for."""
    wanted = _is_wanted(member) and not member.state.running and not member.demand.stops
    return wanted and _is_there(member) and not member.wake_backoff.failures


def is_roused(member: Workspace, rousing: Rousing) -> bool:
    """Mere work does not undo what a person did, nor run again a container whose job has ended."""
    if member.state.running or _is_wanted(member) or not _is_there(member):
        return False
    return rousing is Rousing.WAKE or not member.down_by_others


def _is_wanted(member: Workspace) -> bool:
    return member.wake_owed or member.state is State.WAKING


def _is_there(member: Workspace) -> bool:
    return member.ended_at is None and not member.missing
