"""Recording tasks and waits. Each change commits together with its effect on the parent's workspace."""

from collections.abc import Mapping, Sequence

from idleness.controller.reader import Reader, open_waits
from idleness.controller.repository import Repository, Transaction, log
from idleness.durations import Instant, earliest, not_an_instant
from idleness.errors import Invalid, NotFound, Refused
from idleness.records.queries import Query
from idleness.records.tasks import Task, TaskStatus
from idleness.records.waits import DEFAULT_DEADLINE, Condition, Wait, child_work
from idleness.records.workspace import Workspace
from idleness.values import digest, replace

MAX_OPEN_WAITS = 256
MAX_DEPTH = 64


class Tasks:
    """`controller.tasks`: child tasks, and durable waits on them."""

    def __init__(self, repo: Repository, reader: Reader) -> None:
        self._repo, self._reader = repo, reader

    async def get(self, id: str) -> Task:
        return await self._repo.need(Task, id)

    async def put(self, id: str, status: TaskStatus | str, parent_id: str | None = None) -> Task:
        """Record a task's status, and resolve or cancel the waits that it decides. It keeps its parent."""

        async def decide(tx: Transaction) -> Task:
            before = await tx.get(Task, id) or Task(id, created_at=tx.now)
            for ancestor in await _new_ancestors(tx, before, parent_id):
                tx.put(ancestor)  # So two changes that would close a loop between them conflict.
            return await set_status(tx, before, TaskStatus(status), parent_id)

        look = Transaction(self._repo)
        ancestors = await _new_ancestors(look, await look.get(Task, id) or Task(id), parent_id)
        return await self._repo.change(f"task:{ancestors[-1].id if ancestors else parent_id or id}", decide)

    async def wait(
        self,
        workspace_id: str,
        session_id: str,
        key: str,
        tasks: Sequence[str],
        condition: Condition | str = Condition.ALL,
        deadline: Instant | None = None,
    ) -> Wait:
        """Have the session woken and notified when `tasks` end. The same `key` gives the same wait."""
        children, when = tuple(dict.fromkeys(tasks)), Condition(condition)
        if not children:
            raise Invalid("tasks", "name at least one task")
        if deadline is not None and (problem := not_an_instant(deadline, self._repo.clock.now())):
            raise Invalid("deadline", problem)
        outside = await self._statuses(children) if self._reader.external else {}

        async def decide(tx: Transaction) -> Wait:
            workspace = await tx.need(Workspace, workspace_id)
            if session_id not in workspace.sessions:
                raise NotFound(f"workspace {workspace_id!r} has no session {session_id!r}")
            id = digest(workspace_id, workspace.created_at, session_id, key)
            if known := await tx.get(Wait, id):
                if (set(known.tasks), known.condition) != (set(children), when):
                    raise Refused(f"the key {key!r} already names a wait on other terms")
                return known
            if len(await open_waits(tx.repo.store, workspace)) >= MAX_OPEN_WAITS:
                raise Refused(f"a workspace may have at most {MAX_OPEN_WAITS} open waits")
            until = tx.now + DEFAULT_DEADLINE if deadline is None else deadline
            wait = Wait(id, workspace_id, session_id, key, children, when, tx.now, until)
            statuses = dict(outside)
            for child in children:
                task = await tx.get(Task, child)
                if task is None and not self._reader.external:
                    raise Invalid("tasks", f"there is no task {child!r}")
                task = task or Task(child, created_at=tx.now, ended_at=tx.now)
                statuses.setdefault(child, task.status)
                earlier = [await tx.get(Wait, each) for each in task.wait_ids]
                pending = [each.id for each in earlier if each and each.outcome is None]
                # Writing the child makes its end conflict with this wait's start, so that one sees the other.
                tx.put(replace(task, wait_ids=() if task.status.terminal else (*pending, id)))
            parent = workspace.sessions[session_id].task_id
            if parent and (own := await tx.get(Task, parent)) and own.status.terminal:
                return tx.put(wait.cancelled(tx.now))
            look_at = tx.now if self._reader.external else until
            tx.put(_review_at(workspace.disturbed(), earliest(workspace.reminders.waits_at, look_at)))
            wait = await _advance(tx, wait, statuses)
            await note_child_work(tx, await tx.need(Workspace, workspace_id))
            return wait

        return await self._repo.change(workspace_id, decide)

    async def waits(self, workspace_id: str) -> list[Wait]:
        """The waits that are unresolved, or resolved and not yet delivered."""
        return await open_waits(self._repo.store, await self._repo.need(Workspace, workspace_id))

    async def review(self, workspace_id: str) -> None:
        """Resolve waits by their deadlines and by the host's lookup, and set the time of the next review."""
        statuses: Mapping[str, TaskStatus] = {}
        if self._reader.external:
            unresolved = [wait for wait in await self.waits(workspace_id) if wait.outcome is None]
            statuses = await self._statuses([task for wait in unresolved for task in wait.tasks])

        async def decide(tx: Transaction) -> None:
            before = tx.put(await tx.need(Workspace, workspace_id))
            waits = []
            for wait in await open_waits(tx.repo.store, before):
                own = {task: status for task, status in statuses.items() if task in wait.tasks}
                waits.append(await _advance(tx, wait, own))
            times = [min(wait.resolved_at, tx.now) if wait.resolved_at else wait.deadline for wait in waits]
            if waits and self._reader.external:
                times.append(tx.now + tx.repo.policy_of(before).recheck)
            workspace = await tx.need(Workspace, workspace_id)
            if not workspace.state.running and any(wait.undelivered for wait in waits):
                workspace = workspace.wanted(tx.now)
            await note_child_work(tx, _review_at(workspace, earliest(*times)))

        await self._repo.change(workspace_id, decide)

    async def _statuses(self, ids: Sequence[str]) -> dict[str, TaskStatus]:
        """What the host's lookup knows. A failure resolves nothing; the next review asks again."""
        found: dict[str, TaskStatus] = {}

        async def ask() -> None:
            for id in ids:
                if task := await self._reader.lookup.task(id):
                    found[id] = task.status

        try:
            await self._repo.clock.within(self._repo.policy.lookup_timeout, ask)
        except Exception as error:
            log.warning("the task lookup failed: %r", error)
        return found


