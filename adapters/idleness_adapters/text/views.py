"""What the API, runtimes and `--json` show. A stored workspace, task or wait is never shown as it is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import starmap
from typing import Self

from idleness.controller.claims import unanswered_since
from idleness.decisions.depth import Depth, DepthChoice
from idleness.decisions.verdict import Verdict
from idleness.durations import Duration, Instant, earliest
from idleness.errors import Cause
from idleness.evidence.processes import Detached
from idleness.evidence.session import Activity
from idleness.policy import Overrides, Policy
from idleness.records.attachments import SURROUNDINGS
from idleness.records.chores import forced_at
from idleness.records.outlook import Hindrance, Outlook, foresee
from idleness.records.runs import Kind
from idleness.records.runtime_facts import Seen
from idleness.records.schedule import Attention
from idleness.records.sleep_totals import Observed
from idleness.records.states import State
from idleness.records.tasks import Task, TaskStatus
from idleness.records.waits import Condition, Outcome, Wait
from idleness.records.workspace import Workspace
from idleness.values import Value


@dataclass(frozen=True)
class SessionView(Value):
    id: str
    task_id: str | None
    activity: Activity | None
    work_at: Instant | None


@dataclass(frozen=True)
class HoldView(Value):
    key: str
    since: Instant
    until: Instant
    """For a hold that is being renewed: when it expires if the renewals stop."""
    timed: bool


@dataclass(frozen=True)
class Holds(Value):
    """A workspace's live holds. Its own token may read this much."""

    holds: tuple[HoldView, ...]
    state: State
    renew_every: Duration
    now: Instant

    @classmethod
    def of(cls, workspace: Workspace, base: Policy, now: Instant) -> Self:
        policy = base.overridden(workspace.registration.policy)
        holds = tuple(
            HoldView(key, lease.opened_at, lease.ends_at(policy), lease.until is not None)
            for key, lease in workspace.own.leases.items()
            if lease.is_live(now, policy)
        )
        return cls(holds, workspace.state, policy.renew_every, now)


@dataclass(frozen=True)
class Alarm(Value):
    key: str
    at: Instant


@dataclass(frozen=True)
class AttachmentView(Value):
    """An agent that the gateway has run."""

    agent: str
    running: bool
    """Also if it is frozen."""
    connected: bool
    replica: str
    """The machine whose service last heard from it."""
    clients: int


@dataclass(frozen=True)
class MemberView(Value):
    """Another workspace of the same group."""

    id: str
    state: State
    cannot_wake: bool
    """It is missing, or it is down and its last wake failed."""
    cause: Cause | None
    """Of that, if its runtime has said."""

    @classmethod
    def of(cls, member: Workspace) -> Self:
        if member.missing:
            return cls(member.id, member.state, True, Cause.MISSING)
        failing = member.wake_backoff.failures > 0 and not member.state.running
        return cls(member.id, member.state, failing, member.wake_backoff.cause if failing else None)


@dataclass(frozen=True)
class TaskView(Value):
    id: str
    status: TaskStatus
    parent_id: str | None
    workspace_id: str | None
    created_at: Instant | None
    ended_at: Instant | None

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(task.id, task.status, task.parent_id, task.workspace_id, task.created_at, task.ended_at)


@dataclass(frozen=True)
class WaitView(Value):
    id: str
    session_id: str
    key: str
    tasks: tuple[str, ...]
    condition: Condition
    deadline: Instant
    outcome: Outcome | None
    ended: Mapping[str, TaskStatus]

    @classmethod
    def of(cls, wait: Wait) -> Self:
        terms = wait.session_id, wait.key, wait.tasks, wait.condition, wait.deadline
        return cls(wait.id, *terms, wait.outcome, wait.ended)


