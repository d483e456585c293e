"""A fleet that is asked directly on its store."""

import dataclasses
import itertools
from collections.abc import Sequence
from contextlib import suppress
from datetime import date

import anyio.to_thread

from idleness import (
    Cause,
    NotFound,
    Refused,
    Retention,
    Run,
    Selection,
    SleepController,
    SleepRefused,
    State,
    Workspace,
)
from idleness.controller.claims import overdue_for
from idleness.controller.controller import Summary
from idleness.controller.pruning import Pruned
from idleness.controller.usage import Usage
from idleness.durations import LONGEST, SECOND, Duration, Instant, format_duration
from idleness.errors import UnreadableRecord
from idleness.records.backoff import backoff
from idleness.records.groups import is_coming_up
from idleness.records.local_proxy import LocalProxy
from idleness.records.queries import Listing
from idleness.records.runs import Category, Kind, Phase
from idleness.values import replace
from idleness_adapters.files.home import Home
from idleness_adapters.fleet.housekeeping import gc, proxy_owner, retire_dead_proxies
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.processes.memory import held_by, swap_frees_memory, under
from idleness_adapters.processes.programs import still_runs
from idleness_adapters.text import sentences, troubles
from idleness_adapters.text.counts import MOST_COUNTED
from idleness_adapters.text.explaining import RUNS
from idleness_adapters.text.views import Alarm, Holds, MemberView, WorkspaceView

_POLL, _POLL_OURS = SECOND // 20, SECOND // 4
_PATIENCE = 10 * SECOND
_ASK_AGAIN = SECOND, 5 * SECOND
_PASSING = frozenset(each for each in Cause if each.passes)
FEW = 100
"""Up to this many awake workspaces are told apart, as working or idle, by a fresh verdict on each.

More are counted by their stored reason, which is true for as long as their owner runs.
"""


