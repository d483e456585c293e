"""The workspace record: what sleeps, and all that is needed to decide about it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from idleness.decisions.classifier import Evidence, classify_session_idleness, combine, lease_blockers
from idleness.decisions.depth import Depth, DepthChoice, DepthReason, Loss, Stakes, choose_depth, may_freeze
from idleness.decisions.verdict import Blocker, Reason, Verdict
from idleness.durations import Duration, Instant, earliest
from idleness.errors import Cause
from idleness.evidence.effort import Meter
from idleness.evidence.ledger import fold, worked
from idleness.evidence.processes import Detached
from idleness.evidence.session import Activity, Heard, Session, work_clock
from idleness.policy import Overrides, Policy
from idleness.records.parts import Attachment, Attention, Claim, Deferral, LocalProxy, Observed, Queued, Seen
from idleness.records.runs import Trigger
from idleness.records.states import State, Step, after
from idleness.signals import AgentEnded
from idleness.values import Value, replace


@dataclass(frozen=True, slots=True)
class TaskEvidence:
    """What the lookups found for one session."""

    child_work: Sequence[Blocker] | None
    done: bool
    ended_at: Instant | None


@dataclass(frozen=True)
class Workspace(Value):
    """An agent process, a container or a VM. It sleeps when all its sessions are idle."""

    id: str
    owner: str
    runtime: str
    created_at: Instant
    state_since: Instant
    state: State = State.AWAKE
    name: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    policy: Overrides = field(default_factory=dict)
    """Overrides of its owner's policy."""
    token_hash: str | None = None
    ended_at: Instant | None = None
    """When its owner went away for good, as a proxy does."""

    sessions: Mapping[str, Session] = field(default_factory=dict)
    own: Session = field(default_factory=Session)
    """The ledger of what belongs to no session: holds, registration and wakes."""
    cannot_reopen: bool = False
    evidence_version: int = 0
    """Grows with work and with changes to children and waits. Heartbeats leave it alone."""

    claim: Claim | None = None
    fence: int = 0
    """The token of the latest claim."""
    queued: Queued | None = None
    wake_owed: bool = False
    """While it is recorded as awake: somebody wants it, and its runtime has yet to confirm that it runs."""
    snapshot_id: str | None = None
    snapshot: str | None = None
    """The runtime's reference to the snapshot that a wake will use."""
    sleep_failures: int = 0
    wake_failures: int = 0
    """Failed wakes and deliveries in a row."""
    sleep_after: Instant | None = None
    wake_after: Instant | None = None
    deferral: Deferral | None = None
    waits_at: Instant | None = None
    """When its waits next need looking at."""
    keepalive_at: Instant | None = None

    awake_since: Instant | None = None
    """What `state_since` was before the last sleep began, and is again if that stops nothing."""
    sleeps: int = 0
    slept_for: Duration = 0
    """Not counting the present sleep."""
    observed: Observed = Observed()  # noqa: RUF009 (it is frozen)

    # `idleness.records.due` derives these on every write.
    reason: Reason | None = None
    blocked_since: Instant | None = None
    attention: Attention | None = None
    sleep_at: Instant | None = None
    tend_at: Instant | None = None

    version: int = 0

    _: KW_ONLY
    fence_base: int = 0
    """Lifts our tokens above one that the runtime had from another database."""
    stop_sent_at: Instant | None = None
    """Set while a stop may still land. Only a wake's newer token rules that out."""
    sleep_cause: Cause | None = None
    wake_cause: Cause | None = None

    inspectable: bool = False
    """Its runtime has `inspect`."""
    inspect_at: Instant | None = None
    """Set while the recorded state is in doubt."""
    seen: Seen | None = None
    reporting_asleep: bool = False
    meter: Meter | None = None
    """None unless its runtime has `measure`."""

    started_at: Instant | None = None
    """When its present life began, if that is not `state_since`."""
    outlived: bool = False
    """In this life, a sleep has been forced for `max_awake`."""
    detached: tuple[Detached, ...] = ()
    """The processes under a proxy that a sleep leaves running."""
    attachable: bool = False
    """Its runtime has `attach`. Its prompts then come through the service, so silence is idleness."""
    attachments: Mapping[str, Attachment] = field(default_factory=dict)
    written_at: Instant | None = None
    has_freeze: bool = False
    """Its runtime has `freeze`."""
    stakes: Stakes | None = None
    choice: DepthChoice | None = None
    """That of the sleep that it is in, from its last gate until the wake."""
    thawed_to_stop: bool = False
    """It was woken only to be stopped, and there has been no work since."""
    alarms: Mapping[str, Instant] = field(default_factory=dict)
    resident: LocalProxy | None = None

    @property
    def frozen(self) -> bool:
        return self.choice is not None and self.choice.depth is Depth.FROZEN

    @property
    def missing(self) -> bool:
        return self.seen is not None and self.seen.missing_since is not None

    @property
    def cause(self) -> Cause | None:
        """Why its wakes or its sleeps are failing, if its runtime has said."""
        return self.wake_cause if self.wake_failures else self.sleep_cause if self.sleep_failures else None

    @property
    def woken(self) -> bool:
        """Whether a request for a wake has been met."""
        return self.state is State.AWAKE and not self.wake_owed and not self.missing

    @property
    def attached_until(self) -> Instant | None:
        """When the first of its attachments will expire, unless it is renewed."""
        return earliest(*(each.expires_at for each in self.attachments.values()))

    def life_ends_at(self, policy: Policy) -> Instant | None:
        return (self.started_at or self.state_since) + policy.max_awake if policy.max_awake else None

    def hurry_at(self, policy: Policy) -> Instant | None:
        ends_at = self.life_ends_at(policy)
        return ends_at and ends_at - policy.max_awake // 10

    def timers(self, now: Instant, policy: Policy) -> list[Instant]:
        """When each of its agents' pending timers rings."""
        leases = (lease for session in self.sessions.values() for lease in session.leases.values())
        return [each.rings_at for each in leases if each.rings_at and each.as_alarm().is_live(now, policy)]

    def choose_depth(self, now: Instant, policy: Policy, trigger: Trigger = Trigger.DUE) -> DepthChoice:
        """Of a sleep that began now."""
        sessions = self.sessions.values()
        losses = {
            Loss.CONVERSATION: self.cannot_reopen or any(each.cannot_reopen_at for each in sessions),
            Loss.TIMER: self.timers(now, policy),
        }
        grounds = {
            DepthReason.MAX_AWAKE: now >= (self.hurry_at(policy) or now + 1),
            DepthReason.OPEN_TURN: any(
                each.turn_open for each in sessions
            ),  # Only a stop answers its client.
            DepthReason.MAX_FROZEN: self.thawed_to_stop,
        }
        return choose_depth(
            policy,
            self.has_freeze,
            self.stakes,
            [loss for loss, applies in losses.items() if applies],
            stop_for=next((ground for ground, applies in grounds.items() if applies), None),
            forced=trigger.forced,
        )

    def verdict(
        self,
        now: Instant,
        policy: Policy,
        tasks: Mapping[str, TaskEvidence] | None = None,
        *,
        requested: bool = False,
        resumed_at: Instant | None = None,
    ) -> Verdict:
        """Classify every session. Without `tasks` it sees no children, so it is good for scheduling only."""
        blockers = list(lease_blockers(self.own, now, policy, resumed_at)) if self.sessions else []
        freezes = may_freeze(policy, self.has_freeze, self.stakes)
        if self.cannot_reopen and not freezes:
            blockers.append(Blocker(Reason.CANNOT_REOPEN, "agent", self.created_at))
        work_at, hurry_at = work_clock(self.own, now, policy), self.hurry_at(policy)
        verdicts = []
        for name, session in (self.sessions or {"": self.own}).items():
            if self.attachable and session.activity is None:
                session = replace(session, activity=Activity.IDLE)
            hint = TaskEvidence((), session.task_ended_at is not None, session.task_ended_at)
            task = tasks.get(name, hint) if tasks else hint
            evidence = Evidence(
                session,
                task.child_work,
                task.done,
                task.ended_at,
                work_at,
                requested,
                resumed_at,
                hurry_at,
                freezes,
            )
            verdict = classify_session_idleness(evidence, now, policy)
            if tasks is not None and name:
                verdict = replace(verdict, blockers=tuple(replace(b, session=name) for b in verdict.blockers))
            verdicts.append(verdict)
        if len(verdicts) == 1 and not blockers and not self.own.leases:
            return verdicts[0]
        verdict = combine(verdicts, blockers)
        holds = (lease.lapse(now, policy) for lease in self.own.leases.values() if self.sessions)
        return replace(verdict, lapsed=(*verdict.lapsed, *filter(None, holds)))

    def slept_by(self, now: Instant) -> Duration:
        """Its time asleep, counting the present sleep."""
        return self.slept_for + (max(0, now - self.state_since) if self.state is State.ASLEEP else 0)

    def with_session(self, name: str, session: Session, now: Instant) -> "Workspace":
        before = self.sessions.get(name) or Session()
        changed = replace(self, sessions={**self.sessions, name: session})
        if session.version == before.version:
            return changed
        return changed._worked(now, prompted=session.prompted_at != before.prompted_at)

    def with_own(self, own: Session, now: Instant) -> "Workspace":
        changed = replace(self, own=own)
        return changed if own.version == self.own.version else changed._worked(now, prompted=True)

    def disturbed(self, at: Instant | None = None) -> "Workspace":
        """The evidence changed, and with `at` the work clock moved, but nothing in the workspace must run."""
        own = self.own if at is None else worked(self.own, at)
        return replace(self, own=own, evidence_version=self.evidence_version + 1, deferral=None)

    def wanted(self, now: Instant) -> "Workspace":
        """Somebody needs it awake, and for a whole idle interval."""
        owed = self.wake_owed or self.state is not State.AWAKE
        return replace(self.with_own(worked(self.own, now), now), wake_owed=owed)

    def doubted(self, now: Instant) -> "Workspace":
        """It may not be in the state that is recorded, so ask its runtime if that can tell."""
        return replace(self, inspect_at=self.inspect_at or now) if self.inspectable else self

    def forgiven(self) -> "Workspace":
        """Without its failures and their back-off."""
        return replace(self, sleep_failures=0, wake_failures=0, sleep_after=None, wake_after=None)

    def _worked(self, now: Instant, *, prompted: bool) -> "Workspace":
        return replace(
            self,
            evidence_version=self.evidence_version + 1,
            deferral=None,
            thawed_to_stop=False,
            wake_owed=self.wake_owed or not self.state.running,
            observed=self.observed.ended(now, prompted=prompted),
        )

    def step(self, step: Step, now: Instant, policy: Policy) -> "Workspace":
        """Take one step of the state table, with all that the new state implies."""
        state = after(self.state, step)
        moved = self
        if state is not self.state:
            moved = replace(self, state=state, state_since=now, slept_for=self.slept_by(now))
        if self.state is State.AWAKE:
            moved = replace(moved, started_at=self.started_at or self.state_since)
        if step is Step.PREPARE:
            moved = replace(moved, awake_since=self.state_since)
        if step in (Step.ABORT, Step.NOT_STOPPED):
            moved = replace(moved, state_since=self.awake_since or now)
        if step in (Step.WOKEN, Step.STARTED_OUTSIDE):
            moved = moved.disturbed(None if self.thawed_to_stop else now)
            moved = replace(moved, wake_failures=0, wake_after=None, stop_sent_at=None)
        if step is Step.STOPPED:
            moved = replace(moved, sleeps=self.sleeps + 1, sleep_failures=0, sleep_after=None)
        if step is Step.STARTED_OUTSIDE:
            moved = replace(moved, started_at=now, outlived=False)
        # One that is missing may only have lost its label, and still be frozen or at work.
        unseen = step is Step.STILL_ASLEEP and self.missing
        found_down = step is Step.STILL_ASLEEP or (step is Step.STOPPED_OUTSIDE and self.frozen)
        if state is State.AWAKE or (found_down and not unseen):
            moved = replace(moved, choice=None)
        if state is State.ASLEEP:
            moved = replace(moved, thawed_to_stop=False)
        if not state.running:
            moved = replace(moved, seen=self.seen and replace(self.seen, instance=None))
        if state is State.ASLEEP:
            holds = {key: lease for key, lease in self.own.leases.items() if lease.is_live(now, policy)}
            moved = replace(
                moved if moved.frozen or unseen else moved._life_ended(now, policy),
                own=replace(self.own, leases=holds),
            )
        elif self.state is State.ASLEEP and not self.thawed_to_stop:
            moved = replace(moved, sessions={name: _unheard(each) for name, each in self.sessions.items()})
        # A sleep that was called off may have stopped it all the same, so that is no proof of a wake.
        called_off = step in (Step.ABORT, Step.NOT_STOPPED)
        if (state is State.AWAKE and not (called_off and self.inspectable)) or step is Step.STILL_ASLEEP:
            moved = replace(moved, wake_owed=False)
        return replace(moved, reporting_asleep=False)

    def _life_ended(self, now: Instant, policy: Policy) -> "Workspace":
        sessions = {name: fold(each, AgentEnded(), now, policy) for name, each in self.sessions.items()}
        return replace(self, sessions=sessions, started_at=None, outlived=False, meter=self.meter and Meter())


def _unheard(session: Session) -> Session:
    """We count its turns and leases as ended, but a machine that was only frozen goes on with them.

    So from the wake on, what its reporter says is news, even if it has said the same before.
    """
    heard = session.heard
    if heard is None:
        return session
    afresh = Heard(epoch=heard.epoch, sequence=heard.sequence, retired=heard.retired, work_clock=-1)
    return replace(session, heard=afresh)
