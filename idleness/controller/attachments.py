"""Attachments: which replica of the service hosts the proxy for each agent of a workspace.

A replica keeps its claim for as long as it remembers the conversation, and writes nothing while the agent
sleeps. While the agent runs the claim must be renewed, because only then could a dead replica keep a
workspace awake.
"""

from collections.abc import Mapping

from idleness.controller.repository import Repository, Transaction
from idleness.durations import SECOND, Instant
from idleness.errors import ClaimLost, Refused
from idleness.evidence.ledger import fold
from idleness.evidence.reports import Report, fold_report
from idleness.evidence.session import Session
from idleness.records.attachments import Attachment, Replica
from idleness.records.workspace import Workspace
from idleness.signals import AgentEnded
from idleness.values import replace

ATTACHMENT_LASTS = 30 * SECOND
MAX_ATTACHMENTS = 16
MAX_ALIASES = 64


def session_of(agent: str) -> str:
    """The session under which an attachment's work is recorded."""
    return f"acp:{agent}"


class Attachments:
    """`controller.attachments`."""

    def __init__(self, repo: Repository) -> None:
        self._repo = repo

    async def claim(
        self, id: str, agent: str, replica: Replica, *, dead: Replica | None = None
    ) -> Attachment:
        """Take it, unless another replica has it that is not known to be `dead`. Return it as it then is."""

        async def decide(tx: Transaction) -> Attachment:
            workspace = await tx.need(Workspace, id)
            known = workspace.attachments.get(agent)
            if known and known.replica not in (None, replica, dead):
                return known
            if known is None:
                workspace = _with_room(workspace)
            # As with a run's claim, the record's version serves as the token.
            taken = Attachment(replica, workspace.version + 1, aliases=known.aliases if known else {})
            tx.put(_with(self._ended(workspace, agent, tx.now), agent, taken))
            return taken

        return await self._repo.change(id, decide)

    async def record(
        self,
        id: str,
        agent: str,
        token: int,
        report: Report | None,
        *,
        running: bool,
        frozen: bool,
        connected: bool,
        aliases: Mapping[str, str],
    ) -> Workspace:
        """Store how it stands, which renews the claim. Raises `ClaimLost` if another replica has taken it."""

        def decide(workspace: Workspace, now: Instant) -> Workspace:
            known = _held(workspace, agent, token)
            if report:
                before = workspace.sessions.get(session_of(agent)) or Session()
                after = fold_report(before, report, now, self._repo.policy_of(workspace))
                workspace = workspace.with_session(session_of(agent), after, now)
            attachment = replace(
                known,
                expires_at=now + ATTACHMENT_LASTS if running else None,
                connected=connected,
                frozen=frozen,
                aliases=dict(list(aliases.items())[-MAX_ALIASES:]),
            )
            return _with(workspace, agent, attachment)

        return await self._repo.update(id, decide)

    async def release(self, id: str, agent: str, token: int) -> None:
        """Its agent has been ended, and its conversation forgotten."""

        def decide(workspace: Workspace, now: Instant) -> Workspace:
            known = _held(workspace, agent, token)
            return _with(
                self._ended(workspace, agent, now), agent, Attachment(None, token, aliases=known.aliases)
            )

        await self._repo.update(id, decide)

    async def settle(self, id: str) -> list[str]:
        """End the work of each attachment whose replica has gone silent, and return their agents' names."""

        async def decide(tx: Transaction) -> list[str]:
            workspace, resumed_at = await tx.need(Workspace, id), self._repo.outages.resumed_at()
            silent = {
                name: each
                for name, each in workspace.attachments.items()
                if tx.now >= (each.expires_at or tx.now + 1)
            }
            # While the store was down it could not have renewed.
            if resumed_at is not None and tx.now < (grace := resumed_at + ATTACHMENT_LASTS):
                for name, each in silent.items():
                    workspace = tx.put(_with(workspace, name, replace(each, expires_at=grace)))
                return []
            for name, each in silent.items():
                gone = Attachment(None, each.token + 1, aliases=each.aliases)
                workspace = tx.put(_with(self._ended(workspace, name, tx.now), name, gone).disturbed(tx.now))
            return list(silent)

        return await self._repo.change(id, decide)

    def _ended(self, workspace: Workspace, agent: str, now: Instant) -> Workspace:
        if session := workspace.sessions.get(session_of(agent)):
            ended = fold(session, AgentEnded(), now, self._repo.policy_of(workspace))
            return workspace.with_session(session_of(agent), ended, now)
        return workspace


def _held(workspace: Workspace, agent: str, token: int) -> Attachment:
    known = workspace.attachments.get(agent)
    if known is None or known.token != token or known.replica is None:
        raise ClaimLost(f"the attachment {agent!r} of workspace {workspace.id!r} was taken over")
    return known


def _with(workspace: Workspace, agent: str, attachment: Attachment) -> Workspace:
    return replace(workspace, attachments={**workspace.attachments, agent: attachment})


def _with_room(workspace: Workspace) -> Workspace:
    """The oldest one that is not in use gives way."""
    if len(workspace.attachments) < MAX_ATTACHMENTS:
        return workspace
    unused = (
        name
        for name, each in workspace.attachments.items()
        if not (each.connected or each.expires_at or each.frozen)
    )
    if (oldest := min(unused, key=lambda name: workspace.attachments[name].token, default=None)) is None:
        raise Refused(f"a workspace may have at most {MAX_ATTACHMENTS} attached agents")
    return replace(
        workspace,
        attachments={name: each for name, each in workspace.attachments.items() if name != oldest},
        sessions={name: each for name, each in workspace.sessions.items() if name != session_of(oldest)},
    )
