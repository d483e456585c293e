"""What particular agents send beyond the protocol. To add one, add a file here with a subclass of `Dialect`.

Every dialect sees every agent's traffic and acts on its own vendor's fields, so a renamed fork is still
understood. What would be wrong for another agent is done only if `named`.
"""

import pkgutil
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, reduce
from importlib import import_module
from typing import ClassVar

from idleness.durations import Instant
from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.acp.redaction import OTHER, Shape
from idleness_adapters.acp.track import ToolCall as ToolCall
from idleness_adapters.acp.track import Track


@dataclass(frozen=True, slots=True)
class Cleared:
    """A session in which one of `Quirks.clears` has just run."""

    id: str
    """As the agent knows it."""
    cwd: str | None
    model: object
    since: Instant
    until: Instant


class Quirks:
    """What the proxy must know in order to open an agent's sessions, and to reopen them faithfully.

    The defaults suit an agent that follows the protocol. These apply only to the agent of that `name`.
    """

    resume_replays: ClassVar[bool] = False
    """Its resume replays history as a load does, so a resume that replays nothing has found nothing."""
    clears: ClassVar[tuple[str, ...] | None] = None
    """Its commands that go on in a conversation with another id. None: guess from those that it lists."""
    modes: ClassVar[tuple[str, ...]] = ()
    """From the fewest rights to the most. `mode_sign` and `keeps_mode` need it."""
    mode_sign: ClassVar[re.Pattern[str] | None] = None
    """Speech by which it announces a mode. A model could say the same, so it is believed only to narrow."""
    keeps_mode: ClassVar[bool] = False
    """It reopens in the mode that it was in, whatever it reports. So a wake may only narrow that."""
    lost_modes: ClassVar[tuple[str, ...]] = ()
    """A reopened session accepts these, and ignores them. So one that is in them is not stopped."""

    @classmethod
    def greeting_opt_in(cls, params: Json) -> Json:
        """The `params` of `initialize`, given the client's.

        Every agent gets them, for none has a name yet.
        """
        return params

    @classmethod
    def wanted_after(cls, greeting: Json, method: str) -> bool:
        """Whether a client that sent this greeting would have got this notification."""
        return True

    @classmethod
    def opt_in(cls, params: Json) -> Json:
        """The `params` with which the proxy opens a session, given the client's."""
        return params

    @classmethod
    def wanted(cls, params: Json, method: str, notified: Json) -> bool:
        """Whether a client that opened its session with `params` would have got this notification."""
        return True

    @classmethod
    def stores(cls, params: Json) -> bool:
        """Whether a session that was opened with `params` outlives the process."""
        return True

    @classmethod
    def conversation_id(cls, value: Json) -> str | None:
        """The id under which it keeps the conversation, if a notification or a reopen's result says."""
        return None

    @classmethod
    async def find_cleared(cls, cleared: Cleared, call: Callable[[str, Json], Awaitable[Json]]) -> str | None:
        """If it has not said so: the id that will reopen the new conversation. Without one it stays awake."""
        return None

    @classmethod
    def as_update(cls, method: str, params: Json) -> Json | None:
        """If this notification announces a mode or model: the `session/update` that would say the same."""
        return None

    @classmethod
    def keeps_answer(cls, option: Json) -> bool:
        """Whether it stores this "always" option of a permission request, so that a stop does not lose it."""
        return False


class Dialect(Quirks):
    """One is made for each session, to read its work. All its hooks are optional."""

    name: ClassVar[str] = OTHER
    """A word in the name that the agent gives itself, in lower case."""
    reads: ClassVar[dict[str, Shape]] = {}
    """All that it reads of a notification's `params`. `--record` keeps nothing else."""
    sources: ClassVar[dict[str, str]] = {}
    """What to call each kind of work that it opens."""
    marked_source: ClassVar[str | None] = None
    """The source to give work that is only marked as background, if its kind is known."""
    follows_tasks: ClassVar[bool] = False
    """It sees the agent's background work by itself, so a shared mark holds no lease."""
    knows_turns: ClassVar[bool] = False
    """It sees the turns that the agent starts by itself, or there are none. So no turn is guessed at."""
    mute_turns: ClassVar[bool] = False
    """Such a turn may send nothing at all.

    So marked work holds to the ceiling, even after its process ends.
    """

    own_programs: ClassVar[tuple[str, ...]] = ()
    """The starts of the names of programs that are part of the agent, and so are no job and no MCP server."""
    marks_mcp: ClassVar[bool] = False
    """Each call to an MCP server shows as one, so no other call is suspected of it."""
    shell_keeps_folder: ClassVar[bool] = True
    """From one command to the next."""
    shell_keeps_variables: ClassVar[bool] = True

    def __init__(self, track: Track, named: bool) -> None:
        self.track, self.named = track, named

    def call(self, call: ToolCall, update: Json, status: str | None) -> None:
        """A tool call was announced or updated."""

    def unprompted(self, update: Json) -> None:
        """The agent spoke, or began a call, outside a prompt's turn."""

    def spoke(self, update: Json) -> None:
        """A chunk of speech that has `_meta`, or that is a turn's first. The rest are the hot path."""

    def update(self, kind: str, update: Json) -> None:
        """Any `session/update` that is neither of those."""

    def notification(self, method: str, params: Json) -> None:
        """Any other notification or request from the agent. One that names no session comes to them all."""

    def turn_ended(self, stop_reason: str | None) -> None:
        """A prompt's turn ended."""


@cache
def dialects() -> tuple[type[Dialect], ...]:
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return tuple(Dialect.__subclasses__())


def dialect_of(agent_name: object) -> type[Dialect]:
    return next((each for each in dialects() if each.name in str(agent_name).lower()), Dialect)


def greeting_with_opt_ins(params: Json) -> Json:
    return reduce(lambda opted, dialect: dialect.greeting_opt_in(opted), dialects(), params)
