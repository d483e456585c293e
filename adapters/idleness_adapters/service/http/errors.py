"""Every answer that is not a success. None holds a stack trace, or the words of a runtime or a database."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from idleness import IdlenessError, Invalid, NotFound, Run, State, StoreError, Verdict
from idleness.errors import UnreadableRecord
from idleness.values import Value
from idleness_adapters.client.http import Unavailable
from idleness_adapters.service.http.tokens import Forbidden, Unauthorized

log = logging.getLogger("idleness")


class TooLarge(IdlenessError):
    """The body is past its limit."""


@dataclass(frozen=True)
class Problem(Value):
    """`error` is for programs, and `message` for people. The rest is there where it applies."""

    error: str
    message: str
    field: str | None = None
    state: State | None = None
    reason: str | None = None
    verdict: Verdict | None = None
    run: Run | None = None

    def answer(self, status: int, headers: Mapping[str, str] | None = None) -> Response:
        # By `json`, whose escapes can carry whatever a caller put in a name.
        body = json.dumps({name: value for name, value in self.to_dict().items() if value is not None})
        return Response(body, status, headers, "application/json")


# By reference, because FastAPI would build the model anew for each route. The sleep route names it.
_PROBLEM = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"content": _PROBLEM, "description": "Refused. `error` says which way."},
    503: {"content": _PROBLEM, "description": "The store is unavailable. Try again."},
}


def answer(error: Exception) -> Response:
    match error:
        case Unauthorized():
            return Problem("unauthorized", str(error)).answer(401, {"WWW-Authenticate": "Bearer"})
        case Forbidden():
            return Problem("forbidden", str(error)).answer(403)
        case NotFound():
            return Problem("not_found", str(error)).answer(404)
        case TooLarge():
            return Problem("too_large", str(error)).answer(413)
        case Invalid():
            return Problem("invalid", str(error), error.field).answer(422)
        case RequestValidationError():
            return answer(_invalid(error.errors()[0]))
        case UnreadableRecord():
            return Problem("unreadable_record", str(error)).answer(500)
        case StoreError():
            log.debug("answering 503: %s", error)  # The scheduler warns of an outage, once.
            return Problem("unavailable", "the store is unavailable").answer(503, {"Retry-After": "1"})
        case Unavailable():
            return Problem("unavailable", str(error)).answer(503, {"Retry-After": "1"})
        case IdlenessError():
            return Problem("refused", str(error)).answer(409)
        case HTTPException(status_code=400):
            return answer(Invalid("body", "not valid JSON"))
        case HTTPException(status_code=status):
            message = "there is no such route" if status == 404 else "this route does not take that method"
            return Problem(HTTPStatus(status).name.lower(), message).answer(status, error.headers)
    return Problem("internal", "an unexpected error, which is in the service's log").answer(500)


def answer_errors(app: FastAPI) -> None:
    async def handle(_: Request, error: Exception) -> Response:
        return answer(error)

    for kind in IdlenessError, RequestValidationError, HTTPException, Exception:
        app.add_exception_handler(kind, handle)


def _invalid(error: Mapping[str, Any]) -> Invalid:
    if error["type"] == "json_invalid":
        return Invalid("body", "not valid JSON")
    place, *path = error["loc"]
    field = ".".join(ascii(str(part)[:64])[1:-1] for part in path if part != "[key]") or place
    unknown = error["type"] == "extra_forbidden"
    return Invalid(field, "unknown field" if unknown else error["msg"].removeprefix("Value error, ")[:256])
