"""JSON-RPC messages, read without trust: any field may be missing, or of another type."""

import json
import re
from typing import Any, Literal, TypeAlias

from pydantic_core import from_json

Json: TypeAlias = dict[str, Any]
Sender: TypeAlias = Literal["client", "agent"]
Id: TypeAlias = str | int | float | None

INVALID_REQUEST = -32600
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
AUTH_REQUIRED = -32000

_NOTHING: Json = {}
_ID = rb'"id"\s*:\s*(-?\d{1,30}|"[^"\\]{0,256}")'
_BODY = re.compile(rb'"(?:params|result|error)"\s*:')
_decode = json.JSONDecoder(strict=False).decode


def parse(frame: bytes) -> Any:
    """The frame's value, or None if it is not JSON. It is only looked at: the bytes are what is forwarded."""
    try:
        return from_json(frame, cache_strings=False)
    except ValueError:
        return _parse_as_javascript_would(frame)


def _parse_as_javascript_would(frame: bytes) -> Any:
    """It is slower. But the peer will accept half a surrogate pair, so the frame's work must still count."""
    try:
        return _decode(frame.decode(errors="surrogateescape"))
    except RecursionError:
        return envelope(frame, frame)
    except ValueError:
        return None


def envelope(head: bytes, tail: bytes) -> Json:
    """The id and method of a frame that cannot be parsed whole, as far as its two ends show them."""
    before = _BODY.split(head[:1024], 1)[0]
    after = tail[-1024:].rstrip()[:-1].rpartition(b"}")[2]
    found: Json = {}
    for name, pattern in ("id", _ID), ("method", rb'"method"\s*:\s*("[^"\\]{1,256}")'):
        if match := re.search(pattern, before + after):
            found[name] = parse(match[1])
    return found


def encode(message: Any) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode()


def request(id: Id, method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def notification(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": method, "params": params}


def result(id: Id, value: Json) -> Json:
    return {"jsonrpc": "2.0", "id": id, "result": value}


def error(id: Id, cause: str, code: int = INTERNAL_ERROR) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": f"idleness: {cause}"}}


def part(value: Any, *path: str) -> Json:
    """The object at `path`, or an empty one, which must not be changed."""
    for name in path:
        value = value.get(name) if type(value) is dict else None
    return value if type(value) is dict else _NOTHING


def text(value: Json, name: str) -> str | None:
    found = value.get(name)
    return found if type(found) is str else None


def number(value: Json, name: str) -> int | None:
    found = value.get(name)
    return int(found) if isinstance(found, int | float) and 0 <= found < 2**53 else None


def id_of(message: Json, name: str = "id") -> Id:
    found = message.get(name)
    return found if isinstance(found, str | int | float) else None
