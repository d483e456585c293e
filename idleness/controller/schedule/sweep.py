"""One sweep: take the workspaces that are due to sleep, look at each afresh, and start the idle ones."""

from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.streams.memory import MemoryObjectSendStream

from idleness.controller.claims import CLAIM_LASTS
from idleness.controller.limits import Limits, Throttle
from idleness.controller.reader import Reader
from idleness.controller.repository import Known, Repository, Transaction, log
from idleness.decisions.verdict import Verdict
from idleness.durations import Instant
from idleness.errors import NotFound, StoreError
from idleness.records.due import retry_at
from idleness.records.queries import Lane, Query
from idleness.records.reminders import Deferral
from idleness.records.runs import Action, Category, Deferred, Kind, Phase, Run, Trigger
from idleness.records.workspace import Workspace
from idleness.values import replace

QUEUE = 256
"""The most workspaces in one sweep. If there are more, the next sweep starts at once."""


class Sweep:
    """The queue is only a list of names. Every decision is made again, under the claim, at the gates."""

    def __init__(
        self, repo: Repository, reader: Reader, limits: Limits, throttle: Throttle, lane: Lane
    ) -> None:
        self._repo, self._reader, self._throttle, self._lane = repo, reader, throttle, lane
        now = repo.clock.now()
        self._ends_at = now + limits.sweep_budget
        self._last_start = self._ends_at - limits.sweep_budget // 10
        run = Run.new(Kind.SWEEP, Trigger.DUE, None, repo.policy.digest, now).admitted(now)
        self._run = replace(run, expires_at=self._ends_at + CLAIM_LASTS)
        self._deferred: list[Deferred] = []
        self._waiting: list[str] = []
        self._known: Known = {(Run, run.id): None}

    async def run(self, start_sleep: Callable[[str], object], continues: str | None = None) -> Run:
        """Call `start_sleep` for each idle workspace, with room acquired for it. It must not block."""
        repo, clock = self._repo, self._repo.clock
        await self._settle_dead_sweeps()
        await self._record(replace(self._run, continues=continues))
        try:
            queue = await repo.store.take_due(self._lane, clock.now(), QUEUE, self._ends_at)
            await self._record(replace(self._run, phase=Phase.STARTED, queue=tuple(queue)))
        except StoreError:
            await self._record(self._run.failed(Category.STORE_UNAVAILABLE, clock.now()))
            raise
        self._waiting = list(queue)

        send, idle = anyio.create_memory_object_stream[str](QUEUE)
        with send, idle, clock.move_on_after(self._last_start - clock.now()):
            async with anyio.create_task_group() as group:
                group.start_soon(self._examine_all, queue, send)
                async for first in idle:
                    # Sleeps that start together share every read and commit.
                    rest = [idle.receive_nowait() for _ in range(idle.statistics().current_buffer_used)]
                    for id in first, *rest:
                        await self._start(id, start_sleep)

        async with anyio.create_task_group() as group:
            for id in self._waiting:
                group.start_soon(self._put_back, id)
        phase = Phase.BUDGET_CONTINUATION if self._waiting else Phase.COMPLETED
        run = replace(self._run, deferred=tuple(self._deferred), handoff=tuple(self._waiting))
        await self._record(run.ended(phase, clock.now()))
        return self._run

    async def _start(self, id: str, start_sleep: Callable[[str], object]) -> None:
        await self._throttle.acquire(self._lane.runtime)
        if self._repo.clock.now() < self._last_start:
            self._waiting.remove(id)
            start_sleep(id)
        else:
            self._throttle.release(self._lane.runtime)

    async def _examine_all(self, queue: list[str], idle: MemoryObjectSendStream[str]) -> None:
        # Side by side, so that one slow lookup delays no other workspace.
        async with idle, anyio.create_task_group() as group:
            for id in queue:
                group.start_soon(self._examine, id, idle)

    async def _examine(self, id: str, idle: MemoryObjectSendStream[str]) -> None:
        try:
            seen, verdict = await self._reader.read(id)
            if verdict.idle and not self._repo.policy_of(seen).observe:
                return idle.send_nowait(id)
            workspace = await self._repo.change(id, lambda tx: self._leave_awake(tx, seen, verdict))
            self._deferred.append(
                Deferred(id, seen.evidence_version, verdict.reason.value, workspace.sleep_at)
            )
        except NotFound:
            pass
        except Exception as error:
            # It comes back to the lane when this sweep's time is up.
            log.warning("sweep %s could not read %s: %s", self._run.id, id, error)
            self._deferred.append(Deferred(id, 0, Category.of(error).value, self._ends_at))
        self._waiting.remove(id)

    async def _leave_awake(self, tx: Transaction, seen: Workspace, verdict: Verdict) -> Workspace:
        workspace, now = await tx.need(Workspace, seen.id), tx.now
        if workspace.evidence_version != seen.evidence_version:
            return tx.put(workspace)
        if not verdict.idle:
            until = retry_at(workspace, verdict, now, self._repo.policy_of(workspace))
            return tx.put(workspace.deferred(Deferral(verdict.reason, until)))
        return tx.put(workspace if workspace.totals.observed.since else _observe(tx, workspace, verdict, now))

    async def _put_back(self, id: str) -> None:
        with suppress(NotFound, StoreError):
            await self._repo.update(id, lambda workspace, _: workspace)

    async def _record(self, run: Run) -> None:
        async def decide(tx: Transaction) -> Run:
            stored = await tx.get_if_readable(Run, run.id)
            return stored if stored and stored.finished else tx.overwrite(run)

        self._run = await self._repo.change(run.id, decide, self._known)

    async def _settle_dead_sweeps(self) -> None:
        async def decide(tx: Transaction) -> None:
            for run in await tx.repo.listing(Query(Run, order="expires_at", up_to=tx.now, limit=QUEUE)):
                tx.put(run.failed(Category.OWNER_LOST, tx.now))

        await self._repo.change(self._run.id, decide)


def _observe(tx: Transaction, workspace: Workspace, verdict: Verdict, now: Instant) -> Workspace:
    """Record the sleep that would have begun here."""
    run = (
        tx.new_run(Kind.OBSERVED_SLEEP, Trigger.DUE, workspace).admitted(now).begin(Action.BEFORE_SLEEP, now)
    )
    run = run.resting_on(verdict, workspace.evidence_version)
    tx.put(replace(run, reason=verdict.reason.value, lapsed=verdict.lapsed).completed(now))
    return replace(workspace.deferred(None), totals=workspace.totals.observed_sleep(now))
