"""What we read of Kubernetes' objects, and what it means."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from idleness import Cause, Degraded, Presence, RuntimeFailure, Sighting
from idleness_adapters.runtimes.engines.engine import emptied
from idleness_adapters.runtimes.engines.labels import FENCE, labelled

_WAITING = {
    "ErrImagePull": Cause.CANNOT_PULL,
    "ImagePullBackOff": Cause.CANNOT_PULL,
    "ErrImageNeverPull": Cause.CANNOT_PULL,
    "InvalidImageName": Cause.CANNOT_PULL,
    "CreateContainerConfigError": Cause.CANNOT_START,
    "CreateContainerError": Cause.CANNOT_START,
    "RunContainerError": Cause.CANNOT_START,
    "CrashLoopBackOff": Cause.CRASHING,
}

_MAIN = "kubectl.kubernetes.io/default-container"


def _at(path: str, default: Any) -> Any:
    return Field(default, validation_alias=AliasPath(*path.split(".")))


class _KubernetesPart(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class Metadata(_KubernetesPart):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    next_page: str = Field(default="", alias="continue")


class Resource(_KubernetesPart):
    api: ClassVar[str] = "/api/v1"
    plural: ClassVar[str]

    metadata: Metadata = Metadata()

    @property
    def leaving(self) -> bool:
        return self.metadata.deletion_timestamp is not None


class VolumeClaim(Resource):
    plural = "persistentvolumeclaims"


class _Condition(_KubernetesPart):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    observed_generation: int | None = None


class _Conditioned(Resource):
    conditions: list[_Condition] = _at("status.conditions", [])

    def condition(self, type: str) -> _Condition:
        unknown = _Condition(type=type, status="Unknown")
        return next((each for each in self.conditions if each.type == type), unknown)


class _ContainerStatus(_KubernetesPart):
    name: str
    restart_count: int = 0
    waiting: str = _at("state.waiting.reason", "")
    message: str = _at("state.waiting.message", "")
    exit_code: int = _at("state.terminated.exitCode", 0)


class Pod(_Conditioned):
    plural = "pods"

    starters: list[_ContainerStatus] = _at("status.initContainerStatuses", [])
    containers: list[_ContainerStatus] = _at("status.containerStatuses", [])
    first_container: str = Field("", validation_alias=AliasPath("spec", "containers", 0, "name"))

    @property
    def default_container(self) -> str:
        return self.metadata.annotations.get(_MAIN, self.first_container)

    @property
    def ready(self) -> bool:
        return not self.leaving and self.condition("Ready").status == "True"

    def trouble(self) -> RuntimeFailure:
        """Why it is not ready."""
        name, scheduled = self.metadata.name, self.condition("PodScheduled")
        if self.leaving:
            return RuntimeFailure(f"the last pod {name} is still terminating", cause=Cause.NOT_READY)
        if scheduled.reason == "Unschedulable":
            return RuntimeFailure(f"pod {name}: {scheduled.message}", cause=Cause.UNSCHEDULABLE)
        for each in *self.starters, *self.containers:
            about = f"container {each.name} of pod {name}"
            if each.waiting in _WAITING:
                return RuntimeFailure(
                    f"{about}: {each.waiting}: {each.message}", cause=_WAITING[each.waiting]
                )
            if each.exit_code and each.restart_count:
                return RuntimeFailure(f"{about} exited again, with {each.exit_code}", cause=Cause.CRASHING)
        return RuntimeFailure(
            f"pod {name} is not ready: {self.condition('Ready').message}", cause=Cause.NOT_READY
        )


class _VolumeMount(_KubernetesPart):
    name: str
    mount_path: str
    read_only: bool = False


class _Container(_KubernetesPart):
    name: str = ""
    working_dir: str = ""
    volume_mounts: list[_VolumeMount] = []
    readiness_check: list[str] = _at("readinessProbe.exec.command", [])
    liveness_check: list[str] = _at("livenessProbe.exec.command", [])


class _PodSpec(_KubernetesPart):
    containers: list[_Container] = []
    volumes: list[dict[str, Any]] = []

    def volumes_with(self, *sources: str) -> set[str]:
        return {each["name"] for each in self.volumes if not each.keys().isdisjoint(sources)}


class Workload(_Conditioned):
    """An object that keeps one pod running, or none."""

    pod_spec: _PodSpec
    main_name: str | None = Field(
        None,
        validation_alias=AliasChoices(
            *(
                AliasPath("spec", each, "metadata", "annotations", _MAIN)
                for each in ("template", "podTemplate")
            )
        ),
    )
    claim_templates: list[Resource] = _at("spec.volumeClaimTemplates", [])

    @property
    @abstractmethod
    def up(self) -> bool:
        """Whether it is meant to run."""

    @property
    @abstractmethod
    def pod_name(self) -> str: ...

    @abstractmethod
    def spec_for(self, *, up: bool) -> dict[str, Any]: ...

    @abstractmethod
    def is_ready(self, pod: Pod | None) -> bool: ...

    @abstractmethod
    def is_down(self, pod: Pod | None) -> bool: ...

    @property
    @abstractmethod
    def claims(self) -> list[str]:
        """Those that its controller would make anew, and empty, if they were gone."""

    @property
    def fence(self) -> int:
        text = self.metadata.annotations.get(FENCE, "")
        return int(text) if text.isascii() and text.isdecimal() and len(text) <= 15 else 0

    def trouble(self, pod: Pod | None) -> RuntimeFailure:
        return (
            pod.trouble() if pod else RuntimeFailure(f"there is no pod {self.pod_name}", cause=Cause.NO_POD)
        )

    @property
    def _main(self) -> _Container:
        """The one in which commands run."""
        containers = self.pod_spec.containers or [_Container()]
        return next((each for each in containers if each.name == self.main_name), containers[0])

    @property
    def _temporary(self) -> set[str]:
        return self.pod_spec.volumes_with("emptyDir", "ephemeral") - {
            each.metadata.name for each in self.claim_templates
        }

    @property
    def lasting(self) -> tuple[str, ...]:
        return tuple(each.mount_path for each in self._main.volume_mounts if each.name not in self._temporary)

    @property
    def checks(self) -> tuple[str, ...]:
        commands = self._main.readiness_check, self._main.liveness_check
        return tuple(" ".join(each) for each in commands if each)

    def hazard(self) -> RuntimeFailure | None:
        spec, main = self.pod_spec, self._main
        claims = {each.metadata.name for each in self.claim_templates} | spec.volumes_with(
            "persistentVolumeClaim"
        )
        if not any(each.name in claims and not each.read_only for each in main.volume_mounts):
            return Degraded("its main container can write to no volume claim", cause=Cause.NO_VOLUME)
        lost = (
            emptied([mount.mount_path], each.working_dir)
            for each in spec.containers
            for mount in each.volume_mounts
            if mount.name in self._temporary and not mount.read_only
        )
        return next(filter(None, lost), None)

    def sighting(self, pod: Pod | None, agents: Collection[str]) -> Sighting:
        presence = (
            Presence.STOPPED if not self.up else Presence.RUNNING if self.is_ready(pod) else Presence.STARTING
        )
        seen = Sighting(presence, self.instance(pod), self.fence, Cause.of(self.hazard()))
        return labelled(seen, self.metadata.labels, self.metadata.annotations, agents)

    def instance(self, pod: Pod | None) -> str | None:
        return self.metadata.uid


class StatefulSet(Workload):
    api, plural = "/apis/apps/v1", "statefulsets"
    pod_label: ClassVar[str] = "statefulset.kubernetes.io/pod-name"
    """Its controller puts this on every pod."""

    pod_spec: _PodSpec = _at("spec.template.spec", _PodSpec())
    replicas: int = _at("spec.replicas", 1)
    first_ordinal: int = _at("spec.ordinals.start", 0)
    when_scaled: str = _at("spec.persistentVolumeClaimRetentionPolicy.whenScaled", "Retain")
    observed_generation: int = _at("status.observedGeneration", 0)

    @property
    def up(self) -> bool:
        return self.replicas > 0

    @property
    def pod_name(self) -> str:
        return f"{self.metadata.name}-{self.first_ordinal}"

    @property
    def claims(self) -> list[str]:
        return [f"{each.metadata.name}-{self.pod_name}" for each in self.claim_templates]

    def spec_for(self, *, up: bool) -> dict[str, Any]:
        return {"replicas": max(1, self.replicas) if up else 0}

    # Both go by the pod, because a rollout's status depends on the update strategy. But the pod proves
    # nothing until the controller has seen the latest change.
    def is_ready(self, pod: Pod | None) -> bool:
        return self.observed_generation >= self.metadata.generation and pod is not None and pod.ready

    def is_down(self, pod: Pod | None) -> bool:
        return self.observed_generation >= self.metadata.generation and pod is None

    def instance(self, pod: Pod | None) -> str | None:
        return pod.metadata.uid if pod else None

    def hazard(self) -> RuntimeFailure | None:
        if self.replicas > 1:
            return RuntimeFailure(f"it has {self.replicas} replicas", cause=Cause.SEVERAL_REPLICAS)
        if self.claim_templates and self.when_scaled == "Delete":
            return Degraded("its claims are deleted on scaling", cause=Cause.VOLUME_DELETED_ON_STOP)
        return super().hazard()


class Sandbox(Workload):
    """Of kubernetes-sigs/agent-sandbox. It goes by `Ready`, for `Suspended` can linger after a resume."""

    api, plural = "/apis/agents.x-k8s.io/v1beta1", "sandboxes"

    pod_spec: _PodSpec = _at("spec.podTemplate.spec", _PodSpec())
    operating_mode: str = _at("spec.operatingMode", "Running")

    @property
    def leaving(self) -> bool:
        return super().leaving or self.condition("Ready").reason == "SandboxExpired"

    @property
    def up(self) -> bool:
        return self.operating_mode != "Suspended"

    @property
    def pod_name(self) -> str:
        """One that came from a warm pool keeps its own."""
        return self.metadata.annotations.get("agents.x-k8s.io/pod-name") or self.metadata.name

    @property
    def claims(self) -> list[str]:
        return [f"{each.metadata.name}-{self.metadata.name}" for each in self.claim_templates]

    def spec_for(self, *, up: bool) -> dict[str, Any]:
        return {"operatingMode": "Running" if up else "Suspended"}

    def is_ready(self, pod: Pod | None) -> bool:
        ready = self.condition("Ready")
        return ready.status == "True" and ready.observed_generation in (None, self.metadata.generation)

    def is_down(self, pod: Pod | None) -> bool:
        return pod is None and self.condition("Ready").status != "True"
