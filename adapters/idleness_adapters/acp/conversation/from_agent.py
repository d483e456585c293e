"""What happens to each of the agent's messages as it crosses. Almost always it is observed, and passes.

A function returns the very object that it was given if the frame's bytes can be forwarded, another if the
message had to change, and None if it must not cross.
"""

from idleness.durations import Instant
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.choices import SETTERS, UPDATES
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.requests import Request
from idleness_adapters.acp.conversation.sessions import History, SessionState, Stage
from idleness_adapters.acp.conversation.transcript import AGENT, NOT_HISTORY
from idleness_adapters.acp.dialects import dialect_of, dialects
from idleness_adapters.acp.jsonrpc import (
    AUTH_REQUIRED,
    Json,
    failed,
    id_of,
    part,
    text,
)


def to_client(conversation: Conversation, message: Json, now: Instant) -> Json | None:
    method = message.get("method")
    if method == "session/update":
        return _update(conversation, conversation.aliases.to_client(message), now)
    if method is None:
        message = _answer(conversation, message, now)
    elif "id" in message:
        message = conversation.requests.agent_asked(conversation.aliases.to_client(message), method, now)
    elif method == methods.CANCEL_REQUEST:
        message = conversation.requests.agent_cancelled(message)
    else:
        message = conversation.setup.subscription_ids.to_client(conversation.aliases.to_client(message))
        return _notification(conversation, message, method, now)
    conversation.observe("agent", message, now)
    return message


def _update(conversation: Conversation, message: Json, now: Instant) -> Json | None:
    params = part(message, "params")
    update, session = part(params, "update"), conversation.sessions.get(text(params, "sessionId") or "")
    kind = text(update, "sessionUpdate") or ""
    if session is None:
        if _of_a_stranger(conversation, params, now):
            return None
    elif (session.reopening or session.stage is Stage.DORMANT) and _is_hidden(
        conversation, session, kind, update, now
    ):
        return None
    elif kind in AGENT:
        if not session.spoke(update, conversation.quirks):
            return None
        if conversation.streaming != (session, now) or "_meta" in update:
            conversation.observe("agent", message, now)
            conversation.streaming = (session, now) if conversation.monitor.turn_open(session.id) else None
        return message
    elif not session.updated(kind, update):
        return None
    elif kind == "session_info_update":
        conversation.reads.clear()
    conversation.observe("agent", message, now)
    return message


def _is_hidden(
    conversation: Conversation, session: SessionState, kind: str, update: Json, now: Instant
) -> bool:
    reopening = session.reopening
    if reopening and reopening.over(now):
        session.reopening = reopening = None
        session.choices.expect_no_echo()
    if session.stage is Stage.RESTORING and kind in UPDATES:
        session.choices.overheard(update)
        return True
    if reopening:
        return reopening.hides(kind, update)
    return session.stage is Stage.DORMANT and kind not in NOT_HISTORY


def _of_a_stranger(conversation: Conversation, params: Json, now: Instant) -> bool:
    """In a reopening, an unknown session is a replayed subagent, or our new one before we know its id."""
    id, reopening = text(params, "sessionId"), conversation.last_reopening
    if id is None or reopening is None or reopening.over(now) or conversation.monitor.observer.knows(id):
        return False
    reopening.updates += reopening.under_way
    return reopening.under_way


def _notification(conversation: Conversation, message: Json, method: str, now: Instant) -> Json | None:
    params, session = part(message, "params"), conversation.session_of(message)
    if session is None:
        if _of_a_stranger(conversation, params, now):
            return None
    elif update := conversation.quirks.as_update(method, params):
        kind = update["sessionUpdate"]
        if _is_hidden(conversation, session, kind, update, now) or not session.updated(kind, update):
            return None
    elif id := conversation.quirks.conversation_id(params):
        conversation.named(session, id)
    if "subscriptionId" in params:
        conversation.reads.clear()
    conversation.observe("agent", message, now)
    opened_with = session.params if session else conversation.last_opened
    wanted = conversation.quirks.wanted(opened_with, method, params)
    return message if wanted and _wanted_after_greeting(conversation, method) else None


def _wanted_after_greeting(conversation: Conversation, method: str) -> bool:
    if (greeting := conversation.setup.greeting) is not None:
        return conversation.quirks.wanted_after(greeting, method)
    # It has not yet said who it is, and it was sent every dialect's opt-in.
    asked = conversation.requests.by_client.values()
    greeting = next((each.params for each in asked if methods.verb(each.method) == methods.INITIALIZE), {})
    return all(each.wanted_after(greeting, method) for each in dialects())


def _answer(conversation: Conversation, answer: Json, now: Instant) -> Json:
    request = conversation.requests.by_client.pop(id_of(answer), None)
    if request is None:
        return answer
    conversation.requests.unsent.discard(request.id)
    method, params = request.method, request.params
    session = conversation.sessions.get(text(params, "sessionId") or "")
    if method in (methods.NEW, methods.FORK):
        answer = conversation.aliases.name_new(answer, conversation.sessions)
    elif methods.verb(method) == "subscribe":
        answer = conversation.setup.subscription_ids.name_new(answer, conversation.setup.subscriptions)
    else:
        answer = conversation.aliases.to_client(answer)
    if methods.is_read(method):
        conversation.reads.keep(method, params, answer, request.work)
    else:
        conversation.reads.clear()
    if session and "prompt" in params:
        session.prompt_answered(request, answer, conversation.quirks, now)
    if not failed(answer):
        _granted(conversation, request, part(answer, "result"), session, now)
    elif session and method in methods.OPENS:
        conversation.not_loaded(session)
    elif method == methods.INITIALIZE:
        conversation.was_refused = True
    if part(answer, "error").get("code") == AUTH_REQUIRED:
        conversation.setup.login_demanded()
    return answer


def _granted(
    conversation: Conversation, request: Request, result: Json, session: SessionState | None, now: Instant
) -> None:
    method, params, conversation.answered_any = request.method, request.params, True
    if method in (methods.NEW, methods.FORK) and (id := text(result, "sessionId")):
        history = History.NONE if method == methods.NEW else session.history if session else History.TURNS
        conversation.sessions[id] = SessionState(id, params, history=history)
        conversation.sessions[id].choices.read(result)
    elif session and method in methods.OPENS:
        session.opened_by_client(params, result)
        conversation.just_opened[session.id] = now
    elif session and method in SETTERS:
        session.choices.chosen(method, params, result)
    elif session and methods.closes(method):
        del conversation.sessions[session.id]
        conversation.aliases.remove(session.id)
    elif method == methods.INITIALIZE:
        conversation.setup.greeted(request.id, params, result)
        conversation.quirks = dialect_of(conversation.setup.agent_name)
    else:
        conversation.setup.accepted(method, params, result)