class LocalFleet(Fleet):
    """A wake, or a sleep of a workspace that is not the controller's, is a request for its owner."""

    def __init__(self, controller: SleepController, home: Home) -> None:
        self.controller, self._home, self._clock = controller, home, controller.clock

    async def retire_dead_proxies(self) -> None:
        await retire_dead_proxies(self.controller, self._home)

    async def summary(self) -> Summary:
        await self.retire_dead_proxies()
        summary = await self.controller.summary()
        if not 0 < summary.states[State.AWAKE] <= FEW:
            return summary
        awake = await self.controller.workspaces.page(Selection(state=State.AWAKE), limit=FEW)
        held = [(await self.controller.judge(each)).reason.holds for each in awake if not each.missing]
        if awake.unreadable:  # Reading them has flagged them.
            summary = await self.controller.summary()
        working, idle = held.count(True), held.count(False)
        conditions = {**summary.conditions, "working": working, "idle": idle}
        return replace(summary, working=working, idle=idle, conditions=conditions)

    async def workspaces(
        self, selection: Selection | None = None, *, after: str | None = None, limit: int = 100
    ) -> Listing[WorkspaceView]:
        await self.retire_dead_proxies()
        page = await self._page(selection or Selection(), after, limit)
        return Listing(await self._views(page), page.unreadable, page.next)

    async def usage(self, first: date | None, last: date | None, by: str | None) -> Usage:
        await self.retire_dead_proxies()
        return await self.controller.usage(first, last, by)

    async def count(self, selection: Selection) -> int:
        return len(await self._page(selection, None, MOST_COUNTED + 1))

    async def _page(self, selection: Selection, after: str | None, limit: int) -> Listing[Workspace]:
        """Whatever the stored reason says, none is listed as working or idle against its fresh verdict."""
        controller = self.controller
        if selection.working is None or selection.state not in (None, State.AWAKE):
            return await controller.workspaces.page(selection, after=after, limit=limit)
        if (await controller.summary()).states[State.AWAKE] > FEW:
            awake = await controller.workspaces.page(selection, after=after, limit=limit)
        else:
            either = dataclasses.replace(selection, state=State.AWAKE, working=None)
            awake = await controller.workspaces.page(either, after=after, limit=FEW + 1 if limit else 0)
        found = [
            each
            for each in awake
            if not each.missing and (await controller.judge(each)).reason.holds == selection.working
        ][:limit]
        return Listing(found, awake.unreadable, found[-1].id if 0 < len(found) == limit else awake.next)

    async def workspace(self, id: str) -> WorkspaceView:
        await self.retire_dead_proxies()
        return await self.view(await self.controller.workspaces.get(id))

    async def view(self, workspace: Workspace) -> WorkspaceView:
        return (await self._views([workspace]))[0]

    async def ids(self, *, after: str, ended: bool, limit: int) -> list[str]:
        await self.retire_dead_proxies()
        page = await self.controller.workspaces.page(Selection(ended=ended), after=after, limit=limit)
        return [*(each.id for each in page), *page.unreadable]

    async def proxies(self) -> dict[str, LocalProxy]:
        return {each.id: each.proxy for each in await self._live_proxies() if each.proxy}

    async def memory_freed(self) -> int | None:
        proxies = await self._live_proxies()
        asleep = await self._views([each for each in proxies if each.state is State.ASLEEP])
        return sum(each.memory_freed or 0 for each in asleep) if proxies else None

    async def sleep(self, id: str, *, if_due: bool = False, force: bool = False) -> Run:
        if self.controller.owns(await self._owned(id)):
            return await self.controller.sleep(id, if_due=if_due, force=force)
        run = await self.controller.request_sleep(id, if_due=if_due, force=force)
        while not run.finished:
            self._owner_answers(await self.controller.workspaces.get(id), run.created_at)
            await self._clock.sleep(_POLL)
            await self.retire_dead_proxies()  # That ends their runs.
            run = await self.controller.get_run(run.id)
        if run.phase is not Phase.COMPLETED:
            await self._owned(id)  # It does not "stay awake" if its proxy has ended.
        return run

    async def wake(self, id: str) -> WorkspaceView:
        if run := await self.try_wake(id, LONGEST):
            raise wake_failed(run)
        return await self.workspace(id)

    async def try_wake(self, id: str, within: Duration | None = None) -> Run | None:
        """Ask for a wake, and return None once it is awake.

        If an attempt fails, or time runs out, return the latest run. The wake then stays owed.
        With no `within` it is for a prompt, which outlasts trouble that passes, for up to `runtime_timeout`.
        """
        workspace = await self._owned(id)
        if within is None:
            policy = self.controller.policy_of(workspace)
            return await self._wake_patiently(id, self._clock.now() + policy.runtime_timeout)
        asked_at = self._clock.now()
        return await self.until_awake(await self.controller.request_wake(id), asked_at, within)

    async def _wake_patiently(self, id: str, until: Instant) -> Run | None:
        """Asking again cuts short the back-off, which would leave a workspace ready for a minute unused."""
        for attempt in itertools.count(1):
            run, pause = await self.try_wake(id, LONGEST), backoff(attempt, *_ASK_AGAIN)
            if run is None or not _passes(run) or self._clock.now() + pause >= until:
                break
            await self._clock.sleep(pause)
        return run

    async def until_awake(self, workspace: Workspace, asked_at: Instant, within: Duration) -> Run | None:
        """As `try_wake`, for a wake that has been asked for."""
        run = await self._until_woken(workspace, asked_at, within)
        return run or await self._until_its_group_is_up(workspace, asked_at + within)

    def is_awaited(self, member: Workspace) -> bool:
        """Whether to wait for this other member of a group. Not once it has failed, or its owner is away."""
        return is_coming_up(member) and overdue_for(member, self._clock.now()) <= _PATIENCE

    async def _until_its_group_is_up(self, workspace: Workspace, until: Instant) -> Run | None:
        groups = self.controller.groups
        await groups.rouse(workspace)
        while late := next(filter(self.is_awaited, await groups.others(workspace)), None):
            if self._clock.now() >= until and late.custody.run_id:
                run = await self.controller.get_run(late.custody.run_id)
                if not run.finished:
                    return run
            with self._clock.move_on_after(_POLL_OURS):
                await self.controller.workspaces.next_write(late.id).wait()
        return None

    async def _until_woken(self, workspace: Workspace, asked_at: Instant, within: Duration) -> Run | None:
        # Our own wakes announce themselves, so hundreds can be awaited without reading each all the time.
        id, pause, ours = workspace.id, _POLL // 10, self.controller.owns(workspace)
        failures_before = workspace.wake_backoff.failures
        while not workspace.woken:
            written = self.controller.workspaces.next_write(id)
            workspace = await self._owned(id)
            if workspace.woken and not workspace.wake_backoff.failures:
                break
            left = asked_at + within - self._clock.now()
            under_way = workspace.custody.run_id and not workspace.wake_backoff.failures
            runs = [] if under_way and left > 0 else await self.controller.runs(id, limit=3)
            # One that failed within the very millisecond of our request may have done so before it.
            since = asked_at + (workspace.wake_backoff.failures == failures_before)
            for run in runs:
                if (run.kind, run.phase) == (Kind.WAKE, Phase.FAILED) and run.at >= since:
                    return run
            if workspace.missing and not (workspace.wake_owed or workspace.custody.claim):
                raise Refused(f"workspace {id!r} is missing from its runtime")
            if runs and left <= 0:
                return runs[0]
            if ours and workspace.state is State.ASLEEP and not workspace.wake_owed:
                # It has woken and slept again between two of our reads.
                workspace = await self.controller.request_wake(id)
            self._owner_answers(workspace, asked_at)
            with self._clock.move_on_after(_POLL_OURS if ours else pause):
                await written.wait()
            pause = min(2 * pause, _POLL)
        return None

    async def retry(self, id: str) -> Run:
        view, runs = await self.view(await self._owned(id)), await self.controller.runs(id, limit=RUNS)
        run, failed = await self.controller.admin.retry(id), troubles.to_retry(view, runs)
        if failed is Kind.WAKE and not view.wake_owed:
            await self.controller.request_wake(id)
        elif failed is Kind.SLEEP and troubles.was_asked_for(runs):  # The scheduler takes up any other.
            with suppress(SleepRefused):
                await self.controller.request_sleep(id)
        return run

    async def pause(self, paused: bool) -> None:
        await self.controller.admin.pause(paused)

    async def runs(self, id: str | None, *, archived: bool = False, limit: int = 50) -> Listing[Run]:
        await self.retire_dead_proxies()
        if id and not archived:
            await self.controller.workspaces.get(id)
        return await self.controller.runs(id, archived=archived, limit=limit)

    async def delete(self, id: str) -> int:
        await self.retire_dead_proxies()
        workspace = await self.controller.workspaces.get(id)
        if workspace.owner == proxy_owner(id) and workspace.ended_at is None:
            raise Refused(f"the proxy of workspace {id!r} is still running: close its client first")
        return await self.controller.admin.delete(id)

    async def holds(self, id: str) -> Holds:
        return Holds.of(await self.controller.workspaces.get(id), self.controller.policy, self._clock.now())

    async def hold(
        self, id: str, key: str, duration: Duration | None = None, *, renewal: bool = False
    ) -> Holds:
        await self._owned(id)
        workspace = await self.controller.workspaces.hold(id, key, duration, renewal=renewal)
        return Holds.of(workspace, self.controller.policy, self._clock.now())

    async def release(self, id: str, key: str) -> None:
        await self.controller.workspaces.release(id, key)

    async def set_alarm(self, id: str, key: str, at: Instant) -> Alarm:
        await self._owned(id)
        await self.controller.alarms.set(id, key, at)
        return Alarm(key, at)

    async def cancel_alarm(self, id: str, key: str) -> None:
        await self.controller.alarms.cancel(id, key)

    async def gc(self, retention: Retention, *, dry_run: bool = False) -> dict[str, Pruned]:
        return await gc(self.controller, self._home, retention, dry_run=dry_run)

    async def _live_proxies(self) -> list[Workspace]:
        await self.retire_dead_proxies()
        found = []
        for id in sorted(self._home.proxies()):
            with suppress(NotFound, UnreadableRecord):
                found.append(await self.controller.workspaces.get(id))
        return [each for each in found if each.proxy and each.ended_at is None]

    async def _views(self, workspaces: Sequence[Workspace]) -> list[WorkspaceView]:
        controller, views = self.controller, []
        paused = {
            owner: await controller.admin.paused(owner) for owner in {each.owner for each in workspaces}
        }
        for each in workspaces:
            verdict, now = await controller.judge(each), self._clock.now()
            view = WorkspaceView.of(each, verdict, controller.policy, now, paused=paused[each.owner])
            if each.group_name:
                view = replace(view, members=tuple(map(MemberView.of, await controller.groups.others(each))))
            here = each.proxy
            views.append(await anyio.to_thread.run_sync(_measured, view, each) if here else view)
        return views

    async def _owned(self, id: str) -> Workspace:
        await self.retire_dead_proxies()
        workspace = await self.controller.workspaces.get(id)
        if workspace.ended_at is not None:
            raise Refused(f"the proxy of workspace {id!r} has ended")
        return workspace

    def _owner_answers(self, workspace: Workspace, asked_at: Instant) -> None:
        now = self._clock.now()
        overdue = min(now - asked_at, overdue_for(workspace, now))
        if overdue > _PATIENCE:
            raise Refused(
                f"the owner of workspace {workspace.id!r} has not answered for {format_duration(overdue)}."
                " The request is stored, and it will see it when it runs again"
            )


def _measured(view: WorkspaceView, workspace: Workspace) -> WorkspaceView:
    """With what this machine's processes show. The proxy itself measures nothing during a sleep."""
    view = replace(view, detached=tuple(filter(still_runs, view.detached)))
    if not workspace.proxy or view.ended or not still_runs(proxy := workspace.proxy.process):
        return view
    memory = held_by(under(proxy.pid, but=[each.pid for each in view.detached]))
    # One with no `choice` was not put to sleep: its agent died.
    slept = (
        view.state is State.ASLEEP
        and workspace.sleep.choice
        and (not workspace.frozen or swap_frees_memory())
    )
    freed = max(0, view.memory_awake - memory) if slept and view.memory_awake else None
    return replace(view, memory=memory, memory_freed=freed)


def wake_failed(run: Run) -> Refused:
    failed = f"the wake failed: {sentences.failure(run)}; the log names run {run.id}"
    advice = sentences.obstacle(run.reason) if run.reason else "`idleness why` says what to do."
    return Refused(f"{failed}. {advice}")


def _passes(run: Run) -> bool:
    """A wake whose replica was killed is taken up by another."""
    return run.reason in _PASSING or (run.failure is not None and run.failure.category is Category.OWNER_LOST)
