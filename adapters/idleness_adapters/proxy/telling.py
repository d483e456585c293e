"""Making sure that the user and the model hear of each loss, even one that the proxy does not outlive."""

import logging
from collections.abc import Iterable, Mapping

from idleness import Clock
from idleness.durations import HOUR, SECOND
from idleness.evidence.jobs import Jobs
from idleness.signals import WorkKind
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import SessionState
from idleness_adapters.proxy.ended_work import lost_by
from idleness_adapters.publisher import Publisher

log = logging.getLogger("idleness")

_KILLED = "the agent was ended without warning"

_Sentences = Mapping[str, list[str]]
"""By session."""


class LossTeller:
    """A proxy that is killed has no last word, so what it would then say is saved ahead."""

    def __init__(self, conversation: Conversation, clock: Clock) -> None:
        self._conversation, self._clock = conversation, clock
        self.jobs: Jobs | None = None
        """Those of the agent that runs."""
        self._saved: dict[str, list[str]] = {}
        self.publisher = Publisher(
            clock, self._if_killed, self._write, self._troubled, between=SECOND // 4, heartbeat=HOUR
        )

    def tell(self, event: str, sessions: Iterable[SessionState], *, unanswered: bool = False) -> None:
        """Just before `event` ends the agent, or these sessions."""
        self.publisher.changed(urgent=True)
        if self.jobs is None:
            return
        now = self._clock.now()
        for session in sessions:
            for words in lost_by(event, self._conversation, self.jobs, session, now, unanswered=unanswered):
                session.tell_of_loss(words.told, words.stored)
            self.jobs.asked_helpers.discard(session.id)

    def agent_ends(self, event: str, *, unanswered: bool = False) -> None:
        self.tell(event, self._conversation.sessions.values(), unanswered=unanswered)
        self.jobs = None

    def frozen(self) -> None:
        """A timer whose time is not known has no alarm."""
        for id, ledger in self._conversation.monitor.in_brief.items():
            session = self._conversation.sessions.get(id)
            if session and any(
                each.kind is WorkKind.TIMER and not each.rings_at for each in ledger.leases.values()
            ):
                session.tell(
                    "The agent was frozen, so a timer whose time is not known could not fire till now."
                )

    def save_now(self) -> None:
        self._save(self._if_killed())

    def _if_killed(self) -> _Sentences:
        conversation, now = self._conversation, self._clock.now()
        found: dict[str, list[str]] = {id: [] for id in self._saved}
        recent = conversation.monitor.in_brief
        for id, session in conversation.sessions.items():
            if session.untold or id in recent or id in found:
                ahead = (
                    lost_by(_KILLED, conversation, self.jobs, session, now, unanswered=True)
                    if self.jobs
                    else ()
                )
                found[id] = [*dict.fromkeys((*session.untold.values(), *(each.stored for each in ahead)))]
        return found

    async def _write(self, sentences: _Sentences) -> None:
        self._save(sentences)

    def _save(self, sentences: _Sentences) -> None:
        saved = self._conversation.saved_notices
        for id, each in sentences.items():
            if saved and each != self._saved.get(id, []):
                saved.save(self._conversation.setup.agent_name, id, each)
                self._saved[id] = each
            if not each:
                self._saved.pop(id, None)

    def _troubled(self, trouble: str | None) -> None:
        if trouble:
            log.warning("a later proxy will not hear of what this one loses: %s", trouble)
