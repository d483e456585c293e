"""What kind of thing a method does. Vendors add their own, so most kinds go by the last part of the name."""

import re
from functools import lru_cache

INITIALIZE = "initialize"
PROMPT = "session/prompt"
NEW, LOAD, RESUME, FORK = OPENS = ("session/new", "session/load", "session/resume", "session/fork")
REOPENS = LOAD, RESUME
CLOSE, DELETE = "session/close", "session/delete"
CANCEL_TURN, CANCEL_REQUEST = "session/cancel", "$/cancel_request"
PERMISSION, ELICITATION = "session/request_permission", "elicitation/create"

_READS = frozenset(("get", "list", "status", "options", "info", "usage", "stats", "search", "ping", "health"))
_WRITES = frozenset(("set", "update", "change", "reset", "clear", "run", "create", "add", "remove", "delete"))
_ON_STORED_SESSIONS = ("status", "options", "set_title", "rename", "archive", "unarchive", "delete")
_AUTOMATIC = ("fs/", "terminal/", "mcp/", "proxy/")


def verb(method: str) -> str:
    return method.rpartition("/")[2]


@lru_cache(maxsize=256)
def is_read(method: str) -> bool:
    """It changes nothing, so a client may poll it for ever."""
    words = [word.lower() for word in re.findall("[A-Za-z][a-z]*", verb(method)[:64])]
    return bool(words) and not _READS.isdisjoint((words[0], words[-1])) and _WRITES.isdisjoint(words)


def closes(method: str) -> bool:
    return method.removeprefix("_") in (CLOSE, DELETE, "session/archive")


def needs_open_session(method: str) -> bool:
    """Of one that names a session. The others act on what the agent has stored."""
    return method.removeprefix("_").removeprefix("session/") not in _ON_STORED_SESSIONS


def is_cancel(method: str) -> bool:
    return method in (CANCEL_REQUEST, CANCEL_TURN, "tool_call/cancel", "terminal/cancel")


def is_login(method: str) -> bool:
    return verb(method) in ("authenticate", "login")


def is_logout(method: str) -> bool:
    return verb(method).lower().replace("_", "") in ("logout", "signout")


def is_question(method: str) -> bool:
    """Of an agent's request. A client answers the protocol's others by itself, and refuses unknown ones."""
    return not method.removeprefix("_").startswith(_AUTOMATIC)
