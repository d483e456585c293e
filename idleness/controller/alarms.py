"""When a workspace must be woken: for an alarm, for its frozen agent's timer, or at the end of a freeze."""

from idleness.controller.pauses import is_paused
from idleness.controller.repository import Repository, Transaction
from idleness.controller.sleep.waking import owe_wake
from idleness.durations import LONGEST, Instant, format_duration, not_an_instant
from idleness.errors import Invalid, NotFound, Refused
from idleness.records.chores import Chore, due_chores
from idleness.records.runs import Trigger
from idleness.records.states import DemandStep
from idleness.records.workspace import Workspace
from idleness.values import replace

MAX_ALARMS = 256


class Alarms:
    """`controller.alarms`."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo

    async def set(self, id: str, key: str, at: Instant) -> Workspace:
        """Have it awake at that time, and for a whole idle interval. A repeat with this key moves the alarm.

        It is durable, and rings once: at once if its time has passed, or as soon as an outage is over.
        """

        def decide(workspace: Workspace, now: Instant) -> Workspace:
            if workspace.ended_at is not None:
                raise Refused(f"the owner of workspace {id!r} has ended")
            if problem := not_an_instant(at, now):
                raise Invalid("at", problem)
            if not 0 <= at <= now + LONGEST:
                raise Invalid(
                    "at", f"give a time in epoch milliseconds, at most {format_duration(LONGEST)} from now"
                )
            alarms = workspace.reminders.alarms
            if key not in alarms and len(alarms) >= MAX_ALARMS:
                raise Refused(f"a workspace may have at most {MAX_ALARMS} alarms")
            return _with_alarms(workspace, {**alarms, key: at})

        return await self._repo.update(id, decide)

    async def cancel(self, id: str, key: str) -> Workspace:
        def decide(workspace: Workspace, now: Instant) -> Workspace:
            alarms = workspace.reminders.alarms
            if key not in alarms:
                raise NotFound(f"workspace {id!r} has no alarm {key!r}")
            return _with_alarms(workspace, {name: at for name, at in alarms.items() if name != key})

        return await self._repo.update(id, decide)


async def rung(tx: Transaction, workspace: Workspace) -> Workspace:
    """The workspace with a wake owed, if it is time. The alarm goes in the same write, so it rings once."""
    now, policy = tx.now, tx.repo.policy_of(workspace)
    due = due_chores(workspace, now, policy)
    if Chore.RING in due:
        later = {key: at for key, at in workspace.reminders.alarms.items() if at > now}
        return await owe_wake(tx, _with_alarms(workspace.wanted(now), later), Trigger.ALARM)
    if Chore.DEEPEN not in due:
        return workspace
    if await is_paused(tx.repo) and now < (workspace.life_ends_at(policy) or now + 1):
        # It could not be put back to sleep.
        return replace(workspace, sleep_backoff=workspace.sleep_backoff.ending_at(now + policy.recheck))
    return await owe_wake(tx, workspace.demanding(DemandStep.OWE_STOP), Trigger.MAX_FROZEN)


def _with_alarms(workspace: Workspace, alarms: dict[str, Instant]) -> Workspace:
    return replace(workspace, reminders=replace(workspace.reminders, alarms=alarms))
