"""An agent: it works, and reports that over a bad network.

Its work is *accepted* once the service has answered a report of it, and not with "too late". From then it
is protected for one `lease`, unless it has made no progress for the `ceiling` (for a turn, `stale_turn`).
A job whose process is seen needs no progress, and state is protected for `max_frozen` after the last work.
"""

from dataclasses import dataclass, field

from idleness import NotFound, Report, StoreError
from idleness.durations import HOUR, SECOND
from idleness.evidence.reports import ReportedLease
from idleness.signals import WorkKind
from tests.simulation.clocks import pause
from tests.simulation.world import SKEW, Fault


@dataclass(eq=False)
class Work:
    name: str
    opened_at: int
    progress_at: int
    """By the agent's clock, like `opened_at`."""
    progress_aged: int
    steps: int
    hangs: bool
    kind: WorkKind
    protected_until: int = 0
    needs: dict = field(default_factory=dict)
    """Until when it protects each other member of its group."""

    @property
    def is_turn(self):
        return self.name.startswith("turn")

    @property
    def hung(self):
        return self.hangs and not self.steps


class Agent:
    def __init__(self, world, cluster, machine, session):
        self._world, self._cluster, self._machine, self.session = world, cluster, machine, session
        self._name = f"{machine.id}/{session}"
        self._plain = world.dice.random() < 0.4
        """It sends the plain activity report, which has no epoch, sequence number or leases."""
        self._offset = world.wall + world.dice.choice([-1, 1]) * world.up_to(HOUR)
        self._pace = world.dice.choice([100, 300]) * SECOND
        self._live, self._tasks = [], []
        self._epoch, self._sequence, self._starts, self._cut_off_until = 1, 0, 0, 0
        self._worked, self._worked_at, self._prompted_at = 0, None, None
        self._sees = world.has_state and not self._plain
        self._losses, self._worked_aged, self._kept_until = [], 0, 0

    @property
    def busy(self):
        return any(not work.hung for work in self._live)

    def protected(self):
        return [f"{self.session} {w.name}" for w in self._live if self._world.now < w.protected_until]

    def needing(self, id):
        until = {work: min(work.protected_until, work.needs.get(id, 0)) for work in self._live}
        return [f"{self._name} {work.name}" for work in self._live if self._world.now < until[work]]

    def kept(self):
        """What no stop may end, though a freeze may keep it."""
        jobs = [w.name for w in self._live if w.kind is WorkKind.JOB and self._world.now < w.protected_until]
        return jobs + (self._losses if self._world.aged < self._kept_until else [])

    def stir(self):
        self._tasks.append(self._world.spawn(self._begin_within(3 * SECOND)))

    def start(self):
        self._starts += 1
        if self._worked_at is None:
            # Plain reports are put in order by their times alone, so even the first must have them.
            self._worked_at = self._prompted_at = self._offset + self._world.now
        lives = [self._beat(), self._think(), *map(self._carry_on, self._live)]
        self._tasks = [self._world.spawn(each) for each in lives]

    def halt(self, *, forget, frozen):
        self._kept_until *= frozen
        for task in self._tasks:
            task.cancel()
        for work in self._live:
            work.protected_until = 0
        if forget:
            self._losses = []
            self._live, self._epoch, self._sequence = [], self._epoch + 1, 0
            self._worked, self._worked_at, self._prompted_at = 0, None, None

    async def _beat(self):
        while True:
            self._report()
            await pause(self._world.policy.renew_every)

    async def _think(self):
        while self._world.stormy:
            await self._begin_within(self._pace)

    async def _begin_within(self, duration):
        world = self._world
        await pause(world.up_to(duration))
        if not world.stormy:
            return
        in_turn = any(work.is_turn for work in self._live)
        name = f"{'job' if in_turn or world.dice.random() < 0.5 else 'turn'}{world.tick()}"
        now = self._work(f"begins {name}")
        hangs = world.strikes(Fault.WORK_HANGS, 0.1, self._name)
        kind = WorkKind.OTHER
        if self._sees and name.startswith("job"):
            kind = WorkKind.SERVER if hangs else WorkKind.JOB
        elif self._sees and world.dice.random() < 0.5:
            self._losses = [world.dice.choice(["shell", "mcp_state"])]
        work = Work(name, now, now, world.aged, world.dice.choice([0, 0, 0, 1, 2]), hangs, kind)
        self._live.append(work)
        self._prompted_at = now if work.is_turn else self._prompted_at
        self._report()
        self._tasks.append(world.spawn(self._carry_on(work)))

    async def _carry_on(self, work):
        world = self._world
        longest = 170 if work.kind is WorkKind.JOB else 80  # The first is beyond the ceiling.
        while not work.hung:
            await pause(world.dice.randint(1, world.dice.choice([1, 1, 5, 20, longest]) * SECOND))
            if not work.steps:
                self._live.remove(work)
                self._work(f"ends {work.name}")
                return self._report()
            work.steps -= 1
            work.progress_at, work.progress_aged = self._work(f"advances {work.name}"), world.aged
            self._report()

    def _work(self, what):
        self._world.note(self._name, what)
        self._worked, self._worked_aged = self._world.tick(), self._world.aged
        self._worked_at = max(self._offset + self._world.now, (self._worked_at or 0) + 1)
        return self._worked_at

    def _state(self):
        jobs = [work for work in self._live if not work.is_turn]
        activity = "prompting" if len(jobs) < len(self._live) else "idle"
        if self._plain:
            return Report(
                activity=activity,
                prompt_started_at=self._prompted_at,
                runtime_work_state="active" if jobs else "inactive",
                runtime_work_progress_at=self._worked_at,
            )
        self._sequence += 1
        return Report(
            activity=activity,
            epoch=self._epoch,
            sequence=self._sequence,
            work_clock=self._worked,
            sent_at=self._offset + self._world.now,
            losses=self._losses,
            leases=[
                ReportedLease(
                    key=job.name,
                    source="job",
                    opened_at=job.opened_at,
                    progress_at=job.progress_at,
                    kind=job.kind,
                )
                for job in jobs
            ],
        )

    def _report(self):
        world, name = self._world, self._name
        if world.strikes(Fault.REPORTER_CUT_OFF, 0.04, name):
            self._cut_off_until = world.now + world.dice.randint(10, 120) * SECOND
        if world.now < self._cut_off_until or world.strikes(Fault.REPORT_DROPPED, 0.1, name):
            return
        delays = [world.up_to(70 * SECOND if world.strikes(Fault.REPORT_DELAYED, 0.15, name) else 50)]
        if world.strikes(Fault.REPORT_REPEATED, 0.1, name):
            delays.append(world.up_to(70 * SECOND))
        report, accept = self._state(), self._acceptance()
        for delay in delays:
            world.spawn(self._send(report, delay, accept))

    async def _send(self, report, delay, accept):
        id = self._machine.id
        await pause(delay)
        try:
            accept(await self._cluster.ask(lambda it: it.workspaces.report(id, self.session, report)))
        except (StoreError, NotFound):
            return

    def _acceptance(self):
        """What an answer to a report that is sent now will have promised."""
        world, machine, policy = self._world, self._machine, self._world.policy
        sent, worked, starts, forward = world.now, self._worked, self._starts, world.forward
        told = [(work, work.progress_aged) for work in self._live]
        keeps_until = bool(self._losses) and min(
            world.aged + policy.lease, self._worked_aged + policy.max_frozen
        )

        def accept(answer):
            if starts != self._starts or not machine.running:
                return
            if told or worked > machine.accepted:
                what = ", ".join(work.name for work, _ in told) or "no work"
                verdict = "too late" if answer.too_late else "accepted"
                world.note(self._name, f"report of {what}, sent at {sent / SECOND}: {verdict}", verdict)
            if answer.state.running:
                machine.accepted = max(machine.accepted, worked)
                self._kept_until = max(self._kept_until, keeps_until - 2 * SKEW)
            # A report that a jump of the clock has overtaken can find its lease expired, and so not be late.
            outdated = forward != world.forward and not answer.state.running
            for work, progress in () if answer.too_late or outdated else told:
                left = progress + (policy.stale_turn if work.is_turn else policy.ceiling) - world.aged
                left = policy.lease if work.kind is WorkKind.JOB else left
                work.protected_until = max(work.protected_until, sent + min(policy.lease, left) - 2 * SKEW)
                for other in machine.others if answer.state.running else ():
                    if (state := self._cluster.state_of(other.id)) and state.running:
                        work.needs[other.id] = work.protected_until

        return accept
