"""Reading an engine's labels: whether a workspace joins, in which group, and with what policy."""

import logging
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter, ValidationError

from idleness import Policy, Sighting
from idleness.policy import Overrides, Setting
from idleness_adapters.fleet.names import MAX_LABELS, Id, LabelKey, LabelValue, WorkspaceId
from idleness_adapters.text.input_errors import first_problem, unknown

log = logging.getLogger("idleness")

_PREFIX = "idleness."
ENABLE = f"{_PREFIX}enable"
FENCE = f"{_PREFIX}fence"
GROUP = f"{_PREFIX}group"
AGENT, USER, WORKDIR = (_PREFIX + each for each in ("agent", "user", "workdir"))
_COMPOSE_PROJECT = "com.docker.compose.project"

_SETTINGS = {_PREFIX + name.replace("_", "-"): name for name in Policy.model_fields}
_MOST_NAMED = 16
_LONGEST_PROBLEM = 200
_ID: TypeAdapter[str] = TypeAdapter(WorkspaceId)
_GROUP: TypeAdapter[str] = TypeAdapter(Id)
_LABEL: TypeAdapter[tuple[str, str]] = TypeAdapter(tuple[LabelKey, LabelValue])


def is_selected(labels: Mapping[str, str], selector: Mapping[str, str]) -> bool:
    return selector.items() <= labels.items()


def joins(name: str, labels: Mapping[str, str], selector: Mapping[str, str] | None = None) -> bool:
    """Whether it is ours to touch. One that seems meant to be, and is not, is named in the log."""
    value = labels.get(ENABLE, "false") if is_selected(labels, selector or {}) else "false"
    if value not in ("true", "false"):
        log.warning("%s is left alone: its label %s must be 'true' or 'false', not %r", name, ENABLE, value)
    elif value == "true":
        with suppress(ValidationError):
            return bool(_ID.validate_python(name))
        log.warning("%s is left alone: its name is too long for a workspace's id", name)
    return False


def agent_problems(labels: Mapping[str, str], agents: Collection[str]) -> dict[str, str]:
    """What is wrong with each label that chooses the agent. None is ignored, or the wrong agent would run."""
    problems, folder = {}, labels.get(WORKDIR)
    if labels.get(AGENT) and labels[AGENT] not in agents:
        problems[AGENT] = "must be the name of one of its runtime's `agents`"
    if folder and (not folder.startswith("/") or "\0" in folder):
        problems[WORKDIR] = "must be an absolute path"
    return problems


def labelled(
    sighting: Sighting, labels: Mapping[str, str], annotations: Mapping[str, str], agents: Collection[str]
) -> Sighting:
    """Each setting is read by itself, so that a bad one spoils no other."""
    policy: dict[str, Setting] = {}
    bad = agent_problems({**labels, **annotations}, agents)
    group = None
    with suppress(ValueError):
        group = _group(labels.get(_COMPOSE_PROJECT, "")) or None
    for key, value in sorted({**labels, **annotations}.items()):
        if key.startswith(_PREFIX) and key not in (ENABLE, FENCE, AGENT, USER, WORKDIR):
            try:
                if key == GROUP:
                    group = _group(value)
                else:
                    policy |= _setting(key, value)
            except ValueError as error:
                if len(bad) < _MOST_NAMED:
                    bad[key[:_LONGEST_PROBLEM]] = str(error)[:_LONGEST_PROBLEM]
    fitting = [label for label in sorted(labels.items()) if _fits(label)]
    return replace(sighting, labels=dict(fitting[:MAX_LABELS]), policy=policy, bad_labels=bad, group=group)


def _group(name: str) -> str:
    try:
        return name and _GROUP.validate_python(name)
    except ValidationError as error:
        raise ValueError(first_problem(error)[1]) from None


def _setting(key: str, value: str) -> Overrides:
    name = _SETTINGS.get(key.replace("_", "-"))
    if name is None:
        raise ValueError(unknown("setting", key, [*_SETTINGS, GROUP]))
    try:
        return Policy.model_validate({name: value}).overrides()
    except ValidationError as error:
        raise ValueError(first_problem(error)[1]) from None


def _fits(label: tuple[str, str]) -> bool:
    with suppress(ValidationError):
        return bool(_LABEL.validate_python(label))
    return False