async def set_status(tx: Transaction, before: Task, status: TaskStatus, parent_id: str | None = None) -> Task:
    """The one route by which a task changes, and so the one by which a child ends."""
    parent_id = parent_id or before.parent_id
    if before.version and (status, parent_id) == (before.status, before.parent_id):
        return before
    ended_at = (before.ended_at if before.status.terminal else tx.now) if status.terminal else None
    wait_ids = () if status.terminal else before.wait_ids
    task = tx.put(replace(before, status=status, parent_id=parent_id, ended_at=ended_at, wait_ids=wait_ids))

    homes = []
    for id in dict.fromkeys(filter(None, (before.active_under, task.active_under))):
        parent = await tx.get(Task, id)
        if parent and parent.workspace_id and (home := await tx.get(Workspace, parent.workspace_id)):
            homes.append(tx.put(home.disturbed(None if id == task.active_under else tx.now)).id)
    if task.workspace_id and (home := await tx.get(Workspace, task.workspace_id)):
        names = [name for name, session in home.sessions.items() if session.task_id == task.id]
        hint = ended_at if status.done else None
        own = {name: replace(home.sessions[name], task_ended_at=hint) for name in names}
        home = tx.put(replace(home, sessions={**home.sessions, **own}).disturbed())
        if status.terminal:
            await cancel_waits(tx, home, names)
            homes.append(home.id)
    for id in before.wait_ids if status.terminal else ():
        if wait := await tx.get(Wait, id):
            await _advance(tx, wait, {task.id: status})
    for id in homes:
        await note_child_work(tx, await tx.need(Workspace, id))
    return task


async def note_child_work(tx: Transaction, workspace: Workspace) -> Workspace:
    """Put it, with whether its children and waits will hold it once `tx` is committed."""
    waits = await tx.find(Query(Wait, {"open_in": workspace.id})) if workspace.reminders.waits_at else []
    enough = sum(len(wait.tasks) for wait in waits) + 2  # One that no wait covers, and one that is ending.
    children = []
    for task_id in {session.task_id for session in workspace.sessions.values() if session.task_id}:
        children += await tx.find(Query(Task, {"active_under": task_id}, limit=enough))
    holds = bool(child_work(children, waits, tx.repo.policy_of(workspace)))
    return tx.put(replace(workspace, reminders=replace(workspace.reminders, child_work=holds)))


async def cancel_waits(tx: Transaction, workspace: Workspace, sessions: Sequence[str]) -> None:
    for wait in await open_waits(tx.repo.store, workspace):
        if wait.session_id in sessions:
            tx.put(wait.cancelled(tx.now))


async def bind(tx: Transaction, task_id: str, workspace_id: str) -> Task:
    """Note where a task runs, so that a change to its children can find the workspace."""
    task = await tx.get(Task, task_id) or Task(task_id, created_at=tx.now)
    return task if task.workspace_id == workspace_id else tx.put(replace(task, workspace_id=workspace_id))


async def unbind(tx: Transaction, task_id: str, workspace_id: str, *, cancel: bool) -> None:
    task = await tx.get(Task, task_id)
    if task is None or task.workspace_id != workspace_id:
        return
    # A draft that was only ever a session's name for its task counts as ended, or it would stay for ever.
    unused = task.status is TaskStatus.DRAFT
    task = tx.put(replace(task, workspace_id=None, ended_at=tx.now if unused else task.ended_at))
    if cancel and not task.status.terminal:
        await set_status(tx, task, TaskStatus.CANCELLED)


async def _advance(tx: Transaction, before: Wait, statuses: Mapping[str, TaskStatus]) -> Wait:
    wait = before.advanced(statuses, tx.now)
    if wait != before or not before.version:
        tx.put(wait)
    if wait.undelivered and not before.undelivered:
        workspace = await tx.need(Workspace, wait.workspace_id)
        tx.put(_review_at(workspace.wanted(tx.now), tx.now))
    return wait


def _review_at(workspace: Workspace, at: Instant | None) -> Workspace:
    return replace(workspace, reminders=replace(workspace.reminders, waits_at=at))


async def _new_ancestors(tx: Transaction, task: Task, parent_id: str | None) -> list[Task]:
    """Those that it gets from a new parent, nearest first. One that is only a name so far becomes a draft."""
    ancestors: list[Task] = []
    id = None if parent_id == task.parent_id else parent_id
    while id is not None:
        if id == task.id:  # They would keep each other awake for ever.
            raise Invalid("parentId", "a task cannot be its own ancestor")
        ancestors.append(await tx.get(Task, id) or Task(id, created_at=tx.now, ended_at=tx.now))
        if len(ancestors) == MAX_DEPTH:
            raise Invalid("parentId", f"tasks may nest at most {MAX_DEPTH} deep")
        id = ancestors[-1].parent_id
    return ancestors
