"""The workspace record: what sleeps, and all that is needed to decide about it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pydantic import ConfigDict

from idleness.decisions.classifier import Evidence, classify_session_idleness, combine, lease_blockers
from idleness.decisions.depth import DepthChoice, DepthReason, choose_depth, kept_awake, may_freeze
from idleness.decisions.losing import Lost, at_risk, idle_at, lost_by_a_stop
from idleness.decisions.verdict import Blocker, Reason, Verdict
from idleness.durations import Duration, Instant
from idleness.errors import Cause
from idleness.evidence import occupants
from idleness.evidence.ledger import worked
from idleness.evidence.session import Activity, Session, work_clock
from idleness.policy import Policy
from idleness.records.attachments import Attachment, session_of
from idleness.records.backoff import SLEEP_DELAYS, WAKE_DELAYS, Backoff
from idleness.records.custody import Custody
from idleness.records.latest_sleep import LatestSleep
from idleness.records.life import Life
from idleness.records.local_proxy import LocalProxy
from idleness.records.open_usage import OpenUsage
from idleness.records.registration import WorkspaceRegistration
from idleness.records.reminders import Deferral, Reminders, Rousing
from idleness.records.runs import Trigger
from idleness.records.runtime_facts import Ability, RuntimeFacts
from idleness.records.schedule import Attention, Schedule
from idleness.records.sleep_totals import SleepTotals
from idleness.records.states import DEMANDS, Demand, DemandStep, State, WorkspaceStage
from idleness.values import CAMEL_CASE, Value, replace


@dataclass(frozen=True, slots=True)
class TaskEvidence:
    """What the lookups found for one session."""

    child_work: Sequence[Blocker] | None
    done: bool
    ended_at: Instant | None


@dataclass(frozen=True)
class Workspace(Value):
    """An agent process, a container or a VM. It sleeps when all its sessions are idle."""

    # One that a migration had to leave in an older form must not read as awake, and without its snapshot.
    __pydantic_config__ = CAMEL_CASE | ConfigDict(extra="forbid")

    id: str
    owner: str
    runtime: str
    created_at: Instant

    # Only the tables of `idleness.records.states` move these.
    state_since: Instant
    stage: WorkspaceStage = WorkspaceStage.AWAKE
    demand: Demand = Demand.NONE

    # The evidence.
    sessions: Mapping[str, Session] = field(default_factory=dict)
    own: Session = field(default_factory=Session)
    """The ledger of what belongs to no session: holds, registration and wakes."""
    evidence_version: int = 0
    """Grows with work and with changes to children and waits. Heartbeats leave it alone."""

    # What a proxy knows.
    proxy: LocalProxy | None = None
    attachments: Mapping[str, Attachment] = field(default_factory=dict)

    registration: WorkspaceRegistration = field(default_factory=WorkspaceRegistration)
    custody: Custody = field(default_factory=Custody)
    runtime_facts: RuntimeFacts = field(default_factory=RuntimeFacts)
    life: Life = field(default_factory=Life)
    sleep: LatestSleep = field(default_factory=LatestSleep)
    sleep_backoff: Backoff = field(default_factory=Backoff)
    wake_backoff: Backoff = field(default_factory=Backoff)
    """Of wakes and deliveries."""
    totals: SleepTotals = field(default_factory=SleepTotals)
    reminders: Reminders = field(default_factory=Reminders)
    schedule: Schedule = field(default_factory=Schedule)

    ended_at: Instant | None = None
    """When its owner went away for good, as a proxy does."""
    version: int = 0
    usage: OpenUsage = field(default_factory=OpenUsage)

    # A store finds and counts workspaces by these seven: see `idleness.records.queries.INDEXED`.

    @property
    def state(self) -> State:
        return self.stage.state

    @property
    def reason(self) -> Reason | None:
        return self.schedule.reason

    @property
    def attention(self) -> Attention | None:
        return self.schedule.attention

    @property
    def sleep_at(self) -> Instant | None:
        return self.schedule.sleep_at

    @property
    def tend_at(self) -> Instant | None:
        return self.schedule.tend_at

    @property
    def slept_for(self) -> Duration:
        return self.totals.slept_for

    @property
    def group_name(self) -> str | None:
        """Its engine's labels come before its registration."""
        seen = self.runtime_facts.seen
        return (seen.group if seen and seen.group is not None else self.registration.group) or None

    @property
    def frozen(self) -> bool:
        return self.stage.frozen

    @property
    def wake_owed(self) -> bool:
        return self.demand.wakes

    @property
    def missing(self) -> bool:
        seen = self.runtime_facts.seen
        return seen is not None and seen.missing_since is not None

    @property
    def cause(self) -> Cause | None:
        """Why its wakes or its sleeps are failing, if its runtime has said."""
        return next((each.cause for each in (self.wake_backoff, self.sleep_backoff) if each.failures), None)

    @property
    def woken(self) -> bool:
        """Whether a request for a wake has been met."""
        return self.state is State.AWAKE and not self.wake_owed and not self.missing

    @property
    def needs_wake(self) -> bool:
        """A wake that is owed during a sleep waits until that has ended, one way or the other."""
        state = self.state
        return state is State.WAKING or (self.wake_owed and state in (State.ASLEEP, State.AWAKE))

    @property
    def has_resident(self) -> bool:
        return any(each.resident is not None for each in self.attachments.values())

    @property
    def resident_user(self) -> str | None:
        return next((each.user for each in self.attachments.values() if each.resident is not None), None)

    def can(self, ability: Ability) -> bool:
        return ability in self.runtime_facts.abilities

    def life_ends_at(self, policy: Policy) -> Instant | None:
        return self.life.ends_at(self.state_since, policy)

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
        grounds = {
            DepthReason.MAX_AWAKE: now >= (self.hurry_at(policy) or now + 1),
            DepthReason.MAX_FROZEN: self.demand.stops,
            DepthReason.OPEN_TURN: any(each.turn_open for each in sessions),  # Only a stop answers it.
        }
        return choose_depth(
            policy,
            self.can(Ability.FREEZE),
            at_risk(sessions, now, policy),
            stop_for=next((ground for ground, applies in grounds.items() if applies), None),
            forced=trigger.forced,
        )

    def lost_by_a_stop(self, now: Instant, policy: Policy) -> tuple[Lost, ...]:
        return lost_by_a_stop(self.sessions.values(), now, policy)

    def verdict(
        self,
        now: Instant,
        policy: Policy,
        tasks: Mapping[str, TaskEvidence] | None = None,
        *,
        requested: bool = False,
        resumed_at: Instant | None = None,
        group_is_silent: bool = False,
    ) -> Verdict:
        """Classify every session. Without `tasks` it sees no children, so it is good for scheduling only.

        For `group_is_silent`, see `idleness.records.groups`.
        """
        # Its prompts come through the service, or it only serves its group, as a database does.
        only_serves = (
            self.group_name and self.can(Ability.ENTER) and not (group_is_silent or self.metered_sessions)
        )
        is_silent_when_idle = only_serves or self.can(Ability.ATTACH)
        blockers = list(lease_blockers(self.own, now, policy, resumed_at)) if self.sessions else []
        losses = at_risk(self.sessions.values(), now, policy, resumed_at)
        freezes = may_freeze(policy, self.can(Ability.FREEZE), losses)
        work_at, hurry_at = work_clock(self.own, now, policy), self.hurry_at(policy)
        verdicts = []
        for name, session in (self.sessions or {"": self.own}).items():
            if session.activity is None and is_silent_when_idle and not self.runtime_facts.is_opaque:
                session = replace(session, activity=Activity.IDLE)
            elif name == occupants.SESSION and len(self.sessions) == 1 and not is_silent_when_idle:
                session = replace(session, activity=None)  # Its entrypoint may be an agent that is at work.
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
        if losses and not freezes:
            quiet_at = idle_at([self.own, *self.sessions.values()], now, policy)
            at_work = bool(blockers) or any(each.reason.holds for each in verdicts)
            kept = kept_awake(losses, quiet_at, now, policy)
            blockers += [each for each in kept if each.reason is Reason.CANNOT_REOPEN or not at_work]
        if len(verdicts) == 1 and not blockers and not self.own.leases:
            return verdicts[0]
        verdict = combine(verdicts, blockers)
        holds = (lease.lapse(now, policy) for lease in self.own.leases.values() if self.sessions)
        return replace(verdict, lapsed=(*verdict.lapsed, *filter(None, holds)))

    def slept_by(self, now: Instant) -> Duration:
        """Its time asleep, counting the present sleep."""
        return self.slept_for + (max(0, now - self.state_since) if self.state is State.ASLEEP else 0)

    @property
    def metered_sessions(self) -> Mapping[str, Session]:
        """Not a resident's. It measures its agents' processes, and its own work is no progress for them."""
        watched = {*map(session_of, self.attachments)}
        return {name: each for name, each in self.sessions.items() if name not in watched}

    @property
    def proxies_spoke_at(self) -> tuple[Instant, ...]:
        """When each proxy that reports on it from outside last did. A sleep leaves only its last work."""
        sessions = self.metered_sessions.values()
        times = (
            each.heard.at or each.work_at for each in sessions if each.heard and each.heard.epoch is not None
        )
        return tuple(filter(None, times))

    def with_session(self, name: str, session: Session, now: Instant) -> "Workspace":
        before = self.sessions.get(name) or Session()
        changed = replace(self, sessions={**self.sessions, name: session})
        if session.version == before.version:
            return changed if session.losses == before.losses else changed.disturbed()
        if self.down_by_others and not _began_work(before, session):
            return changed.disturbed()  # Late word of earlier work must not undo what somebody did since.
        return changed._worked(now, prompted=session.prompted_at != before.prompted_at)

    @property
    def down_by_others(self) -> bool:
        """It was stopped or paused outside, and its runtime will tell if it runs again."""
        ours = self.sleep.choice is not None and self.sleep.choice.ground is not DepthReason.OUTSIDE
        return self.state is State.ASLEEP and not ours and self.can(Ability.INSPECT)

    def with_own(self, own: Session, now: Instant) -> "Workspace":
        changed = replace(self, own=own)
        return changed if own.version == self.own.version else changed._worked(now, prompted=True)

    def disturbed(self, at: Instant | None = None) -> "Workspace":
        """The evidence changed, and with `at` the work clock moved, but nothing in the workspace must run."""
        return replace(
            self,
            own=self.own if at is None else worked(self.own, at),
            evidence_version=self.evidence_version + 1,
            reminders=self.reminders.with_deferral(None),
        )

    def demanding(self, step: DemandStep) -> "Workspace":
        demand = DEMANDS[self.demand].get(step)
        return replace(self, demand=demand) if demand else self

    def wanted(self, now: Instant) -> "Workspace":
        """Somebody needs it awake, and for a whole idle interval."""
        used = self.with_own(worked(self.own, now), now)._rousing(Rousing.WAKE)
        return used if self.state is State.AWAKE else used.demanding(DemandStep.OWE_WAKE)

    def doubted(self, now: Instant) -> "Workspace":
        """It may not be in the state that is recorded, so ask its runtime if that can tell."""
        return replace(self, runtime_facts=self.runtime_facts.doubted(now))

    def deferred(self, deferral: Deferral | None) -> "Workspace":
        return replace(self, reminders=self.reminders.with_deferral(deferral))

    def sleep_failed(self, now: Instant, error: Exception | None = None) -> "Workspace":
        return replace(self, sleep_backoff=self.sleep_backoff.failed(now, error, SLEEP_DELAYS))

    def wake_failed(self, now: Instant, error: Exception) -> "Workspace":
        return replace(self, wake_backoff=self.wake_backoff.failed(now, error, WAKE_DELAYS))

    def forgiven(self) -> "Workspace":
        """Without its failures and their back-off."""
        return replace(self, sleep_backoff=Backoff(), wake_backoff=Backoff())

    def _worked(self, now: Instant, *, prompted: bool) -> "Workspace":
        used = replace(self.disturbed(), totals=self.totals.observed_wake(now, prompted=prompted))
        used = used.demanding(DemandStep.END_STOP)
        if self.state.running:
            return used._rousing(Rousing.WORK)
        return used.demanding(DemandStep.OWE_WAKE)._rousing(Rousing.WAKE)

    def _rousing(self, rousing: Rousing) -> "Workspace":
        if self.group_name is None or self.reminders.rousing is Rousing.WAKE:
            return self
        return replace(self, reminders=replace(self.reminders, rousing=rousing))


def _began_work(before: Session, after: Session) -> bool:
    turn = after.turn_open and after.turn_started_at != before.turn_started_at
    return turn or not after.leases.keys() <= before.leases.keys()
