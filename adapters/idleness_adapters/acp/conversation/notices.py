"""What the proxy itself tells the client. Editors hide stderr, so this is how a user learns of a loss."""

import secrets

from idleness_adapters.acp.conversation.choices import Choices
from idleness_adapters.acp.conversation.sessions import SessionState
from idleness_adapters.acp.conversation.setup import Setup
from idleness_adapters.acp.jsonrpc import CANCELLED, Json, error, id_of, result, session_update
from idleness_adapters.acp.methods import PROMPT


def take_notices(session: SessionState, setup: Setup) -> list[Json]:
    """Each is said once."""
    sentences, session.notices = session.notices, []
    return saying(sentences, session.id, setup)


def saying(sentences: list[str], id: str, setup: Setup) -> list[Json]:
    if setup.takes_notices:
        return [
            session_update(id, "notice", severity="warning", title=f"[idleness] {sentence}")
            for sentence in sentences
        ]
    if not sentences:
        return []
    content = {"type": "text", "text": f"[idleness] {' '.join(sentences)}\n\n"}
    named = {"messageId": f"idleness-{secrets.token_hex(8)}"} if setup.version > 1 else {}
    return [session_update(id, "agent_message_chunk", content=content, **named)]


def present_choices(id: str, choices: Choices, version: int) -> list[Json]:
    """For a client that shows what was chosen before the sleep, which is no longer so."""
    if choices.listed is not None:
        return [session_update(id, "config_option_update", configOptions=choices.listed)]
    mode = choices.values.get(choices.mode)
    return [session_update(id, "current_mode_update", currentModeId=mode)] if mode and version == 1 else []


def cancelled(request: Json, version: int) -> Json:
    """The answer to one that never reached the agent. In v2 a prompt's result would say that it had."""
    if request["method"] == PROMPT and version == 1:
        return result(id_of(request), {"stopReason": "cancelled"})
    return error(id_of(request), "cancelled before the agent was sent it", CANCELLED)


def turn_ended(id: str, cause: str | None) -> Json:
    """In v2 the prompt was answered long ago, and the client waits for this instead."""
    how = {} if cause is None else {"stopReason": "error", "error": error(None, cause)["error"]}
    return session_update(id, "state_update", state="idle", background=[], **how)
