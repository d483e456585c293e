"""Workspaces, their sessions and their holds: how evidence gets into the store."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import anyio

from idleness.controller.repository import Repository, Transaction
from idleness.controller.tasks import bind, cancel_waits, note_child_work, unbind
from idleness.durations import Duration, Instant
from idleness.errors import Invalid, NotFound, Refused, UnreadableRecord
from idleness.evidence.effort import of_report
from idleness.evidence.ledger import fold, pulled_back, worked
from idleness.evidence.reports import Report, fold_report
from idleness.evidence.session import Activity, Session
from idleness.policy import Policy
from idleness.records.holds import VISIT, held, released, visit_lasts
from idleness.records.latest_sleep import LatestSleep
from idleness.records.local_proxy import LocalProxy
from idleness.records.queries import Listing, Query
from idleness.records.registration import WorkspaceRegistration
from idleness.records.runtime_facts import Ability, RuntimeFacts
from idleness.records.selection import Selection
from idleness.records.states import State, Step, WorkspaceStage
from idleness.records.tasks import Task
from idleness.records.workspace import Workspace
from idleness.signals import Resumed, Signal
from idleness.values import replace

DEFAULT_RUNTIME = "default"
MAX_SESSIONS = 256


@dataclass(frozen=True, slots=True)
class Accepted:
    """The evidence is stored."""

    state: State
    too_late: bool
    """It tells of work, but the workspace was already being stopped. A wake is owed; retry after it."""
    renew_every: Duration
    """How soon to report again, at the latest, so that no lease expires."""


class Workspaces:
    """`controller.workspaces`."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo

    async def get(self, id: str) -> Workspace:
        return await self._repo.need(Workspace, id)

    def next_write(self, id: str) -> anyio.Event:
        """It is set when this controller next writes the workspace. Others' writes must be polled for."""
        return self._repo.next_write(id)

    async def page(
        self,
        selection: Selection | None = None,
        *,
        after: str | None = None,
        limit: int | None = 100,
    ) -> Listing[Workspace]:
        """In the order of their ids, but for the exact matches of a search, which come first."""
        chosen = selection or Selection()
        if not chosen.text.split() or chosen.exact is not None or limit == 0:
            return await self._page(chosen, after, limit)
        exact, others = (dataclasses.replace(chosen, exact=each) for each in (True, False))
        if after is not None and not await self._is_named(after, chosen.text):
            return await self._page(others, after, limit)
        first = await self._page(exact, after, limit)
        if len(first) == limit:
            return first
        rest = await self._page(others, None, limit and limit - len(first))
        return Listing([*first, *rest], rest.unreadable, rest.next)

    async def _is_named(self, id: str, text: str) -> bool:
        with suppress(NotFound, UnreadableRecord):
            return Selection(text=text, exact=True).matches(await self.get(id))
        return False

    async def _page(self, chosen: Selection, after: str | None, limit: int | None) -> Listing[Workspace]:
        cursor = None if after is None else (after, after)
        if chosen == Selection(state=chosen.state):
            where = {"state": str(chosen.state)} if chosen.state else {}
            return await self._repo.listing(Query(Workspace, where, after=cursor, limit=limit))
        query = Query(Workspace, after=cursor, limit=limit, hints=chosen.hints())
        return await self._repo.listing(query, chosen.matches)

    async def register(
        self,
        id: str,
        sessions: Mapping[str, str | None] | Iterable[str] = (),
        *,
        runtime: str = DEFAULT_RUNTIME,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        policy: Policy | None = None,
        state: State = State.AWAKE,
        snapshot: str | None = None,
        token_hash: str | None = None,
        group: str | None = None,
    ) -> Workspace:
        """Add a workspace, with its sessions and their tasks. A full idle interval starts now.

        Of `policy`, only the settings that were given count. A repeat updates what it names and adds
        sessions; it keeps the state, the snapshot and the token. An empty `group` takes it out of its group.
        """
        if self._repo.runtimes and runtime not in self._repo.runtimes:
            raise Invalid("runtime", f"{runtime!r} is not one of: {', '.join(self._repo.runtimes)}")
        if state not in (State.AWAKE, State.ASLEEP):
            raise Invalid("state", "a workspace is registered awake or asleep")
        joining = sessions if isinstance(sessions, Mapping) else dict.fromkeys(sessions)
        owner = self._repo.owner

        async def decide(tx: Transaction) -> Workspace:
            now, known = tx.now, await tx.get(Workspace, id)
            if known is None:
                stage = WorkspaceStage.AWAKE if state is State.AWAKE else WorkspaceStage.STOPPED
                known = Workspace(id, owner, runtime, now, now, stage, sleep=LatestSleep(snapshot=snapshot))
                known = known.disturbed(now)
            elif known.owner != owner:
                raise Refused(f"workspace {id!r} has another owner")
            elif known.runtime != runtime and known.state is not State.AWAKE:
                raise Refused(f"workspace {id!r} is {known.state}: wake it before you change its runtime")
            elif known.ended_at is not None:
                known = replace(known, ended_at=None, state_since=now, sessions={})
                known = replace(known, sleep_backoff=replace(known.sleep_backoff, failures=0))
                known = tx.step(known, Step.STARTED_OUTSIDE)
            before, seen = known.registration, known.runtime_facts.seen if runtime == known.runtime else None
            from_labels = seen.policy if seen else {}
            registration = WorkspaceRegistration(
                name=before.name if name is None else name,
                labels=before.labels if labels is None else dict(labels),
                policy=before.policy if policy is None else {**policy.overrides(), **from_labels},
                token_hash=before.token_hash or token_hash,
                group=before.group if group is None else group or None,
            )
            workspace = replace(known, runtime=runtime, registration=registration)
            workspace = self._repo.equipped(_with_facts(workspace, replace(known.runtime_facts, seen=seen)))
            if seen is None and self._repo.abilities(runtime).watch:
                workspace = workspace.doubted(now)  # No event will tell of what its engine had already.
            if registration.policy != before.policy or workspace.group_name != known.group_name:
                workspace = workspace.disturbed()
            for session_id, task_id in joining.items():
                workspace = await _join(tx, workspace, session_id, task_id)
            return tx.put(workspace)

        return await self._repo.change(id, decide)

    async def set_token_hash(self, id: str, token_hash: str) -> Workspace:
        def decide(workspace: Workspace, now: Instant) -> Workspace:
            return replace(workspace, registration=replace(workspace.registration, token_hash=token_hash))

        return await self._repo.update(id, decide)

    async def open_session(
        self, id: str, session_id: str, task_id: str | None = None, *, move_task: bool = True
    ) -> Workspace:
        """Its verdict is inconclusive until its first report or signal.

        A task that runs in another workspace moves to this one, or without `move_task` is refused.
        """

        async def decide(tx: Transaction) -> Workspace:
            task = await tx.get(Task, task_id) if task_id and not move_task else None
            if task and task.workspace_id not in (None, id):
                raise Refused(f"task {task_id!r} runs in another workspace")
            return tx.put(await _join(tx, await tx.need(Workspace, id), session_id, task_id))

        return await self._repo.change(id, decide)

    async def close_session(self, id: str, session_id: str) -> Workspace:
        """Release its leases and cancel its waits."""

        async def decide(tx: Transaction) -> Workspace:
            workspace = await tx.need(Workspace, id)
            task_id = _session(workspace, session_id).task_id
            await cancel_waits(tx, workspace, [session_id])
            rest = {name: session for name, session in workspace.sessions.items() if name != session_id}
            if task_id and all(session.task_id != task_id for session in rest.values()):
                await unbind(tx, task_id, id, cancel=False)
            return await note_child_work(tx, _known_idle(replace(workspace, sessions=rest)).disturbed(tx.now))

        return await self._repo.change(id, decide)

    async def observe(self, id: str, session_id: str, *signals: Signal) -> Accepted:
        """Fold an observer's signals into a session, which is opened if it is new."""

        def decide(workspace: Workspace, now: Instant) -> Workspace:
            policy = self._repo.policy_of(workspace)
            session = workspace.sessions.get(session_id) or worked(Session(), now)
            session = replace(session, activity=session.activity or Activity.IDLE)
            for signal in signals:
                session = fold(session, signal, now, policy)
            return self._heard_from(workspace.with_session(session_id, session, now), now)

        return self._accepted(await self._repo.update(id, decide), session_id)

    async def report(
        self, id: str, session_id: str, report: Report, *, check: Callable[[Workspace], None] | None = None
    ) -> Accepted:
        """Fold an activity report into a session. `check` sees the workspace first, and may raise."""

        def decide(workspace: Workspace, now: Instant) -> Workspace:
            if check:
                check(workspace)
            session = fold_report(
                _session(workspace, session_id), report, now, self._repo.policy_of(workspace)
            )
            if meter := workspace.runtime_facts.meter:  # A heartbeat crosses the workspace's network too.
                meter = meter.excusing(of_report(len(report.leases or ())))
                workspace = _with_facts(workspace, replace(workspace.runtime_facts, meter=meter))
            return self._heard_from(workspace.with_session(session_id, session, now), now)

        return self._accepted(await self._repo.update(id, decide), session_id)

    async def mirror(
        self,
        id: str,
        sessions: Mapping[str, Session],
        *,
        suspended: Duration = 0,
        proxy: LocalProxy | None = None,
    ) -> None:
        """Store the ledgers of an owner that folds in memory and writes behind.

        Its machine has been `suspended` for that long since the last call.
        """

        async def decide(tx: Transaction) -> None:
            workspace, now = await tx.need(Workspace, id), tx.now
            own = workspace.own
            if suspended:
                own = fold(own, Resumed(suspended), now, self._repo.policy_of(workspace))
                tx.absent_since = now - suspended
            workspace = replace(workspace, own=own, proxy=proxy)
            kept = {name: session for name, session in workspace.sessions.items() if name in sessions}
            if len(kept) < len(workspace.sessions):
                workspace = replace(workspace, sessions=kept).disturbed()
            # Prompted sessions first: they account for any other work in the same write.
            for name, session in sorted(sessions.items(), key=lambda item: -(item[1].prompted_at or 0)):
                workspace = workspace.with_session(name, pulled_back(replace(session, finished=()), now), now)
            tx.put(workspace)

        await self._repo.change(id, decide)

    async def hold(
        self, id: str, key: str, duration: Duration | None = None, *, renewal: bool = False
    ) -> Workspace:
        """Keep the workspace awake, waking it if need be.

        With a `duration` the hold lasts that long. Without one it lasts while you repeat the call within
        each `lease`. Mark the repeats as a `renewal`, and they will not undo a release.
        """

        def decide(workspace: Workspace, now: Instant) -> Workspace:
            return held(workspace, key, duration, now, self._repo.policy_of(workspace), renewal=renewal)

        return await self._repo.update(id, decide)

    async def visit(self, id: str, check: Callable[[Workspace], None] | None = None) -> Workspace:
        """Somebody is using the workspace, as by browsing what it serves. That wakes it, and counts as work.

        A visit is a short hold, and those that come while it lasts write nothing.
        """
        async with self._repo.turn(f"{VISIT}:{id}"):
            workspace, now = await self.get(id), self._repo.clock.now()
            if check:
                check(workspace)
            known, policy = workspace.own.leases.get(VISIT), self._repo.policy_of(workspace)
            if (
                known
                and known.is_live(now, policy)
                and (workspace.state is State.AWAKE or workspace.wake_owed)
            ):
                return workspace
            return await self.hold(id, VISIT, visit_lasts(policy))

    async def release(self, id: str, key: str) -> Workspace:
        """End a hold. A full idle interval starts now."""

        def decide(workspace: Workspace, now: Instant) -> Workspace:
            return released(workspace, key, now, self._repo.policy_of(workspace))

        return await self._repo.update(id, decide)

    def _heard_from(self, workspace: Workspace, now: Instant) -> Workspace:
        """One that should be silent may have been started outside, or its reporter may run elsewhere."""
        if workspace.state is not State.ASLEEP and not workspace.missing:
            return workspace
        workspace = self._repo.equipped(workspace)
        if workspace.can(Ability.INSPECT):
            return workspace.doubted(now)
        last_words = now - workspace.state_since < self._repo.policy_of(workspace).renew_every
        flagged = replace(workspace.runtime_facts, reporting_asleep=True)
        return workspace if last_words else _with_facts(workspace, flagged)

    def _accepted(self, workspace: Workspace, session_id: str) -> Accepted:
        session, policy = workspace.sessions[session_id], self._repo.policy_of(workspace)
        # By the state and not by what this write changed, so that a repeat gets the same answer.
        if workspace.state.running or not workspace.wake_owed:
            return Accepted(workspace.state, False, policy.renew_every)
        live = any(lease.is_live(self._repo.clock.now(), policy) for lease in session.leases.values())
        return Accepted(workspace.state, session.turn_open or live, policy.renew_every)


