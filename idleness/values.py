"""The base of every plain value, and its one JSON form."""

from collections.abc import Callable
from functools import cache
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ConfigDict, TypeAdapter
from pydantic.alias_generators import to_camel

CAMEL_CASE = ConfigDict(
    alias_generator=to_camel, validate_by_name=True, serialize_by_alias=True, defer_build=True
)
"""Building each model on its first use keeps the proxy, which uses few, small."""


def _built(kind: type) -> TypeAdapter[Any]:
    adapter: TypeAdapter[Any] = TypeAdapter(kind)
    adapter.rebuild()
    return adapter


_adapter: Callable[[type], TypeAdapter[Any]] = cache(_built)


class Value:
    """A frozen dataclass that reads and writes itself as camelCase JSON."""

    __pydantic_config__ = CAMEL_CASE

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        value: Self = _adapter(cls).validator.validate_json(text)
        return value

    def to_json(self) -> str:
        """The stored form. It spells out defaults, so that a later default cannot change its meaning."""
        return _adapter(type(self)).serializer.to_json(self).decode()

    def to_dict(self, mode: Literal["json", "python"] = "json") -> dict[str, Any]:
        plain: dict[str, Any] = _adapter(type(self)).dump_python(self, mode=mode)
        return plain


if TYPE_CHECKING:
    from dataclasses import replace as replace
else:
    _set = object.__setattr__

    def replace(value, /, **changes):
        """`dataclasses.replace` for a `Value`, without the pass over its fields that slowed every fold."""
        copy = object.__new__(type(value))
        _set(copy, "__dict__", value.__dict__ | changes)
        return copy


def digest(*parts: object) -> str:
    """A short, stable and opaque name for `parts`."""
    return blake2b(ascii(parts).encode(), digest_size=10).hexdigest()
