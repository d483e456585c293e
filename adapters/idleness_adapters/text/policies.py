"""A policy in a line."""

from collections.abc import Collection
from typing import Any

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from idleness import Policy
from idleness.durations import format_duration


def is_duration(field: FieldInfo) -> bool:
    return field.annotation is int and any(isinstance(each, BeforeValidator) for each in field.metadata)


def describe(policy: Policy, names: Collection[str]) -> str:
    """These settings, such as `idle_after 15m, ceiling 30m`."""
    return ", ".join(f"{name} {_shown(name, value)}" for name, value in policy if name in names)


def _shown(name: str, value: Any) -> str:
    if isinstance(value, tuple):
        return "+".join(value) or "nothing"
    return format_duration(value) if is_duration(Policy.model_fields[name]) else str(value).lower()
