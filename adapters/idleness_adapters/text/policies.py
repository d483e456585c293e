"""A policy in a line."""

from collections.abc import Collection

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo

from idleness import Policy
from idleness.durations import format_duration


def is_duration(field: FieldInfo) -> bool:
    return field.annotation is int and any(isinstance(each, BeforeValidator) for each in field.metadata)


def describe(policy: Policy, names: Collection[str]) -> str:
    """These settings, such as `idle_after 15m, ceiling 30m`."""
    return ", ".join(
        f"{name} {format_duration(value) if is_duration(Policy.model_fields[name]) else str(value).lower()}"
        for name, value in policy
        if name in names
    )