@dataclass(frozen=True, kw_only=True)
class WorkspaceView(Value):
    id: str
    name: str | None
    state: State
    state_since: Instant
    dormant: bool
    """It is asleep, or on its way there or back. It is not dead: other reapers must leave it alone."""
    ended: bool
    """Its proxy has exited."""
    verdict: Verdict
    attention: Attention | None
    run_id: str | None
    """The run that is live or queued."""
    wake_owed: bool
    runtime: str
    labels: Mapping[str, str]
    policy: Overrides
    """The settings in force."""
    sessions: tuple[SessionView, ...]
    holds: tuple[HoldView, ...]
    snapshot: str | None
    sleeps: int
    slept_for: Duration
    observed: Observed | None
    """In observe mode: the sleeps that it would have made."""
    now: Instant
    cause: Cause | None = None
    """What stands in the way of its wakes or its sleeps, if its runtime has said."""
    bad_labels: Mapping[str, str] = field(default_factory=dict)
    forced_at: Instant | None = None
    """When `max_awake` will force it to sleep."""
    detached: tuple[Detached, ...] = ()
    """The processes that a sleep leaves running."""
    attachments: tuple[AttachmentView, ...] = ()
    depth: Depth | None = None
    """Of the sleep that it is in."""
    choice: DepthChoice | None = None
    """Why it has that depth or, while it runs, how it would sleep now."""
    stops_at: Instant | None = None
    """If it is frozen: when it will be stopped."""
    alarms: tuple[Alarm, ...] = ()
    """The first to ring comes first."""
    timer_at: Instant | None = None
    """When the first of its agents' own timers rings."""
    agent: str | None = None
    folder: str | None = None
    in_terminal: bool = False
    """Its agent runs under `idleness term`."""
    memory: int | None = None
    """The bytes that a proxy's agent holds now, if it is on this machine."""
    memory_awake: int | None = None
    """What it held just before its sleep."""
    memory_freed: int | None = None
    """How much of that its sleep is known to have given back."""
    hindrances: tuple[Hindrance, ...] = ()
    """Why it stays awake even once it is idle."""
    sleeps_at: Instant | None = None
    """When its next sleep is due, unless something holds or hinders it."""
    sleep_failures: int = 0
    """In a row."""
    wake_failures: int = 0
    """Of wakes and deliveries, in a row."""
    wakes_at: Instant | None = None
    """After such a failure: when the next attempt is due, if there will be one."""
    losses: int
    """How many stops, crashes and exits have ended work, or lost some state."""
    sleep_asked: bool = False
    """A sleep has been asked for, and its owner has yet to begin it."""
    unanswered_since: Instant | None = None
    """When its owner should have taken up, or gone on with, the run that is queued or live."""
    group: str | None = None
    members: tuple[MemberView, ...] = ()
    """The rest of its group."""
    not_kept: str | None = None
    """A folder that somebody works in, and that a stop would lose."""
    opaque: bool = False
    """The service has tried to look inside it, and cannot."""

    @property
    def may_sleep(self) -> bool:
        """Whether its verdict has any bearing."""
        return self.state.running and self.cause is not Cause.MISSING

    @classmethod
    def of(
        cls, workspace: Workspace, verdict: Verdict, base: Policy, now: Instant, *, paused: bool = False
    ) -> Self:
        policy, ended = base.overridden(workspace.registration.policy), workspace.ended_at is not None
        seen = workspace.runtime_facts.seen or Seen()
        running, proxy = workspace.state.running, workspace.proxy
        hazard = None if policy.allow_degraded else workspace.runtime_facts.hazard
        outlook = Outlook() if ended else foresee(workspace, verdict, now, policy, paused=paused)
        owed = workspace.needs_wake or workspace.reminders.waits_at is not None
        observed, wakes = workspace.totals.observed, workspace.wake_backoff
        alarms = sorted(starmap(Alarm, workspace.reminders.alarms.items()), key=lambda each: each.at)
        choice = workspace.choose_depth(now, policy) if running else workspace.sleep.choice
        asleep = workspace.state is State.ASLEEP and not ended
        return cls(
            id=workspace.id,
            name=workspace.registration.name,
            state=workspace.state,
            state_since=(workspace.sleep.asleep_since if asleep else None) or workspace.state_since,
            dormant=workspace.state is not State.AWAKE and not ended and not workspace.missing,
            ended=ended,
            verdict=verdict,
            attention=workspace.attention,
            run_id=workspace.custody.run_id,
            wake_owed=workspace.wake_owed,
            runtime=workspace.runtime,
            labels=workspace.registration.labels,
            group=workspace.group_name,
            not_kept=workspace.runtime_facts.not_kept,
            opaque=workspace.runtime_facts.is_opaque,
            policy=policy.model_dump(mode="json"),
            sessions=tuple(
                SessionView(name, session.task_id, session.activity, session.work_at)
                for name, session in workspace.sessions.items()
            ),
            holds=Holds.of(workspace, base, now).holds,
            snapshot=workspace.sleep.snapshot,
            sleeps=workspace.totals.sleeps,
            slept_for=workspace.slept_for if ended else workspace.slept_by(now),
            observed=observed if policy.observe or observed.sleeps else None,
            now=now,
            cause=Cause.MISSING if workspace.missing else workspace.cause or hazard,
            detached=workspace.proxy.detached if workspace.proxy else (),
            losses=workspace.totals.losses,
            sleep_asked=workspace.custody.queued_for(Kind.SLEEP) is not None,
            unanswered_since=unanswered_since(workspace, now),
            attachments=tuple(
                AttachmentView(name, each.running, each.clients > 0, each.heard_by, each.clients)
                for name, each in workspace.attachments.items()
                if name != SURROUNDINGS
            ),
            depth=None if running or ended else Depth.FROZEN if workspace.frozen else Depth.STOPPED,
            choice=choice,
            stops_at=outlook.stops_at,
            alarms=() if ended else tuple(alarms),
            timer_at=earliest(*workspace.timers(now, policy)),
            agent=proxy.agent if proxy else None,
            folder=proxy.folder if proxy else None,
            in_terminal=bool(proxy and proxy.in_terminal),
            memory_awake=None if proxy is None or running or ended else proxy.memory_awake,
            bad_labels=seen.bad_labels,
            forced_at=None if ended else forced_at(workspace, now, policy),
            hindrances=outlook.hindrances,
            sleeps_at=outlook.sleeps_at,
            sleep_failures=workspace.sleep_backoff.failures,
            wake_failures=wakes.failures,
            wakes_at=(wakes.until or now) if wakes.failures and owed else None,
        )
