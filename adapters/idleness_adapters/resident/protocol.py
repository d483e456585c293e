"""All that is said to a resident, and by it. Each message is one line.

A *numbered line* carries one ACP frame. A *control line* is `!` and one of the values below, as JSON.

    tether ── Hello, frames, Bye ──►  gateway ── Join, the same, Terms ──►  resident
           ◄─ Welcome, frames, ─────          ◄─ the same, Status, Sealed ─
              Beat, Again                        Delivered

For a gate, the gateway sends `Look` or `Seal` in place of `Join`, and gets one `Statuses`.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from pydantic import ValidationError

from idleness import Policy, Report
from idleness.evidence.expected import Expected
from idleness.policy import Overrides, Setting
from idleness.values import Value
from idleness_adapters.acp.frames import MAX_FRAME
from idleness_adapters.acp.jsonrpc import Id, Json

SUBPROTOCOL = "idleness.v1"
"""Of a WebSocket whose client keeps its own tether."""
RETURN_TICKET = "Idleness-Ticket"
"""A header of the answer to an upgrade: a ticket with which that client can come back."""
GONE = 4004
"""A WebSocket's close code: there is no such workspace any more."""
LARGEST_MESSAGE = MAX_FRAME + 2**20
"""Past the frame limit a message gets an error, and past this the socket is closed."""
TURN_ENDED = "_idleness/turn_ended"
"""The notification by which, in ACP v1, a client hears of the end of a turn that it did not ask for."""

Token: TypeAlias = tuple[int, int]
"""When the workspace was registered, and the version of its record. It only grows."""


@dataclass(frozen=True)
class Hello(Value):
    """A client's whole state, at the start of each connection. Any frames that may be missing follow it."""

    client: str
    returns: bool = False
    """It keeps its own tether, so it will come back even if its gateway is killed."""
    crashes: int = 0
    """As in the last `Welcome`."""
    cursor: int = 0
    """The number of the last frame that it has had."""
    in_doubt: int = 0
    """Its own frames up to this one may have reached a resident."""
    open: tuple[tuple[int, Id], ...] = ()
    """The number and id of each request that has had no answer."""
    setup: tuple[tuple[str, dict[str, Any]], ...] = ()
    """The method and params of its greeting and logins. They can hold secrets, so we store none."""
    sessions: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """The same for each session that it has open."""


@dataclass(frozen=True)
class Welcome(Value):
    crashes: int
    """How many residents have ended without a seal, and so forgotten what they had received."""
    cursor: int


@dataclass(frozen=True)
class Beat(Value):
    """The resident lives. A tether answers with what it has had."""


@dataclass(frozen=True)
class Again(Value):
    """The gateway wants a new `Hello`, and ignores all else until then."""

    reached: bool
    """Whether anything since the last one has gone on to a resident."""


@dataclass(frozen=True)
class Bye(Value):
    cursor: int | None
    """None if nobody knows how much the client has had."""


@dataclass(frozen=True)
class Terms(Value):
    """What the service has decided. A later `token` than a seal's lifts it."""

    token: Token | None
    """None unless the workspace is recorded as running."""
    policy: Overrides
    may_close_sessions: bool = False
    expected: Expected = field(default_factory=Expected)

    @cached_property
    def known_policy(self) -> Policy:
        """A resident outlives deploys. A setting or a value that is newer than it is left out."""
        known: dict[str, Setting] = {}
        for name, value in self.policy.items():
            with suppress(ValidationError):
                Policy().overridden({name: value})
                known[name] = value
        return Policy().overridden(known)


@dataclass(frozen=True)
class Join(Value):
    hello: Hello
    agent: str
    read_only: bool
    terms: Terms
    # The rest is for an agent that this resident has not run before.
    command: tuple[str, ...] = ()
    folder: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    saved: str | None = None
    aliases: Mapping[str, str] = field(default_factory=dict)
    others: Mapping[str, tuple[str | None, Mapping[str, str]]] = field(default_factory=dict)
    """Those two of each other agent, whose sessions the client may ask for."""


@dataclass(frozen=True)
class Look(Value):
    terms: Terms
    run: str = ""
    """The sleep that asks, if one does."""
    lasting: tuple[str, ...] | None = None
    """The mount points that outlive a stop, if the runtime knows them."""
    homes: tuple[str | None, ...] = ()
    """Where its agent keeps conversations, if it has one. None is the workspace's own `HOME`."""


@dataclass(frozen=True)
class Seal(Value):
    """Unless there has been work since that run's last `Look`, deliver nothing more."""

    token: Token
    run: str
    stops: bool
    """And end the agents, gently. Otherwise the workspace is about to be frozen."""
    forced: bool = False


@dataclass(frozen=True)
class Status(Value):
    """Of one agent. It comes from a workspace, so it is not trusted."""

    agent: str
    report: Report
    saved: str
    aliases: Mapping[str, str]
    running: bool
    clients: int
    crashes: int
    """Of the agent, under this resident."""
    closes: int
    """Of its idle sessions, likewise."""
    is_vital: bool = False
    """Store it before passing on what follows."""


@dataclass(frozen=True)
class Delivered(Value):
    """The agent has the client's prompt of this id. It is said of only the first on each connection."""

    id: Id


@dataclass(frozen=True)
class Statuses(Value):
    agents: tuple[Status, ...]
    busy: bool = False
    not_kept: str | None = None
    """A folder that is on none of a `Look`'s mount points."""


@dataclass(frozen=True)
class Sealed(Value):
    reads: tuple[tuple[str, Json], ...] = ()
    """The agent's last answers to reads. They are users' text, so they are never stored."""


@dataclass(frozen=True)
class Failed(Value):
    """In place of any answer. The resident goes on."""

    problem: str


_KINDS: dict[bytes, type[Value]] = {
    each.__name__.encode(): each
    for each in (
        Hello,
        Welcome,
        Beat,
        Again,
        Bye,
        Terms,
        Join,
        Look,
        Seal,
        Status,
        Statuses,
        Sealed,
        Delivered,
        Failed,
    )
}


def control(value: Value) -> bytes:
    return f"!{type(value).__name__} {as_json(value)}".encode()


def as_json(value: Value) -> str:
    """A peer's text may hold half a surrogate pair, which `to_json` refuses. That becomes `?`."""
    text = json.dumps(value.to_dict("python"), ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace").decode()


def is_control(line: bytes) -> bool:
    return line.startswith(b"!")


def control_in(line: bytes) -> Value | None:
    """None if it cannot be read."""
    name, _, body = line[1:].partition(b" ")
    try:
        return _KINDS[name].from_json(body)
    except (KeyError, ValidationError):
        return None


def numbered(frame: bytes, number: int, had: int, *, answers: bool = False) -> bytes:
    """`had` is the number of the last frame that the sender has had. A frame numbered 0 does not count."""
    return b"%c%d %d %s" % (b"=" if answers else b"+", number, had, frame)


def unnumbered(line: bytes) -> tuple[int, int, bytes]:
    """A line that is not numbered has no frame."""
    try:
        number, had, frame = line[1:].split(b" ", 2)
        return int(number), int(had), frame
    except ValueError:
        return 0, 0, b""
