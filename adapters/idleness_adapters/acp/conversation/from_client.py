"""What happens to each of the client's messages as it crosses.

A function returns the very object that it was given if the frame's bytes can be forwarded, another if the
message had to change, and None if it must not cross.
"""

from idleness.durations import Instant
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.choices import SETTERS
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.requests import Request
from idleness_adapters.acp.conversation.sessions import History, SessionState, Stage, command_in
from idleness_adapters.acp.dialects import greeting_with_opt_ins
from idleness_adapters.acp.jsonrpc import (
    Json,
    id_of,
    part,
    parts,
    session_id,
    text,
)


def accept(conversation: Conversation, message: Json, now: Instant) -> None:
    """A request or notification is about to be sent on, or answered in the agent's stead."""
    method = message["method"]
    # To the observer a second `initialize` means a new process, and this one is the same.
    if method != methods.INITIALIZE or conversation.setup.greeting is None:
        conversation.observe("client", message, now)
    if "id" in message:
        if (session := conversation.session_of(message)) and not methods.is_read(method):
            session.used_at = now
        id = id_of(message)
        conversation.requests.unsent.add(id)
        conversation.requests.by_client[id] = Request(
            id, method, part(message, "params"), now, conversation.monitor.work
        )


def to_agent(conversation: Conversation, message: Json) -> Json:
    """An accepted message, as the agent must see it."""
    method, params, session = message["method"], part(message, "params"), conversation.session_of(message)
    conversation.requests.unsent.discard(id_of(message))
    if methods.is_logout(method) or command_in(params) == "/logout":
        conversation.setup.log_out()  # Now, because the agent may never answer.
    if not session and (id := session_id(message)):
        session = _first_heard_of(conversation, id, method, params)
    if method == methods.INITIALIZE and (opted := greeting_with_opt_ins(params)) is not params:
        message = {**message, "params": opted}
    elif method in methods.OPENS:
        if session and method != methods.FORK:
            session.reopening = conversation.last_reopening = None  # This replay is the client's own.
            session.stage = Stage.LOADING if session.stage is Stage.DORMANT else session.stage
        conversation.last_opened = params
        if params and (opted := conversation.quirks.opt_in(params)) is not params:
            message = {**message, "params": opted}
    elif session and "id" in message:
        _asked_in(conversation, session, method, params)
        if "prompt" in params and (told := session.with_untold(params)) is not params:
            message = {**message, "params": told}
    return conversation.setup.subscription_ids.to_agent(conversation.aliases.to_agent(message))


def answer_to_agent(conversation: Conversation, answer: Json, now: Instant) -> Json | None:
    if asked := conversation.requests.by_agent.get(id_of(answer)):
        _note_permission(conversation, asked.params, part(answer, "result", "outcome"))
    passed = conversation.requests.client_answered(answer)
    if passed is not None:
        conversation.observe("client", answer, now)
    return passed


def _first_heard_of(conversation: Conversation, id: str, method: str, params: Json) -> SessionState | None:
    """An earlier proxy may have had it. A load is followed from the start, to learn its history."""
    is_stored = method in methods.OPENS or not methods.needs_open_session(method)
    if is_stored and (agent_id := conversation.saved.recall(conversation.setup.agent_name, id)):
        conversation.aliases.add(id, agent_id)
    if method not in (methods.LOAD, methods.RESUME):
        return None
    conversation.sessions[id] = SessionState(id, params, Stage.LOADING, History.TURNS, confirmed=False)
    return conversation.sessions[id]


def _asked_in(conversation: Conversation, session: SessionState, method: str, params: Json) -> None:
    was_empty = session.history is History.NONE
    if "prompt" in params:
        session.prompted(params, conversation.quirks)
    elif not (method in SETTERS or methods.is_read(method) or methods.closes(method)):
        session.other_request()
    if was_empty and session.history is not History.NONE:
        conversation.save_alias(session)


def _note_permission(conversation: Conversation, asked: Json, outcome: Json) -> None:
    option = next(
        (each for each in parts(asked, "options") if each.get("optionId") == outcome.get("optionId")), {}
    )
    always = option.get("kind") in ("allow_always", "reject_always")
    # Leaving plan mode is asked for in the same way, and the mode is restored.
    if (
        always
        and not conversation.quirks.keeps_answer(option)
        and part(asked, "toolCall").get("kind") != "switch_mode"
    ):
        root = conversation.monitor.observer.root_of(
            conversation.aliases.for_client.get(id := text(asked, "sessionId") or "", id)
        )
        if session := conversation.sessions.get(root):
            session.standing_answers += 1