def _session(workspace: Workspace, session_id: str) -> Session:
    if session_id not in workspace.sessions:
        raise NotFound(f"workspace {workspace.id!r} has no session {session_id!r}")
    return workspace.sessions[session_id]


def _with_facts(workspace: Workspace, facts: RuntimeFacts) -> Workspace:
    return replace(workspace, runtime_facts=facts)


def _known_idle(workspace: Workspace) -> Workspace:
    """Having closed its last session is evidence of idleness. Never having had one is not."""
    return replace(workspace, own=replace(workspace.own, activity=Activity.IDLE))


async def _join(tx: Transaction, workspace: Workspace, session_id: str, task_id: str | None) -> Workspace:
    if not session_id:
        raise Invalid("sessions", "a session's id cannot be empty")
    known = workspace.sessions.get(session_id)
    if known and task_id in (None, known.task_id):
        return workspace
    if known is None and len(workspace.sessions) >= MAX_SESSIONS:
        raise Refused(f"a workspace may have at most {MAX_SESSIONS} sessions")
    session = known or Session()
    if task_id:
        task = await bind(tx, task_id, workspace.id)
        session = replace(session, task_id=task_id, task_ended_at=task.ended_at if task.status.done else None)
    sessions = {**workspace.sessions, session_id: session}
    if known and known.task_id and all(each.task_id != known.task_id for each in sessions.values()):
        await unbind(tx, known.task_id, workspace.id, cancel=False)
    joined = replace(workspace, sessions=sessions).disturbed(tx.now)
    return await note_child_work(tx, joined) if task_id else joined
