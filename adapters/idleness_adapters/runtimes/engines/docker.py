"""Docker, or Podman's compatible socket.

A sleep stops or pauses a container, and a wake resumes that same one.
"""

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

import aiodocker
import aiohttp
from aiodocker.containers import DockerContainer

from idleness import Call, Cause, Clock, Effort, Invalid, Presence, RuntimeFailure, Sighting
from idleness.durations import SECOND
from idleness_adapters.runtimes.engines.containers import Container, Event, Stats
from idleness_adapters.runtimes.engines.docker_exec import ContainerExecution
from idleness_adapters.runtimes.engines.docker_host import DockerHost
from idleness_adapters.runtimes.engines.engine import (
    Description,
    EngineRuntime,
    EngineTable,
    cause_of_status,
    missing,
)
from idleness_adapters.runtimes.engines.labels import ENABLE, is_selected, joins
from idleness_adapters.runtimes.fences import Fences

_CHANGES = {"create", "start", "die", "died", "stop", "pause", "unpause", "rename", "destroy", "remove"}
_NO_CONNECTION = 900
"""The status that aiodocker makes up."""
_WRONG_VERSION = 400
"""Docker's answer to a version of its API that is too old, or too new."""
_KILL_TAKES = 2 * SECOND
_RESTART_TAKES = 3 * SECOND
"""A restart policy waits 0.1 s after a crash, and twice as long after each further one."""


class DockerTable(EngineTable):
    """A `[runtimes.NAME]` table of the kind `docker`."""

    host: str | None = None


