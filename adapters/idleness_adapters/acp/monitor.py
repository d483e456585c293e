"""An observer and the ledgers that it feeds, in memory. The proxy and `replay` both keep these."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any

from idleness import Activity, Lease, Policy, Session, Verdict, Workspace, fold
from idleness.durations import Instant, latest
from idleness.evidence.roles import Origin, Purpose
from idleness.losses import Loss
from idleness.signals import AgentEnded, Opened, Renewed, Signal, TurnStarted, WorkKind
from idleness.values import digest
from idleness_adapters.acp.jsonrpc import Id, Sender
from idleness_adapters.acp.observer import AGENT, Observer
from idleness_adapters.acp.track import OWN_TURN

RECENT = 16
"""So many sessions that hold nothing are still told apart in `in_brief`."""
_NEW = Session(Activity.IDLE)


class Monitor:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.observer = policy, Observer()
        self.sessions: dict[str, Session] = {}
        self.changes = 0
        """Grows whenever `sessions` changes."""
        self.work = 0
        """Grows with work alone, even within one millisecond."""
        self.renewed_at: Instant = 0
        self.stirred_at: Instant = 0
        """When a session last began or ended a stretch of work."""
        self._at_work: dict[str, Origin] = {}
        self._stretches: deque[Origin] = deque(maxlen=256)
        self._turn_starts: dict[str, list[Instant]] = {}
        self._holding: dict[str, Session] = {}
        self._recent: dict[str, Session] = {}
        self._others_worked_at: Instant | None = None

    @property
    def in_brief(self) -> dict[str, Session]:
        """What is classified and stored. It does not grow with the number of sessions that are merely open.

        All that counts of those is their last work.
        """
        brief = {**self._recent, **self._holding}
        if self._others_worked_at is not None:
            agent = self.sessions.get(AGENT, _NEW)
            brief[AGENT] = replace(agent, work_at=latest(agent.work_at, self._others_worked_at))
        return brief

    def in_brief_with(self, losses: tuple[Loss, ...]) -> dict[str, Session]:
        """The same, and what a stop would lose other than the work that the ledgers show."""
        brief = self.in_brief
        if losses and AGENT in brief:
            said_at = max(self.renewed_at, self.stirred_at)
            brief[AGENT] = replace(brief[AGENT], losses=losses, losses_at=said_at)
        return brief

    def feed(self, sender: Sender, message: Any, now: Instant) -> None:
        for name, signal in self.observer.feed(sender, message, now):
            self.apply(name, signal, now)

    def agent_ended(self, now: Instant) -> None:
        for name, signal in self.observer.agent_ended():
            self.apply(name, signal, now)

    def advance(self, now: Instant) -> bool:
        """Roll the agent's timers on. Return whether that changed anything."""
        signals = self.observer.advance(now)
        for name, signal in signals:
            self.apply(name, signal, now)
        return bool(signals)

    def renew(self, now: Instant) -> None:
        self.renewed_at = now
        self._others_worked_at = self._others_worked_at and min(self._others_worked_at, now)
        for name in list(self.sessions):
            self.apply(name, Renewed(), now)

    def turns(self, now: Instant) -> Iterable[tuple[str, Instant, Instant]]:
        """Each turn that still has leases: its session, its start, and the moment before the next began."""
        for name, session in self._holding.items():
            opened = [lease.opened_at for lease in session.leases.values()]
            for since, after in pairwise([*self._turn_starts.get(name, ()), now + 1]):
                if any(since <= at < after for at in opened):
                    yield name, since, after - 1

    def stretches(self) -> list[Origin]:
        """Those of work, to which a new process can be put down. What is started for no session is not."""
        return [each for each in (*self._stretches, *self._at_work.values()) if each.session != AGENT]

    def lease_on(self, asker: Sender, id: Id) -> Lease | None:
        """That of a request which is open."""
        session, key = self.observer.place_of(asker, id)
        return self.sessions.get(session, _NEW).leases.get(key or "")

    def turn_open(self, name: str) -> bool:
        return self.sessions.get(name, _NEW).turn_open

    def verdict(self, now: Instant, *, requested: bool = False) -> Verdict:
        """As if these sessions were all that a workspace has."""
        return Workspace("", "", "", 0, 0, sessions=self.in_brief).verdict(
            now, self.policy, requested=requested
        )

    def apply(self, name: str, signal: Signal, now: Instant) -> None:
        """Fold one signal, from the observer or from a look at the agent's processes."""
        kind = type(signal)
        before = self.sessions.get(name, _NEW)
        if kind is AgentEnded:
            self._turn_starts.pop(name, None)
            if before is _NEW:
                return
        elif kind is TurnStarted or (isinstance(signal, Opened) and signal.source == OWN_TURN):
            self._turn_began(name, before, now)
        after = fold(before, signal, now, self.policy)
        if after is not before or before is _NEW:
            self._keep(name, after)
            self.changes += 1
            self.work += after.version != before.version
            self._note_stretch(name, after, now)
        if kind is AgentEnded and not self.observer.follows(name):
            self._forget(name)

    def _note_stretch(self, name: str, session: Session, now: Instant) -> None:
        """It is at work in a turn, and while anything runs that can start processes, such as a subagent."""
        at_work = session.turn_open or any(
            each.kind is WorkKind.OTHER and each.until is None and each.is_live(now, self.policy)
            for each in session.leases.values()
        )
        if at_work != (name in self._at_work):
            self.stirred_at = now
            if at_work:
                self._at_work[name] = Origin(name, digest(name), Purpose.TURN, now, now, None)
            else:
                self._stretches.append(replace(self._at_work.pop(name), until=now))

    def _keep(self, name: str, session: Session) -> None:
        before, self.sessions[name] = self.sessions.get(name), session
        was_in_brief = self._recent.pop(name, None) or self._holding.pop(name, None)
        if session.leases or session.turn_open:
            self._holding[name] = session
        elif was_in_brief or before is None or before.version != session.version:
            self._recent[name] = session
        else:
            self._leave_out(session)  # To the store, its return would be work.
        if len(self._recent) > RECENT:
            self._leave_out(self._recent.pop(next(iter(self._recent))))

    def _forget(self, name: str) -> None:
        """The idle interval still counts from a closed session's last work."""
        closed, agent = self.sessions.pop(name), self.sessions.get(AGENT, _NEW)
        self._holding.pop(name, None)
        self._recent.pop(name, None)
        self._keep(AGENT, replace(agent, work_at=latest(agent.work_at, closed.work_at)))
        self.changes += 1

    def _leave_out(self, session: Session) -> None:
        self._others_worked_at = latest(self._others_worked_at, session.work_at)

    def _turn_began(self, name: str, session: Session, now: Instant) -> None:
        """Of earlier starts, keep only those on either side of a lease's opening."""
        starts, kept = [*self._turn_starts.get(name, ()), now], {now}
        for lease in session.leases.values():
            kept.add(max((at for at in starts if at <= lease.opened_at), default=now))
            kept.add(min((at for at in starts if at > lease.opened_at), default=now))
        self._turn_starts[name] = sorted(kept)
