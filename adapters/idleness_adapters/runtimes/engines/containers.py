"""What we read of Docker's and Podman's answers, and what it means."""

from collections.abc import Collection
from typing import Any

from pydantic import AliasPath, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_pascal

from idleness import Cause, Degraded, Effort, Presence, Sighting
from idleness.evidence.effort import payload
from idleness_adapters.runtimes.engines.engine import emptied
from idleness_adapters.runtimes.engines.labels import labelled

_PRESENCE = {
    "running": Presence.RUNNING,
    "restarting": Presence.STARTING,
    "paused": Presence.FROZEN,
    "removing": Presence.GONE,
    "dead": Presence.GONE,
}


class _Lenient(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: Any) -> Any:
        """Go writes an empty map or list as null."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None}


class _DockerPart(_Lenient):
    model_config = ConfigDict(alias_generator=to_pascal)


class _Health(_DockerPart):
    status: str = ""
    failing_streak: int = 0

    @property
    def passes(self) -> bool:
        """From a pause until its next check, Docker calls it unhealthy though no check has failed."""
        return self.status != "starting" and not (self.status == "unhealthy" and self.failing_streak)


class _State(_DockerPart):
    status: str
    started_at: str = ""
    exit_code: int = 0
    running: bool = True
    health: _Health = _Health()

    @property
    def stopping(self) -> bool:
        """Only Podman has this state. Newer ones give it the status `running`, but leave `Running` false."""
        return self.status == "stopping" or (self.status == "running" and not self.running)


class _Config(_DockerPart):
    labels: dict[str, str] = {}
    working_dir: str = ""
    stop_timeout: int = 0
    health_test: list[str] | None = Field(None, validation_alias=AliasPath("Healthcheck", "Test"))
    """`CMD` or `CMD-SHELL`, and then the command."""

    @property
    def checks(self) -> tuple[str, ...]:
        return (" ".join(self.health_test[1:]),) if self.health_test else ()


class _HostConfig(_DockerPart):
    auto_remove: bool = False
    tmpfs: dict[str, str] = {}


class _Mount(_DockerPart):
    type: str = ""
    name: str = ""
    source: str = ""
    destination: str


class Container(_DockerPart):
    id: str
    name: str
    restart_count: int = 0
    state: _State
    config: _Config
    host_config: _HostConfig
    mounts: list[_Mount] = []

    @property
    def workspace(self) -> str:
        return self.name.removeprefix("/")

    @property
    def presence(self) -> Presence:
        return (
            Presence.STARTING if self.state.stopping else _PRESENCE.get(self.state.status, Presence.STOPPED)
        )

    @property
    def grace_seconds(self) -> int:
        """From SIGTERM to SIGKILL; negative if there is no limit. Podman's socket makes an unset one 0."""
        return self.config.stop_timeout or 10

    def hazard(self, volumes_in_memory: frozenset[str] = frozenset()) -> Degraded | None:
        if self.host_config.auto_remove:
            return Degraded("it was created with --rm", cause=Cause.REMOVED_ON_STOP)
        mounts = (m.destination for m in self.mounts if m.type == "tmpfs" or m.name in volumes_in_memory)
        return emptied([*self.host_config.tmpfs, *mounts], self.config.working_dir)

    def lasting(self, volumes_in_memory: Collection[str]) -> tuple[str, ...]:
        """Podman calls an overlay (`:O`) a bind, but keeps what is written to it only while it runs."""
        mounts = (each for each in self.mounts if each.type in ("bind", "volume"))
        kept = (
            each
            for each in mounts
            if each.name not in volumes_in_memory and "/userdata/overlay/" not in each.source
        )
        return "/", *(each.destination for each in kept)

    def sighting(self, agents: Collection[str]) -> Sighting:
        # A restart policy's own restarts are nobody's doing, and a crash loop must not keep it awake.
        instance = self.id[:12] if self.restart_count else f"{self.id[:12]} {self.state.started_at}"
        seen = Sighting(
            self.presence,
            instance,
            hazard=Cause.of(self.hazard()),
            restarts=self.restart_count,
            healthy=self.state.health.passes,
        )
        return labelled(seen, self.config.labels, {}, agents)


class _Actor(_DockerPart):
    id: str = Field(alias="ID")
    attributes: dict[str, str] = {}


class Event(_DockerPart):
    action: str = ""
    actor: _Actor


class _Interface(_Lenient):
    rx_bytes: int = 0
    tx_bytes: int = 0
    rx_packets: int = 0
    tx_packets: int = 0


class _Transfer(_Lenient):
    op: str
    value: int


class Stats(_Lenient):
    nanoseconds: int = Field(0, validation_alias=AliasPath("cpu_stats", "cpu_usage", "total_usage"))
    transfers: list[_Transfer] | None = Field(
        None, validation_alias=AliasPath("blkio_stats", "io_service_bytes_recursive")
    )
    networks: dict[str, _Interface] = {}

    def effort(self) -> Effort:
        return Effort(
            self.nanoseconds / 1e9,
            sum(each.value for each in self.transfers or () if each.op.lower() in ("read", "write")),
            sum(
                payload(n.rx_bytes + n.tx_bytes, n.rx_packets + n.tx_packets) for n in self.networks.values()
            ),
        )
