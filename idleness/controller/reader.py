"""Reading fresh evidence: the workspace's record, its children, its waits and its group."""

from collections.abc import Sequence
from functools import partial

from idleness.controller.repository import Repository, log
from idleness.decisions.groups import MemberEvidence, with_its_group
from idleness.decisions.verdict import Verdict
from idleness.durations import Instant
from idleness.evidence.ledger import SKEW
from idleness.policy import Policy
from idleness.ports import Store, TaskLookup
from idleness.records.groups import group_of, is_coming_up, is_silent, is_up
from idleness.records.queries import Listing, Query
from idleness.records.tasks import Task
from idleness.records.waits import Wait, child_work
from idleness.records.workspace import TaskEvidence, Workspace


class StoredTasks(TaskLookup):
    """The default lookup: our own store, by index."""

    def __init__(self, store: Store) -> None:
        self._store = store

    async def task(self, id: str) -> Task | None:
        return await self._store.get(Task, id)

    async def children(self, id: str) -> Sequence[Task]:
        return await self._store.find(Query(Task, {"active_under": id}))


class Reader:
    """Gathers the evidence on a workspace and has it classified. Nothing is cached."""

    def __init__(self, repo: Repository, lookup: TaskLookup | None) -> None:
        self._repo = repo
        self.lookup = lookup or StoredTasks(repo.store)
        self.external = lookup is not None

    async def read(self, id: str, *, requested: bool = False) -> tuple[Workspace, Verdict]:
        # The time comes first: if the reads are slow, a lease renewed meanwhile must not look expired.
        now = self._repo.clock.now()
        workspace = await self._repo.need(Workspace, id)
        return workspace, await self.judge(workspace, now, requested=requested)

    async def judge(self, workspace: Workspace, now: Instant, *, requested: bool = False) -> Verdict:
        if workspace.group_name is None:
            return await self._judge_alone(workspace, now, requested)
        members = await other_members(self._repo, workspace)
        alone = partial(
            self._judge_alone, now=now, requested=requested, group_is_silent=is_silent([workspace, *members])
        )
        verdict = await alone(workspace)
        others = [MemberEvidence(id, None) for id in members.unreadable] + [
            MemberEvidence(each.id, await alone(each), is_coming_up(each))
            for each in members
            if is_up(each) or is_coming_up(each)
        ]
        return with_its_group(verdict, others, now, workspace.hurry_at(self._repo.policy_of(workspace)))

    async def _judge_alone(
        self, workspace: Workspace, now: Instant, requested: bool, group_is_silent: bool = False
    ) -> Verdict:
        repo = self._repo
        policy = repo.policy_of(workspace)
        try:
            tasks = await self._tasks(workspace, policy)
        except Exception as error:
            log.warning("the child lookup for %s failed: %r", workspace.id, error)
            tasks = dict.fromkeys(workspace.sessions, TaskEvidence(None, False, None))
        return workspace.verdict(
            now,
            policy,
            tasks,
            requested=requested,
            resumed_at=repo.outages.resumed_at(),
            group_is_silent=group_is_silent,
        )

    async def _tasks(self, workspace: Workspace, policy: Policy) -> dict[str, TaskEvidence]:
        if workspace.reminders.waits_at is None and not any(
            each.task_id for each in workspace.sessions.values()
        ):
            return dict.fromkeys(workspace.sessions, TaskEvidence((), False, None))
        return await self._repo.clock.within(policy.lookup_timeout, lambda: self._look_up(workspace, policy))

    async def _look_up(self, workspace: Workspace, policy: Policy) -> dict[str, TaskEvidence]:
        waits = await open_waits(self._repo.store, workspace)
        found = {}
        for name, session in workspace.sessions.items():
            task = await self.lookup.task(session.task_id) if session.task_id else None
            children = await self.lookup.children(session.task_id) if session.task_id else ()
            blockers = child_work(children, [wait for wait in waits if wait.session_id == name], policy)
            done = task is not None and task.status.done
            ended_at = task.ended_at if task and done else None
            if ended_at and ended_at > self._repo.clock.now() + SKEW:
                ended_at = session.task_ended_at  # That copy has been pulled back.
            found[name] = TaskEvidence(blockers, done, ended_at)
        return found


async def other_members(repo: Repository, workspace: Workspace) -> Listing[Workspace]:
    query = group_of(workspace)
    return await repo.listing(query, lambda each: each.id != workspace.id) if query else Listing()


async def open_waits(store: Store, workspace: Workspace) -> list[Wait]:
    """Its waits that are unresolved or undelivered. `waits_at` is set whenever there may be one."""
    return (
        []
        if workspace.reminders.waits_at is None
        else await store.find(Query(Wait, {"open_in": workspace.id}))
    )
