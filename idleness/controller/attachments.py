"""Storing what a workspace's resident says of its agents. It comes from the workspace, so it is bounded."""

from collections.abc import Mapping
from dataclasses import dataclass

from idleness.controller.admin import recorded
from idleness.controller.repository import Repository, Transaction
from idleness.decisions.losing import lost_by_a_stop
from idleness.errors import Refused, RuntimeFailure
from idleness.evidence import occupants
from idleness.evidence.ledger import fold
from idleness.evidence.reports import Report, fold_report
from idleness.evidence.session import Activity, Session
from idleness.evidence.session import Heard as Reporter
from idleness.records.attachments import MAX_ATTACHMENTS, MAX_SAVED, SURROUNDINGS, Attachment, session_of
from idleness.records.runs import Kind, Trigger
from idleness.records.states import State
from idleness.records.workspace import Workspace
from idleness.signals import AgentEnded
from idleness.values import replace

MAX_ALIASES = 64


@dataclass(frozen=True, slots=True)
class Heard:
    """Of one agent."""

    report: Report
    saved: str
    aliases: Mapping[str, str]
    running: bool
    clients: int
    crashes: int = 0
    closes: int = 0


class Attachments:
    """`controller.attachments`."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo

    async def record(
        self, id: str, heard: Mapping[str, Heard], machine: str, *, user: str, whole: bool = False
    ) -> Workspace:
        """If it is `whole`, the workspace itself has said that it has no other agent.

        Each `user` has a resident of its own, and sees no other. So the first to be recorded is the only one.
        """

        async def decide(tx: Transaction) -> Workspace:
            workspace = stored = await tx.need(Workspace, id)
            if stored.resident_user not in (None, user):
                raise RuntimeFailure("its resident runs as another user")
            for agent, known in stored.attachments.items():
                # One that we heard of since we asked may be newer than the answer. Otherwise the answer is
                # the truth, even with a lower epoch, as when another service has started that resident.
                is_gone = agent not in heard or (heard[agent].report.epoch or 0) < (known.resident or 0)
                if whole and known.resident is not None and is_gone and known.heard_at <= asked_at:
                    workspace = _with(_crashed(tx, workspace, agent), agent, known.without_resident())
            for agent in list(heard)[: MAX_ATTACHMENTS + 1]:
                workspace = _after(tx, workspace, agent[:64], heard[agent], machine, user)
            return stored if workspace is stored else tx.put(workspace)

        asked_at = self._repo.clock.now()
        return await self._repo.change(id, decide)

    async def record_sight(self, id: str, not_kept: str | None, *, is_opaque: bool = False) -> None:
        folder = not_kept and "".join(filter(str.isprintable, not_kept[:256]))

        async def decide(tx: Transaction) -> None:
            workspace = await tx.need(Workspace, id)
            facts = replace(workspace.runtime_facts, not_kept=folder, is_opaque=is_opaque)
            if facts != workspace.runtime_facts:
                tx.put(replace(workspace, runtime_facts=facts))

        await self._repo.change(id, decide)

    def check_room(self, workspace: Workspace, agent: str) -> None:
        _with_room(workspace, agent)


def _after(
    tx: Transaction, workspace: Workspace, agent: str, heard: Heard, machine: str, user: str
) -> Workspace:
    workspace, report = _with_room(workspace, agent), heard.report
    known = workspace.attachments.get(agent) or Attachment()
    is_new = known.resident != report.epoch
    if _is_outdated(workspace, agent, report):
        return workspace
    if (is_new and known.resident is not None) or heard.crashes > (0 if is_new else known.crashes):
        workspace = _crashed(tx, workspace, agent)
    if not is_new and heard.closes > known.closes:
        recorded(tx, Kind.SESSION_SLEEP, workspace, Trigger.DUE)
    before = workspace.sessions.get(session_of(agent)) or Session()
    if agent == SURROUNDINGS and (is_new or not before.heard):  # That we have begun to look is no work.
        before = replace(before, activity=Activity.IDLE, heard=Reporter(epoch=report.epoch, at=tx.now))
    after = fold_report(before, report, tx.now, tx.repo.policy_of(workspace))
    attachment = Attachment(
        report.epoch,
        report.sequence or 0,
        tx.now,
        machine,
        heard.running,
        heard.clients,
        heard.crashes,
        heard.closes,
        heard.saved if len(heard.saved) <= MAX_SAVED else "{}",
        {name[:64]: alias[:256] for name, alias in list(heard.aliases.items())[-MAX_ALIASES:]},
        user=user,
    )
    if agent != SURROUNDINGS or after.version or after.losses or occupants.SESSION in workspace.sessions:
        workspace = workspace.with_session(session_of(agent), after, tx.now)
    return _with(workspace, agent, attachment)


def _is_outdated(workspace: Workspace, agent: str, report: Report) -> bool:
    """Statuses come by several ways. The last word of a workspace that has stopped can come after that."""
    known = workspace.attachments.get(agent)
    if known and known.resident == report.epoch:
        return (report.sequence or 0) <= known.sequence
    if not workspace.state.running and agent != SURROUNDINGS:
        return True  # No frame reaches an agent that is first heard of now, so what was saved is still true.
    is_older = known and known.resident is not None and (report.epoch or 0) < known.resident
    return bool(is_older or workspace.state is State.ASLEEP)


def _crashed(tx: Transaction, workspace: Workspace, agent: str) -> Workspace:
    """Its agent, or its whole resident, has ended unasked. A full idle interval follows."""
    if agent == SURROUNDINGS:
        return workspace  # People's work does not end with a resident, and the next one finds it.
    session, policy = (
        workspace.sessions.get(session_of(agent)) or Session(Activity.IDLE),
        tx.repo.policy_of(workspace),
    )
    if lost := lost_by_a_stop([session], tx.now, policy):
        run = recorded(tx, Kind.AGENT_EXIT, workspace, Trigger.CRASH, lost)
        workspace = replace(workspace, totals=workspace.totals.counting(run)).disturbed(tx.now)
    return workspace.with_session(session_of(agent), fold(session, AgentEnded(), tx.now, policy), tx.now)


def _with(workspace: Workspace, agent: str, attachment: Attachment) -> Workspace:
    return replace(workspace, attachments={**workspace.attachments, agent: attachment})


def _with_room(workspace: Workspace, agent: str) -> Workspace:
    """The oldest one that no resident has gives way."""
    attachments = workspace.attachments
    if agent in (*attachments, SURROUNDINGS) or len(attachments.keys() - {SURROUNDINGS}) < MAX_ATTACHMENTS:
        return workspace
    unused = (name for name, each in attachments.items() if each.resident is None and name != SURROUNDINGS)
    if (oldest := min(unused, key=lambda name: attachments[name].heard_at, default=None)) is None:
        raise Refused(f"a workspace may have at most {MAX_ATTACHMENTS} agents at one time")
    return replace(
        workspace,
        attachments={name: each for name, each in attachments.items() if name != oldest},
        sessions={name: each for name, each in workspace.sessions.items() if name != session_of(oldest)},
    )
