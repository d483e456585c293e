"""What a proxy needs from the world, and the little of it that the world may touch."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from idleness import Verdict
from idleness.evidence.processes import Survey
from idleness_adapters.acp.jsonrpc import INTERNAL_ERROR, Id, Json
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.proxy.status import AgentStatus


class AgentFailure(Exception):
    """The agent could not be made ready. The message is for the client."""

    def __init__(self, cause: str, code: int = INTERNAL_ERROR) -> None:
        super().__init__(cause)
        self.code = code


class Listener(Protocol):
    """A link calls these from the event loop, so that a frame crosses the proxy without a task switch."""

    def frames(self, frames: list[bytes]) -> None:
        """Whole frames, each without its newline."""

    def too_large(self, envelope: Json) -> None:
        """A frame is being dropped. This is its id and method, where they could be seen."""

    def pressure_changed(self) -> None:
        """The link's `full` or `broken` may have."""

    def ended(self) -> None:
        """The peer has gone. What it sent before may still come."""


class Link(Protocol):
    """Frames in and out of one side."""

    @property
    def full(self) -> bool:
        """So much waits to be written that the other side should not be read."""

    @property
    def broken(self) -> bool:
        """Nothing more can be written."""

    def listen(self, listener: Listener) -> None:
        """Call it once. Nothing is read until `flow`."""

    def flow(self, reading: bool) -> None: ...

    def catch_up(self) -> None:
        """Take what has already arrived, even if paused. A remote link may have more on its way."""

    def send(self, frames: Sequence[bytes]) -> None:
        """It never blocks."""

    async def flush(self) -> None:
        """Wait until all is written, for as long as the peer goes on reading."""

    def close(self) -> None:
        """Nothing more is said or heard."""


@dataclass(frozen=True, slots=True)
class Exit:
    cause: str
    """Such as "the agent exited with code 3"."""
    code: int | None = None
    """Negative for a signal, and None if it is not known."""

    def explained_by(self, stderr: bytes) -> "Exit":
        """With the last line of that, if it failed."""
        last_words = stderr.decode(errors="replace").strip().rpartition("\n")[2][-200:]
        return Exit(f"{self.cause} ({last_words})", self.code) if last_words and self.code else self


class Processes(Protocol):
    """Those of an agent on this machine."""

    async def survey(self) -> Survey: ...

    def all_alive(self, pids: Collection[int]) -> bool:
        """Far cheaper than a survey."""


class Freezer(Protocol):
    """For an agent on this machine."""

    async def freeze(self) -> None: ...

    async def locks_in_the_way(self, own: Collection[int]) -> bool:
        """Once it is frozen: whether that has caught a file lock. `own` are the agent's own processes."""

    def thaw(self) -> None: ...

    async def until_wanted(self) -> str:
        """While it is frozen: give its memory back, and say why it must be thawed, once it must."""


class AgentLink(Link, Protocol):
    async def end_input(self) -> None:
        """Pass on the client's end of file, and go on listening."""

    async def exit(self) -> Exit:
        """How it ended. One that has not done so yet gets a moment."""

    async def stop(self) -> None:
        """End it, gently at first, and wait until nothing of it is left."""

    @property
    def processes(self) -> Processes | None:
        """None if they cannot be seen from here."""

    @property
    def freezer(self) -> Freezer | None:
        """None if its whole workspace is frozen instead."""


class Launcher(Protocol):
    async def launch(self) -> AgentLink:
        """Start an agent, or raise `AgentFailure`."""


class Decider(Protocol):
    """Whoever decides about sleep. The conversation waits for it only in `before_launch` and `admit`."""

    admits_prompts: bool = False
    ends_only_the_agent: bool = False
    """A sleep does not reach the whole workspace, so it misses an agent that runs elsewhere."""

    async def before_launch(self) -> None:
        """Have the workspace awake for a thaw or an agent's successor, or raise `AgentFailure`."""

    async def admit(self, session: str) -> bool:
        """If `admits_prompts`: whether the turn that has just been observed may go ahead."""
        return True

    def prompted(self, id: Id) -> None:
        """The client's prompt with this id is being sent to the agent."""
        return None

    async def sleep_session(self, close: Callable[[], Awaitable[Verdict | None]]) -> None:
        """A session is idle. Call `close` if that is allowed, and record the verdict if it gives one."""
        return None

    async def agent_lost(self, last: AgentStatus) -> bool:
        """It has gone without our asking. Return whether that was a sleep, and not a crash."""

    def changed(self) -> None:
        """The proxy's status may have."""

    async def before_end(self) -> None:
        """The proxy is about to end, and its status still shows all that will end with it."""
        return None

    async def run(self) -> None:
        """Until cancelled, which is after the agent has been stopped."""


class Control(Protocol):
    """All of a proxy that a decider may touch."""

    name: str
    monitor: Monitor

    @property
    def state(self) -> AgentState: ...

    def status(self) -> AgentStatus: ...

    def sessions_to_save(self) -> Json: ...

    async def look(self) -> None:
        """Bring the evidence that no frame carries up to date, as before a gate."""

    def tell(self, sentence: str) -> None:
        """Have each session's next turn begin with this."""

    async def stop_unless_busy(self, work: int) -> None:
        """Raise `Busy` if `monitor.work` has moved on from `work`, or anything is on its way."""

    async def freeze_unless_busy(self, work: int) -> None:
        """The same, but the agent is kept."""

    def thawed(self) -> None:
        """Its workspace has been, by something else."""

    async def wake(self) -> None:
        """Have the agent awake with its sessions open, or raise `AgentFailure`."""

    async def settled(self) -> None:
        """Wait for the wake or stop that is under way."""
