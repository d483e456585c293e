"""Kubernetes: a StatefulSet sleeps at zero replicas, and a Sandbox in the mode `Suspended`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import anyio
from pydantic import Field

from idleness import Busy, Call, Cause, Clock, Fenced, Presence, RuntimeFailure, Sighting
from idleness.durations import MINUTE, SECOND, Instant
from idleness_adapters.fleet.names import LabelKey
from idleness_adapters.racing import first_of
from idleness_adapters.runtimes.engines.cluster import Cluster
from idleness_adapters.runtimes.engines.engine import Description, EngineRuntime, EngineTable, missing
from idleness_adapters.runtimes.engines.labels import ENABLE, FENCE, joins
from idleness_adapters.runtimes.engines.pod_exec import PROTOCOL, PodExecution, as_user
from idleness_adapters.runtimes.engines.resources import (
    Pod,
    Resource,
    Sandbox,
    StatefulSet,
    VolumeClaim,
    Workload,
)
from idleness_adapters.runtimes.fences import Fences

_KINDS: dict[str, type[Workload]] = {"StatefulSet": StatefulSet, "Sandbox": Sandbox}
_PATIENCE: dict[Cause | None, int] = {
    Cause.NO_POD: 10 * SECOND,
    Cause.UNSCHEDULABLE: 10 * SECOND,
    Cause.NOT_READY: 2 * MINUTE,
}
"""How long a wake bears with what any start may pass through. Other trouble ends the attempt at once."""
_LOOK_ANYWAY = 2 * SECOND
_LabelValue = Annotated[str, Field(pattern=r"^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$")]


class KubernetesTable(EngineTable):
    """A `[runtimes.NAME]` table of the kind `kubernetes`."""

    namespace: str | None = Field(default=None, pattern=r"^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$")
    selector: dict[LabelKey, _LabelValue] = Field(default={})
    kubeconfig: Path | None = None
    context: str | None = None
    kinds: list[Literal["StatefulSet", "Sandbox"]] = Field(default=["StatefulSet", "Sandbox"], min_length=1)


class KubernetesRuntime(EngineRuntime):
    def __init__(self, table: KubernetesTable, folder: Path, fences: Fences, clock: Clock) -> None:
        super().__init__(table, folder, fences)
        kubeconfig = table.kubeconfig and folder / table.kubeconfig.expanduser()
        self.cluster, self._clock = Cluster(kubeconfig, table.context, table.namespace), clock
        self._kinds = [kind for name, kind in _KINDS.items() if name in table.kinds]

    async def check(self) -> None:
        await super().check()
        await self.cluster.connect()

    async def close(self) -> None:
        await self.cluster.close()

    async def find(self, workspace: str) -> Workload | None:
        """The labelled object of that name. If there is one of each kind, it is the StatefulSet."""
        for kind in self._kinds:
            found = await self.cluster.get(kind, workspace) if await self._is_served(kind) else None
            if found and self._is_ours(found):
                return found
        return None

    async def inspect(self, call: Call) -> Presence | Sighting:
        workload = await self.find(call.workspace)
        if workload is None:
            return Presence.GONE
        pod = await self.cluster.get(Pod, workload.pod_name) if workload.up else None
        return workload.sighting(pod, self.agents)

    async def describe(self, workspace: str) -> Description:
        workload = await self._need(workspace)
        disk, labels = (
            f"{workload.plural}/{workload.metadata.uid}",
            workload.metadata.labels | workload.metadata.annotations,
        )
        return Description(disk, workload.hazard(), workload.lasting, labels, workload.checks)

    async def stop(self, call: Call) -> None:
        if workload := await self._set(call, up=False):
            # If it is meant to run again, that is somebody else's doing, and the watch will record it.
            await self._wait(workload, lambda now, pod: now is None or now.up or now.is_down(pod))

    async def wake(self, call: Call) -> None:
        since: dict[Cause | None, Instant] = {}

        def is_ready(workload: Workload | None, pod: Pod | None) -> bool:
            if workload is None:
                raise missing(call.workspace)
            if not workload.up:
                raise RuntimeFailure("something else has stopped it again")
            if workload.is_ready(pod):
                return True
            trouble, now = workload.trouble(pod), self._clock.now()
            if now - since.setdefault(trouble.cause, now) >= _PATIENCE.get(trouble.cause, 0):
                raise trouble
            return False

        if (workload := await self._set(call, up=True)) is None:
            raise missing(call.workspace)
        await self._wait(workload, is_ready)

    async def execute(self, workspace: str, command: Sequence[str], user: str = "") -> PodExecution:
        pod = await self.cluster.get(Pod, (await self._need(workspace)).pod_name)
        if pod is None:
            raise RuntimeFailure(f"{workspace} has no pod", cause=Cause.NO_POD)
        query = [
            ("container", pod.default_container),
            *((each, "true") for each in ("stdin", "stdout", "stderr")),
            *(("command", each) for each in as_user(user, command)),
        ]
        return PodExecution(await self.cluster.open_socket(pod, "exec", query, PROTOCOL))

    async def watch(
        self, listed: Callable[[Mapping[str, Sighting]], Awaitable[None]], changed: Callable[[str], None]
    ) -> None:
        # Pods need no watch of their own, because their workload's status follows them.
        labels = ",".join([ENABLE, *(f"{key}={value}" for key, value in self.selector.items())])
        lists = {
            kind: await self.cluster.list(kind, labels) for kind in self._kinds if await self._is_served(kind)
        }
        pods = {each.metadata.name: each for each in (await self.cluster.list(Pod, StatefulSet.pod_label))[0]}
        workloads = [each for found, _ in reversed(lists.values()) for each in found if self._is_ours(each)]
        await listed(
            {each.metadata.name: each.sighting(pods.get(each.pod_name), self.agents) for each in workloads}
        )
        watches = [
            partial(self.cluster.watch, kind, version, changed, labelSelector=labels)
            for kind, (_, version) in lists.items()
        ]
        del lists, pods, workloads
        await first_of(anyio.sleep_forever, *watches)

    def _is_ours(self, workload: Workload) -> bool:
        return not workload.leaving and joins(workload.metadata.name, workload.metadata.labels, self.selector)

    async def _is_served(self, kind: type[Workload]) -> bool:
        return kind is StatefulSet or await self.cluster.serves(kind)

    async def _need(self, workspace: str) -> Workload:
        if workload := await self.find(workspace):
            return workload
        raise missing(workspace)

    async def _set(self, call: Call, *, up: bool) -> Workload | None:
        """The label and the token are checked on the very version that is changed."""
        while workload := await self.find(call.workspace):
            if call.fence < workload.fence:
                raise Fenced(f"token {call.fence} is older than {workload.fence}, in the annotation {FENCE}")
            if not up and Cause.of(workload.hazard()) is Cause.SEVERAL_REPLICAS:
                raise Busy("it has just been scaled up")
            if up and not workload.up and (call.snapshot or workload.fence):  # It has run before.
                await self._require_claims(workload)
            if await self.cluster.update(workload, {FENCE: str(call.fence)}, workload.spec_for(up=up)):
                break
        return workload

    async def _require_claims(self, workload: Workload) -> None:
        for name in workload.claims:
            claim = await self.cluster.get(VolumeClaim, name)
            if claim is None or claim.leaving:
                raise RuntimeFailure(f"the volume claim {name} has been deleted", cause=Cause.VOLUME_LOST)

    async def _wait(self, workload: Workload, done: Callable[[Workload | None, Pod | None], bool]) -> None:
        """Read both afresh whenever either changes: the workload first, so that the pod is no older."""
        name, changed = workload.metadata.name, asyncio.Event()

        async def listen(kind: type[Resource], name: str) -> None:
            with suppress(RuntimeFailure):
                await self.cluster.watch(
                    kind, "0", lambda _: changed.set(), fieldSelector=f"metadata.name={name}"
                )
            await anyio.sleep_forever()

        async def look() -> None:
            while True:
                changed.clear()
                now = await self.cluster.get(type(workload), name)
                pod = await self.cluster.get(Pod, (now or workload).pod_name)
                if done(now if now and self._is_ours(now) else None, pod):
                    return
                with self._clock.move_on_after(_LOOK_ANYWAY):
                    await changed.wait()

        await first_of(look, partial(listen, type(workload), name), partial(listen, Pod, workload.pod_name))
