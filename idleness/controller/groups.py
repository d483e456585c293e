"""Waking a group together.

A member's work or wake leaves a `Rousing` in its own record, in the same write. Only afterwards are the
others read, and those that are down owed a wake. A sleep does the reverse: it records that it is stopping,
and then reads the others once more. So of work and a stop that cross, at least one sees the other.
"""

from idleness.controller.claims import settled
from idleness.controller.reader import other_members
from idleness.controller.repository import Repository, Transaction
from idleness.controller.sleep.waking import owe_wake
from idleness.records.groups import is_roused
from idleness.records.queries import Listing
from idleness.records.runs import Trigger
from idleness.records.workspace import Workspace
from idleness.values import replace


class Groups:
    """`controller.groups`."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo

    async def others(self, workspace: Workspace) -> Listing[Workspace]:
        """The rest of its group, in the order of their ids."""
        return await other_members(self._repo, workspace)

    async def rouse(self, workspace: Workspace) -> None:
        """Owe the others their wakes now, if it has yet to. Its owner would do so a moment later."""

        async def decide(tx: Transaction) -> None:
            stored = await tx.need(Workspace, workspace.id)
            if stored.reminders.rousing:
                tx.put(await roused(tx, stored))

        if workspace.reminders.rousing:
            await self._repo.change(workspace.id, decide)


async def roused(tx: Transaction, workspace: Workspace) -> Workspace:
    """The workspace without its `Rousing`, once the wakes that this calls for are staged."""
    rousing = workspace.reminders.rousing
    if rousing is None:
        return workspace
    for listed in await other_members(tx.repo, workspace):
        if is_roused(listed, rousing) and await tx.get(Workspace, listed.id):
            member = await settled(tx, listed.id)
            # It rouses nobody in turn, or two that cannot wake would call on each other for ever.
            wanted = member.wanted(tx.now)
            wanted = replace(wanted, reminders=replace(wanted.reminders, rousing=member.reminders.rousing))
            tx.put(await owe_wake(tx, wanted, Trigger.GROUP))
    return replace(workspace, reminders=replace(workspace.reminders, rousing=None))
