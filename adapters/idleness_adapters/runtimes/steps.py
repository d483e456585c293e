"""What the configured runtimes share, and the `Runtime` port as named steps."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import partial
from typing import Any, Literal, TypeAlias

from idleness import Call, Presence, Runtime, RuntimeFailure, Saved, Wait
from idleness.ports import Abilities

OptionalStep: TypeAlias = Literal["freeze", "notify", "keepalive", "discard", "inspect"]
RuntimeStep: TypeAlias = Literal["snapshot", "verify", "stop", "wake", OptionalStep]
Result: TypeAlias = Saved | Presence | None

FENCED_STEPS = ("stop", "freeze", "wake")
MAX_OUTPUT = 64 * 1024
"""No more than this is read of what a step says."""


_INSPECTED = (Presence.RUNNING, Presence.FROZEN, Presence.STOPPED, Presence.GONE)


class ConfiguredRuntime(Runtime, ABC):
    """One `[runtimes.NAME]` table."""

    abilities: Abilities

    @abstractmethod
    async def check(self) -> None:
        """Raise `Invalid` if no step could work, so that the service fails at its start and not at night."""

    async def close(self) -> None:
        return None


class SteppedRuntime(ConfiguredRuntime):
    """Every step goes through `perform`. Of the optional ones, it has only those that are configured."""

    def __init__(self, optional: Collection[OptionalStep]) -> None:
        steps: dict[str, Any] = {step: partial(self.perform, step) for step in optional}
        self.abilities = Abilities(**steps)

    @abstractmethod
    async def perform(self, step: RuntimeStep, call: Call, wait: Wait | None = None) -> Result:
        """Carry out one step. Only `snapshot` and `inspect` have a result."""

    async def snapshot(self, call: Call) -> Saved:
        saved = await self.perform("snapshot", call)
        if not isinstance(saved, Saved) or not saved.reference.isprintable():
            raise RuntimeFailure("snapshot gave no reference, or one that is not a line of text")
        return saved

    async def verify(self, call: Call) -> None:
        await self.perform("verify", call)

    async def stop(self, call: Call) -> None:
        await self.perform("stop", call)

    async def wake(self, call: Call) -> None:
        await self.perform("wake", call)


class NoRuntime(SteppedRuntime):
    """For a service that only observes."""

    async def perform(self, step: RuntimeStep, call: Call, wait: Wait | None = None) -> Result:
        raise RuntimeFailure(f"no runtime is configured to {step} it")

    async def check(self) -> None:
        return None


def presence(word: str | None) -> Presence:
    """What `inspect` said. Anything else tells us nothing, and so changes nothing."""
    if word not in _INSPECTED:
        raise RuntimeFailure(f"inspect must give one of {', '.join(_INSPECTED)}, and gave {word!r:.200}")
    return Presence(word)
