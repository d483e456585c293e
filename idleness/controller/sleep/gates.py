"""The three gates, and how a sleep ends.

Each gate reads fresh evidence and classifies it. It passes by a write that also checks that no work has
been recorded since the first gate, so there is no gap between the check and the step that it allows.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from idleness.controller.claims import Change, ClaimedRun, release_snapshot
from idleness.controller.pauses import is_paused
from idleness.controller.reader import Reader
from idleness.controller.repository import Transaction
from idleness.controller.sleep.members import look_at_members
from idleness.decisions.depth import Depth, DepthChoice
from idleness.decisions.groups import with_its_group
from idleness.decisions.losing import Lost
from idleness.decisions.verdict import Verdict
from idleness.durations import SECOND, Instant
from idleness.errors import Busy, Cause, ClaimLost, Refused, RuntimeFailure
from idleness.ports import AgentHost, Call, Saved
from idleness.records.due import retry_at
from idleness.records.queries import Snapshot
from idleness.records.reminders import Deferral
from idleness.records.runs import GATES, Action, Category, Refusal, Run, SleepRefused, Status, Trigger
from idleness.records.runtime_facts import Ability
from idleness.records.states import DemandStep, State, Step
from idleness.records.workspace import Workspace
from idleness.values import replace

Flush = Callable[[Call], Awaitable[None]]


class Gates:
    """One sleep of one workspace. Each gate returns the verdict, or raises `SleepRefused`."""

    def __init__(self, claimed: ClaimedRun, reader: Reader, flush: Flush | None = None) -> None:
        self._claimed, self._reader, self._flush = claimed, reader, flush
        self._clock = claimed.repo.clock
        self._first_seen: int | None = None
        self._saved: Saved | None = None
        self._choice: DepthChoice | None = claimed.workspace.sleep.choice
        self._at_risk: tuple[Lost, ...] = ()
        self._stop_begun = self._sealed = False
        self._stop_unclear = claimed.run.trigger is Trigger.TAKEOVER
        ends_at = claimed.workspace.life_ends_at(claimed.policy)
        takes_over_at_the_end = self._stop_unclear and ends_at is not None and ends_at <= self._clock.now()
        self.inevitable = claimed.run.trigger is Trigger.MAX_AWAKE or takes_over_at_the_end
        """The provider is about to end the workspace, so nothing that wants it awake can call this off."""
        self._forced = self.inevitable or claimed.run.trigger.forced

    @property
    def run(self) -> Run:
        return self._claimed.run

    @property
    def fence(self) -> int:
        """Pass this to whatever stops the workspace."""
        return self._claimed.call().fence

    @property
    def freezes(self) -> bool:
        """From the first gate on: whether this sleep is a freeze, and so has no snapshot."""
        return self._choice is not None and self._choice.depth is Depth.FROZEN

    @property
    def _has_an_inside(self) -> bool:
        return self._claimed.workspace.can(Ability.ATTACH) or self._claimed.workspace.can(Ability.ENTER)

    async def before_sleep(self) -> Verdict:
        """Gate 1. Take the snapshot once it has passed."""

        async def note_snapshot(tx: Transaction, workspace: Workspace) -> Workspace:
            if not self.freezes:
                tx.put(
                    Snapshot(
                        self.run.id,
                        workspace.id,
                        workspace.runtime,
                        workspace.registration.labels,
                        self.fence,
                    )
                )
            return workspace

        return await self._gate(Action.BEFORE_SLEEP, Action.SNAPSHOT, note_snapshot)

    async def after_snapshot(self, snapshot: str | Saved | None) -> Verdict:
        """Gate 2. Verify the snapshot once it has passed."""
        self._saved = Saved(snapshot) if isinstance(snapshot, str) else snapshot
        return await self._gate(Action.AFTER_SNAPSHOT, Action.VERIFY, self._keep_reference)

    async def at_stop(self) -> Verdict:
        """Gate 3, which enters `stopping` and commits the snapshot. Stop the workspace once it has passed."""

        async def commit(tx: Transaction, workspace: Workspace) -> Workspace:
            if self.run.trigger is Trigger.DUE and await is_paused(tx.repo):
                raise SleepRefused(Refusal.PAUSED)
            workspace = tx.step(workspace, Step.COMMIT_FREEZE if self.freezes else Step.COMMIT)
            sleep = replace(workspace.sleep, choice=self._choice)
            if not self.freezes:
                await release_snapshot(tx, sleep.snapshot_id)
                reference = self._saved.reference if self._saved else None
                sleep = replace(sleep, snapshot_id=self.run.id, snapshot=reference)
            return replace(workspace, sleep=sleep)

        known = self._claimed.workspace
        if self._reader.external or self._flush or self._has_an_inside or known.group_name:
            verdict = await self._gate(Action.AT_STOP, None, commit)
            await self.reread()
        else:  # All the evidence is in the record, so the gate's own write is as good as reading it again.
            verdict = await self._gate(Action.AT_STOP, Action.STOP, commit)
            self._stop_begun = True
        return verdict

    async def reread(self) -> None:
        """Before every attempt to stop. Only this sees a change to a host's own tasks, or in its group."""
        workspace, verdict = await self._read(requested=True)
        if not verdict.idle and not self._forced:
            raise SleepRefused(verdict.reason, verdict)

        async def sending(tx: Transaction, workspace: Workspace) -> Workspace:
            return self._sending_stop(workspace, verdict, tx.now)

        run = self._ending(self.run, workspace.sleep.snapshot_id, verdict, workspace.evidence_version)
        await self._claimed.write(run, sending)
        self._stop_begun = True

    async def seal(self) -> None:
        """Once the last gate has passed. If the answer is lost, only a wake can lift the seal for sure."""
        try:
            await self._ask_resident(
                lambda host, workspace: host.seal(workspace, self.run.id, forced=self._forced),
                unless_absent=True,
            )
        except Busy:
            raise
        except Exception:
            self._stop_unclear = True
            raise
        self._sealed = True

    async def _ask_resident(
        self, ask: Callable[[AgentHost, Workspace], Awaitable[None]], *, unless_absent: bool = False
    ) -> None:
        """Losing sight of it is never idleness. But a sleep that is forced does not need to be idle."""
        claimed, host = self._claimed, self._claimed.repo.agent_host
        if host is None or not self._has_an_inside:
            return
        workspace = await claimed.repo.need(Workspace, claimed.workspace.id)
        try:
            if workspace.has_resident or (workspace.can(Ability.ENTER) and not unless_absent):
                await self._clock.within(claimed.policy.runtime_timeout, lambda: ask(host, workspace))
        except (RuntimeFailure, TimeoutError) as error:
            if not self._forced:
                raise
            claimed.log(error)

    async def stop_was_unclear(self, error: Exception) -> None:
        """The stop failed or timed out. It may have happened, or may yet."""
        self._stop_unclear = True
        self._claimed.log(error)
        await self._claimed.write(self.run.close(Status.FAILED, self._clock.now(), Category.of(error)))

    async def _gate(self, gate: Action, then: Action | None, change: Change) -> Verdict:
        claimed = self._claimed
        if sum(each.action in GATES for each in self.run.receipts) != GATES.index(gate):
            raise Refused("call before_sleep, after_snapshot and at_stop once each, in that order")
        claimed.run = self.run.close(Status.COMMITTED, self._clock.now()).begin(gate, self._clock.now())
        workspace, verdict = await self._read(requested=self.run.trigger is not Trigger.DUE)
        version = workspace.evidence_version
        claimed.run = replace(self.run.resting_on(verdict, version), reason=verdict.reason.value)
        if self._first_seen is None:
            self._first_seen, self._choice = version, self._choose(workspace)

        async def check(tx: Transaction, workspace: Workspace) -> Workspace:
            self._check(workspace, verdict)
            changed = await change(tx, workspace)
            return self._sending_stop(changed, verdict, tx.now) if then is Action.STOP else changed

        run = self.run.close(Status.COMMITTED, self._clock.now())
        if then is Action.STOP:
            run = self._ending(run, workspace.sleep.snapshot_id if self.freezes else run.id, verdict, version)
        elif then and not self.freezes:
            run = run.begin(then, self._clock.now(), snapshot_id=run.id)
        await claimed.write(run, check)
        return verdict

    def _ending(self, run: Run, snapshot_id: str | None, verdict: Verdict, version: int) -> Run:
        begun = run.begin_ending(self._choice, self._clock.now(), snapshot_id)
        return replace(begun, lapsed=verdict.lapsed).resting_on(verdict, version)

    def _sending_stop(self, workspace: Workspace, verdict: Verdict, now: Instant) -> Workspace:
        self._check_not_owed(workspace, verdict)
        if not self.freezes:  # A second attempt finds what the first has left.
            self._at_risk = self._at_risk or workspace.lost_by_a_stop(now, self._claimed.policy)
        if self.inevitable and not verdict.idle:
            workspace = workspace.demanding(DemandStep.OWE_WAKE)
        return replace(workspace, sleep=replace(workspace.sleep, stop_sent_at=now))

    def _check_not_owed(self, workspace: Workspace, verdict: Verdict) -> None:
        if workspace.wake_owed and not self.inevitable:
            raise SleepRefused(Refusal.WAKE_OWED, verdict)

    def _check(self, workspace: Workspace, verdict: Verdict) -> None:
        self._check_not_owed(workspace, verdict)
        if self._forced:
            return
        if not verdict.idle:
            raise SleepRefused(verdict.reason, verdict)
        as_chosen = self._choice and self._choice.depth is self._choose(workspace).depth
        if workspace.evidence_version != self._first_seen or not as_chosen:
            # Even work that has ended since counts: the snapshot does not hold what it did.
            raise SleepRefused(Refusal.WORK_SINCE_FIRST_GATE, verdict)

    def _choose(self, workspace: Workspace) -> DepthChoice:
        return workspace.choose_depth(self._clock.now(), self._claimed.policy, self.run.trigger)

    async def _read(self, *, requested: bool) -> tuple[Workspace, Verdict]:
        if self._flush:
            await self._claimed.ask(self._flush)
        if not self._sealed:
            await self._ask_resident(
                lambda host, workspace: host.look(workspace, self.run.id),
                unless_absent=self._first_seen is not None,
            )
        silent = [] if self._forced else await look_at_members(self._claimed.repo, self._claimed.workspace)
        workspace, verdict = await self._reader.read(self._claimed.workspace.id, requested=requested)
        self._claimed.known[Workspace, workspace.id] = workspace
        return workspace, with_its_group(verdict, silent, self._clock.now())

    async def _keep_reference(self, tx: Transaction, workspace: Workspace) -> Workspace:
        snapshot = await tx.get(Snapshot, self.run.id)
        if snapshot and self._saved:
            tx.put(replace(snapshot, reference=self._saved.reference, size=self._saved.size))
        return workspace

    async def end(self, error: Exception | None) -> None:
        """Record how the sleep ended, and leave the workspace in the one state that is then safe."""
        now = self._clock.now()
        if error is None and not self._stop_begun:
            error = SleepRefused(Refusal.WITHDRAWN)
        if error is None:
            run = replace(self.run, lost=self._at_risk).completed(now)
        elif isinstance(error, SleepRefused):
            run = self.run.aborted(error.reason, now)
        elif isinstance(error, Busy):
            run = self.run.aborted(error.cause or Refusal.RUNTIME_BUSY, now)
        else:
            self._claimed.log(error)
            run = self.run.failed(Category.of(error), now, Cause.of(error))
        nothing_stopped = not self._stop_unclear and (isinstance(error, Busy) or not self._stop_begun)

        async def leave(tx: Transaction, workspace: Workspace) -> Workspace:
            if workspace.state is State.PREPARING:
                await self._keep_reference(tx, workspace)
                await release_snapshot(tx, run.id)
                step = Step.ABORT
            elif error is None:
                step = Step.FROZEN if workspace.frozen else Step.STOPPED
            else:
                step = Step.NOT_STOPPED if nothing_stopped else Step.WAKE
            workspace = tx.step(workspace, step)
            if step is not Step.WAKE and not self._stop_unclear:
                workspace = replace(workspace, sleep=replace(workspace.sleep, stop_sent_at=None))
            if error is None:
                return replace(workspace, totals=workspace.totals.counting(run))
            if workspace.state is State.AWAKE and len(run.receipts) > 1:
                workspace = workspace.doubted(tx.now)  # The runtime has had a hand in it.
            return workspace.sleep_failed(tx.now, error) if run.failure else self._deferred(workspace, error)

        await self._claimed.write(run, leave)

    def _deferred(self, workspace: Workspace, error: Exception) -> Workspace:
        """Being busy costs no attempt, but the next one must not come at once."""
        now, policy = self._clock.now(), self._claimed.policy
        if isinstance(error, Busy):
            pause = max(min(policy.recheck, policy.idle_after), SECOND, error.retry_after)
            return replace(workspace, sleep_backoff=workspace.sleep_backoff.ending_at(now + pause))
        verdict = error.verdict if isinstance(error, SleepRefused) else None
        if verdict and not verdict.idle and workspace.evidence_version == self._first_seen:
            return workspace.deferred(Deferral(verdict.reason, retry_at(workspace, verdict, now, policy)))
        return workspace


@asynccontextmanager
async def gated(claimed: ClaimedRun, reader: Reader, flush: Flush | None = None) -> AsyncIterator[Gates]:
    """Hold the claim around a sleep routine, and record its end from the way that the block is left."""
    gates = Gates(claimed, reader, flush)
    try:
        async with claimed.renewing():
            yield gates
    except ClaimLost:
        raise
    except Exception as error:
        await gates.end(error)
        raise
    await gates.end(None)
