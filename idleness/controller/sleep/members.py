"""What a gate asks of the rest of a workspace's group."""

from functools import partial

from idleness.controller.reader import other_members
from idleness.controller.repository import Repository, log
from idleness.decisions.groups import MemberEvidence
from idleness.errors import NotFound, Refused, RuntimeFailure
from idleness.records.groups import is_up
from idleness.records.runtime_facts import Ability
from idleness.records.workspace import Workspace


async def look_at_members(repo: Repository, workspace: Workspace) -> list[MemberEvidence]:
    """Bring the record of each other member that has a resident up to date. Return those that are silent."""
    silent = []
    for member in await other_members(repo, workspace):
        if repo.agent_host and is_up(member) and (member.has_resident or member.can(Ability.ENTER)):
            limit = repo.policy_of(member).runtime_timeout
            try:
                await repo.clock.within(limit, partial(repo.agent_host.look, member))
            except (RuntimeFailure, TimeoutError, Refused, NotFound) as error:
                since = await repo.store.get(Workspace, member.id)
                if since and is_up(since):  # Else its own sleep was quicker.
                    log.warning("cannot ask the resident of %s: %s", member.id, error)
                    silent.append(MemberEvidence(member.id, None))
    return silent
