"""Doing the chores of `idleness.records.chores`. Each reads the record again, and its write sets the next."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol

from idleness.controller.alarms import rung
from idleness.controller.claims import dequeued, settled, unclaimed_call
from idleness.controller.groups import roused
from idleness.controller.reader import Reader
from idleness.controller.repository import Repository, Transaction, log, trace_of
from idleness.controller.sleep.sleeping import admit_takeover, sleep
from idleness.controller.sleep.waking import deliver, wake
from idleness.controller.tasks import Tasks
from idleness.durations import Instant
from idleness.errors import NotFound, StoreError
from idleness.records.chores import CALLS, RUNS, Chore, due_chores
from idleness.records.runs import Kind, Run, SleepRefused, Trigger
from idleness.records.workspace import Workspace
from idleness.values import replace


class Sleeper(Protocol):
    async def sleep(self, id: str, trigger: Trigger) -> Run: ...


class ChoreRunner:
    def __init__(self, repo: Repository, reader: Reader, tasks: Tasks, sleeper: Sleeper) -> None:
        self._repo, self._reader, self._tasks, self._sleeper = repo, reader, tasks, sleeper
        self._chores: dict[Chore, Callable[[Workspace], Awaitable[object]]] = {
            Chore.REQUESTED_SLEEP: self._requested_sleep,
            Chore.TAKEOVER: self._take_over,
            Chore.WAKE: lambda each: wake(repo, each.id, repo.runtimes[each.runtime]),
            Chore.FORCED_SLEEP: self._forced_sleep,
            Chore.REVIEW: lambda each: tasks.review(each.id),
            Chore.NOTIFY: self._notify,
            Chore.LOOK: self._look,
            Chore.KEEPALIVE: self._keep_alive,
            Chore.INSPECT: self._inspect,
            Chore.MEASURE: self._measure,
        }

    async def due(self, id: str) -> list[Chore]:
        """Do the chores that change the record alone, and list the others. The id is all that we trust.

        A write would put it back in its lane, so there is none while all that it needs is its turn.
        """

        async def decide(tx: Transaction) -> list[Chore]:
            stored = await settled(tx, id)
            workspace = self._repo.equipped(await roused(tx, await rung(tx, stored)))
            chores = self._to_do(workspace)
            if Chore.KEEPALIVE in chores:
                again_at = tx.now + tx.repo.policy_of(workspace).keepalive
                workspace = replace(
                    workspace, runtime_facts=replace(workspace.runtime_facts, keepalive_at=again_at)
                )
            if not chores or workspace != stored:
                tx.put(workspace)
            return chores

        return await self._repo.change(id, decide)

    async def do(self, chore: Chore, id: str) -> None:
        """Unless the need has passed while it waited for its turn."""
        workspace = await self._repo.need(Workspace, id)
        if workspace.runtime not in self._repo.runtimes:
            return
        if chore is Chore.KEEPALIVE or chore in self._to_do(workspace):  # `due` has moved that one's time on.
            await self._chores[chore](workspace)

    async def tend(self, id: str, *, calls: bool = True) -> None:
        """Each run that is due or that follows from one, once. Then, with `calls`, the other chores."""
        due, done = await self.due(id) if calls else [], set()
        while True:
            workspace = await self._repo.change(id, lambda tx: settled(tx, id))
            chore = next((each for each in self._to_do(workspace) if each in RUNS), None)
            if chore is None or chore in done:
                break
            done.add(chore)
            await self._chores[chore](workspace)
        for chore in due:
            if chore not in done:
                await self.do(chore, id)

    def _to_do(self, workspace: Workspace) -> list[Chore]:
        """Of the runs, just the most urgent, since only one at a time can have the claim."""
        due = due_chores(workspace, self._repo.clock.now(), self._repo.policy_of(workspace))
        return [each for each in RUNS if each in due][:1] + [each for each in CALLS if each in due]

    async def _requested_sleep(self, workspace: Workspace) -> None:
        async def refuse(reason: str, tx: Transaction) -> None:
            stored = await tx.need(Workspace, workspace.id)
            if stored.custody.queued_for(Kind.SLEEP):
                tx.put(await dequeued(tx, stored, lambda run: run.aborted(reason, tx.now)))

        try:
            # As due, so that it skips nothing if the request has been withdrawn meanwhile.
            await self._sleeper.sleep(workspace.id, Trigger.DUE)
        except SleepRefused as refusal:
            await self._repo.change(workspace.id, partial(refuse, refusal.reason))

    async def _take_over(self, workspace: Workspace) -> None:
        if claimed := await admit_takeover(self._repo, workspace.id):
            await sleep(claimed, self._reader, self._repo.runtimes[workspace.runtime])

    async def _forced_sleep(self, workspace: Workspace) -> None:
        with suppress(SleepRefused):
            await self._sleeper.sleep(workspace.id, Trigger.MAX_AWAKE)

    async def _notify(self, workspace: Workspace) -> None:
        await self._tasks.review(workspace.id)
        if await deliver(self._repo, workspace.id, self._repo.abilities(workspace.runtime)):
            await self._tasks.review(workspace.id)

    async def _look(self, workspace: Workspace) -> None:
        def asking(workspace: Workspace, now: Instant) -> Workspace:
            return replace(workspace, runtime_facts=replace(workspace.runtime_facts, looked_at=now))

        workspace = await self._repo.update(workspace.id, asking)
        if host := self._repo.agent_host:
            with _logged("asking its resident", workspace.id):
                timeout = self._repo.policy_of(workspace).runtime_timeout
                await self._repo.clock.within(timeout, partial(host.look, workspace))

    async def _keep_alive(self, workspace: Workspace) -> None:
        repo, keepalive = self._repo, self._repo.abilities(workspace.runtime).keepalive
        if keepalive is None or not workspace.state.running:
            return
        workspace, verdict = await self._reader.read(workspace.id)
        # While our own sleep is under way or failing, the provider's would stop it without a snapshot.
        if not verdict.idle or workspace.custody.claim or workspace.sleep_backoff.failures:
            ask = partial(keepalive, unclaimed_call(workspace))
            with _logged("keepalive", workspace.id):
                await repo.clock.within(repo.policy_of(workspace).runtime_timeout, ask)

    async def _inspect(self, workspace: Workspace) -> None:
        from idleness.controller.inventory.drift import (
            settle_doubt,  # Late, because a proxy runs beside every agent.
        )

        with _logged("inspect", workspace.id):
            await settle_doubt(self._repo, workspace.id)

    async def _measure(self, workspace: Workspace) -> None:
        from idleness.controller.schedule.metering import measure

        with _logged("measure", workspace.id):
            await measure(self._repo, workspace.id)


@contextmanager
def _logged(step: str, id: str) -> Iterator[None]:
    """Around a step that has already set its next time, and so is tried again."""
    try:
        yield
    except (StoreError, NotFound):
        raise
    except Exception as error:
        log.warning("%s of %s failed: %s", step, id, error, exc_info=trace_of(error), extra={"workspace": id})