class DockerRuntime(EngineRuntime):
    """A container has nowhere to keep a fencing token, so that is kept on this machine."""

    def __init__(self, table: DockerTable, folder: Path, fences: Fences, clock: Clock) -> None:
        super().__init__(table, folder, fences)
        self._found = DockerHost.find(table.host)
        self._host = self._found.url
        self._fences, self._clock = fences, clock

    @cached_property
    def client(self) -> aiodocker.Docker:
        try:
            return aiodocker.Docker(*self._found.connector())
        except (ValueError, OSError) as error:
            raise Invalid("host", f"cannot use {self._host!r}: {error}") from None

    async def check(self) -> None:
        await super().check()
        _ = self.client  # Making it reads the TLS files.

    async def close(self) -> None:
        if "client" in vars(self):
            await self.client.close()
            await self.client.connector.close()

    async def find(self, workspace: str) -> Container | None:
        """The labelled container of that name. The engine would also take the name for the start of an id."""
        container = await self._read(workspace)
        return container if container and container.workspace == workspace else None

    async def inspect(self, call: Call) -> Presence | Sighting:
        container = await self.find(call.workspace)
        return container.sighting(self.agents) if container else Presence.GONE

    async def describe(self, workspace: str) -> Description:
        container, in_memory = await self._need(workspace), set()
        with self._asking():
            for name in (mount.name for mount in container.mounts if mount.type == "volume"):
                volume = await self.client._query_json(f"volumes/{name}")
                if (volume.get("Options") or {}).get("type") == "tmpfs":
                    in_memory.add(name)
        hazard, lasting, config = (
            container.hazard(frozenset(in_memory)),
            container.lasting(in_memory),
            container.config,
        )
        return Description(f"container/{container.id}", hazard, lasting, config.labels, config.checks)

    async def stop(self, call: Call) -> None:
        container = await self.find(call.workspace)
        await self._fences.check(call)
        if container:
            with self._asking():
                if container.presence is Presence.FROZEN:
                    await self._handle(container).unpause()  # Podman will not stop a paused one.
                await self._handle(container).stop(t=container.grace_seconds)

    async def freeze(self, call: Call) -> None:
        container = await self.find(call.workspace)
        await self._fences.check(call)
        if container and container.presence is Presence.RUNNING:
            with self._asking():
                await self._handle(container).pause()

    async def execute(self, workspace: str, command: Sequence[str], user: str = "") -> ContainerExecution:
        container = await self._need(workspace)
        with self._asking():
            created = await self._handle(container).exec(command, stdin=True, user=user)
            return ContainerExecution(await created.start().__aenter__(), self._asking)

    async def wake(self, call: Call) -> None:
        await self._fences.check(call)
        container = await self._once_no_stop_is_under_way(call)
        with self._asking(Cause.CANNOT_START):
            if container.presence is Presence.FROZEN:
                await self._handle(container).unpause()
            elif container.presence is not Presence.RUNNING:
                await self._handle(container).start()
        state, patience = (await self._need(call.workspace)).state, self._clock.now() + _RESTART_TAKES
        while state.status == "restarting" and self._clock.now() < patience:
            await self._clock.sleep(SECOND // 10)
            state = (await self._need(call.workspace)).state
        if state.status != "running":
            raise RuntimeFailure(
                f"its status is {state.status}, with exit code {state.exit_code}", cause=Cause.CRASHING
            )

    async def measure(self, call: Call) -> Effort:
        container = await self._need(call.workspace)
        with self._asking():
            return Stats.model_validate(*await self._handle(container).stats(stream=False)).effort()

    async def watch(
        self, listed: Callable[[Mapping[str, Sighting]], Awaitable[None]], changed: Callable[[str], None]
    ) -> None:
        # Podman 4 cannot filter events by a label's key. And `client.events` cannot say when it is listening,
        # which it must be before the listing.
        only = {"filters": json.dumps({"type": ["container"]})}
        self._forget_version()
        with self._asking():
            async with self.client._query("events", params=only) as response, response:
                containers = await self._list()
                await listed({each.workspace: each.sighting(self.agents) for each in containers})
                names = {each.id: each.workspace for each in containers}
                async for line in response.content:
                    event = Event.model_validate_json(line)
                    name, labels = event.actor.attributes.get("name", ""), event.actor.attributes
                    ours = ENABLE in labels and is_selected(labels, self.selector)
                    if event.action in _CHANGES and (ours or event.actor.id in names):
                        # After a rename, one workspace has gone and another has come.
                        for each in {names.pop(event.actor.id, name), name}:
                            changed(each)
                        if event.action not in ("destroy", "remove"):
                            names[event.actor.id] = name

    async def _list(self) -> list[Container]:
        """The engine's own list lacks the start time and `--rm`."""
        labels = [ENABLE, *(f"{key}={value}" for key, value in self.selector.items())]
        found = await self.client.containers.list(all=True, filters=json.dumps({"label": labels}))
        return [container for each in found if (container := await self._read(each.id))]

    async def _read(self, name_or_id: str) -> Container | None:
        with self._asking():
            try:
                answer = await self._show(name_or_id)
            except aiodocker.DockerError as error:
                # Any other 404 comes from something that is not the engine.
                if error.status == 404 and "no such container" in error.message.lower():
                    return None
                raise
            container = Container.model_validate(answer)
        ours = joins(container.workspace, container.config.labels, self.selector)
        return container if ours and container.presence is not Presence.GONE else None

    async def _show(self, name_or_id: str) -> object:
        """Every step begins here, so this is where an engine is found to have been upgraded."""
        handle = self.client.containers.container(quote(name_or_id, safe=""))
        try:
            return await handle.show()
        except aiodocker.DockerError as error:
            if error.status != _WRONG_VERSION:
                raise
        self._forget_version()
        return await handle.show()

    def _forget_version(self) -> None:
        self.client.api_version = "auto"

    async def _need(self, workspace: str) -> Container:
        if container := await self.find(workspace):
            return container
        raise missing(workspace)

    async def _once_no_stop_is_under_way(self, call: Call) -> Container:
        """A container that was told to stop looks like any other, until its time is up and it is killed."""
        container = await self._need(call.workspace)
        with self._asking():
            if container.state.stopping:
                # Podman leaves it so for good, if Podman itself died in mid-stop.
                await self._handle(container).stop(t=container.grace_seconds)
            elif container.presence is Presence.RUNNING and call.stop_sent_at is not None:
                killed_by = call.stop_sent_at + container.grace_seconds * SECOND + _KILL_TAKES
                with self._clock.move_on_after(killed_by - self._clock.now()):
                    await self._handle(container).wait()
            else:
                return container
        return await self._need(call.workspace)

    def _handle(self, container: Container) -> DockerContainer:
        """By id, so that nothing that has taken its name since is touched."""
        return self.client.containers.container(container.id)

    @contextmanager
    def _asking(self, refused: Cause | None = None) -> Iterator[None]:
        try:
            yield
        except aiodocker.DockerError as error:
            if error.status == _NO_CONNECTION:
                raise self._unreachable(error.__context__) from None
            cause = cause_of_status(error.status) or refused
            raise RuntimeFailure(f"{self._host} answered {error}", cause=cause) from None
        except aiohttp.ClientError as error:
            raise self._unreachable(error) from None
        except (ValueError, TypeError) as error:  # Ours and aiodocker's, for a body of another shape.
            raise RuntimeFailure(f"{self._host} does not answer as Docker does: {error}") from None

    def _unreachable(self, error: BaseException | None) -> RuntimeFailure:
        denied = isinstance(getattr(error, "os_error", None), PermissionError)
        cause = Cause.FORBIDDEN if denied else Cause.UNREACHABLE
        return RuntimeFailure(f"cannot reach {self._host}: {getattr(error, 'strerror', error)}", cause=cause)
