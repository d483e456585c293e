"""Taking a step of the state table, with all that it implies for the rest of the record."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from idleness.decisions.depth import Depth, DepthChoice, DepthReason
from idleness.durations import Instant
from idleness.evidence.ledger import fold, without_ended
from idleness.evidence.session import Heard, Session
from idleness.policy import Policy
from idleness.records.backoff import Backoff
from idleness.records.life import Life
from idleness.records.runtime_facts import Ability
from idleness.records.states import DemandStep, State, Step, after
from idleness.records.workspace import Workspace
from idleness.signals import AgentEnded
from idleness.values import replace

Effect: TypeAlias = Callable[[Workspace, Instant, Policy], Workspace]


def stepped(workspace: Workspace, step: Step, now: Instant, policy: Policy) -> Workspace:
    """Raises `Refused` unless the table has this step."""
    stage = after(workspace.stage, step)
    if stage.state is not workspace.state:
        for effect in _ON_LEAVING.get(workspace.state, ()):
            workspace = effect(workspace, now, policy)
        workspace = replace(workspace, state_since=now)
    workspace = replace(workspace, stage=stage, runtime_facts=workspace.runtime_facts.now_in(stage.state))
    for effect in *_ON_STEP.get(step, ()), *_ON_ARRIVING.get(stage.state, ()):
        workspace = effect(workspace, now, policy)
    return workspace


def _remember_since_when(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    since = workspace.state_since
    return replace(
        workspace, life=workspace.life.begun_by(since), sleep=replace(workspace.sleep, awake_since=since)
    )


def _call_off(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    workspace = replace(workspace, state_since=workspace.sleep.awake_since or now)
    # It may have been stopped all the same, so a wake stays owed if its runtime can tell.
    return workspace if workspace.can(Ability.INSPECT) else _end_wake(workspace, now, policy)


def _count_sleep(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    totals = replace(workspace.totals, sleeps=workspace.totals.sleeps + 1)
    return replace(workspace, totals=totals, sleep_backoff=Backoff())


def _count_time_asleep(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    sleep = replace(workspace.sleep, asleep_since=workspace.sleep.asleep_since or workspace.state_since)
    return replace(
        workspace, totals=replace(workspace.totals, slept_for=workspace.slept_by(now)), sleep=sleep
    )


def _forget_age(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    return replace(workspace, sleep=replace(workspace.sleep, asleep_since=None))


def _come_up(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    """A full idle interval starts, unless it is only to be stopped. No earlier stop can land any more."""
    workspace = workspace.disturbed(None if workspace.demand.stops else now)
    return replace(workspace, wake_backoff=Backoff(), sleep=replace(workspace.sleep, stop_sent_at=None))


def _end_wake(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    return workspace.demanding(DemandStep.END_WAKE)


def _end_stop(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    return workspace.demanding(DemandStep.END_STOP)


def _begin_life(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    return replace(workspace, life=Life(now))


def _end_life(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    return replace(workspace, life=Life(), runtime_facts=workspace.runtime_facts.unmeasured())


def _end_work(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    sessions = {name: fold(each, AgentEnded(), now, policy) for name, each in workspace.sessions.items()}
    attachments = {name: each.without_resident() for name, each in workspace.attachments.items()}
    return replace(workspace, sessions=sessions, attachments=attachments)


def _drop_ended_holds(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    return replace(workspace, own=without_ended(workspace.own, now, policy))


def _forget_choice(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    return replace(workspace, sleep=replace(workspace.sleep, choice=None))


def _forget_freeze(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    choice = workspace.sleep.choice
    return _forget_choice(workspace, now, policy) if choice and choice.depth is Depth.FROZEN else workspace


def _note_outside_freeze(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    choice = DepthChoice(Depth.FROZEN, DepthReason.OUTSIDE)
    return replace(workspace, sleep=replace(workspace.sleep, choice=choice))


def _listen_afresh(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    """We count its turns and leases as ended, but a machine that was only frozen goes on with them.

    So from the wake on, what its reporter says is news, even if it has said the same before.
    """
    if workspace.demand.stops:
        return workspace
    return replace(workspace, sessions={name: _unheard(each) for name, each in workspace.sessions.items()})


def _unheard(session: Session) -> Session:
    heard = session.heard
    if heard is None:
        return session
    afresh = Heard(epoch=heard.epoch, sequence=heard.sequence, retired=heard.retired, work_clock=-1)
    return replace(session, heard=afresh)


_ON_LEAVING: Mapping[State, tuple[Effect, ...]] = {
    State.AWAKE: (_remember_since_when,),
    State.ASLEEP: (_count_time_asleep, _listen_afresh),
}
_ON_STEP: Mapping[Step, tuple[Effect, ...]] = {
    Step.ABORT: (_call_off,),
    Step.NOT_STOPPED: (_call_off,),
    Step.STOPPED: (_count_sleep, _end_life, _end_work),
    Step.FROZEN: (_count_sleep,),
    Step.WOKEN: (_end_wake, _come_up),
    Step.STILL_ASLEEP: (_end_wake, _forget_choice, _end_life, _end_work),
    Step.NOT_FOUND: (_end_wake,),
    Step.STOPPED_OUTSIDE: (_forget_freeze, _end_life, _end_work),
    # That ends no turn, and a plain reporter would not tell of it again.
    Step.FROZEN_OUTSIDE: (_note_outside_freeze, _end_life),
    Step.STARTED_OUTSIDE: (_end_wake, _come_up, _begin_life),
}
_ON_ARRIVING: Mapping[State, tuple[Effect, ...]] = {
    State.AWAKE: (_forget_choice, _forget_age),
    State.ASLEEP: (_end_stop, _drop_ended_holds),
}
