"""A runtime behind one URL, which gets a signed POST for each step."""

import hmac
import json
import os
import secrets
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import cached_property

import httpx
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from idleness import Busy, Call, Clock, Degraded, Fenced, Invalid, RuntimeFailure, Saved, Wait
from idleness.durations import HOUR, SECOND, Duration, Instant
from idleness.evidence.reports import Count
from idleness_adapters.client.http import http_client, web_address
from idleness_adapters.runtimes.fences import Fences
from idleness_adapters.runtimes.steps import (
    FENCED_STEPS,
    MAX_OUTPUT,
    OptionalStep,
    Result,
    RuntimeStep,
    SteppedRuntime,
    presence,
)
from idleness_adapters.text.views import WaitView

_DONE = (200, 201, 204)
"""Not 202, which promises only that the step will be done."""
_STATUSES: dict[tuple[RuntimeStep, int], type[RuntimeFailure]] = {
    ("stop", 409): Busy,
    ("stop", 412): Fenced,
    ("freeze", 409): Busy,
    ("freeze", 412): Fenced,
    ("wake", 412): Fenced,
}
_LONGEST_DELAY = HOUR


class Webhook(BaseModel):
    """A `[runtimes.NAME]` table of the kind `webhook`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    url: str
    secret_env: str = Field(description="The variable that holds the key for signatures.")
    optional_steps: list[OptionalStep] = []


class _Answer(BaseModel):
    snapshot: str | None = None
    size: Count = 0
    degraded: bool = False
    state: str | None = None


class WebhookRuntime(SteppedRuntime):
    def __init__(self, webhook: Webhook, fences: Fences, clock: Clock) -> None:
        super().__init__(webhook.optional_steps)
        self._url, self._secret_env = web_address("url", webhook.url), webhook.secret_env
        self._fences, self._clock = fences, clock

    @cached_property
    def _client(self) -> httpx.AsyncClient:
        # The controller limits each call's time, and a shared cap would let slow calls hold up a wake.
        return http_client(self._url, timeout=None, limits=httpx.Limits(max_connections=None))

    async def check(self) -> None:
        self._secret()

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    async def perform(self, step: RuntimeStep, call: Call, wait: Wait | None = None) -> Result:
        if step in FENCED_STEPS:
            await self._fences.check(call)
        response, body = await self._post(step, call, wait)
        if response.status_code not in _DONE:
            kind = _STATUSES.get((step, response.status_code), RuntimeFailure)
            raise kind(
                f"{step} answered {response.status_code}: {body[:2000].decode(errors='replace')}",
                retry_after=_delay(response.headers.get("Retry-After", ""), self._clock.now()),
            )
        if step not in ("snapshot", "verify", "inspect"):
            return None
        try:
            answer = _Answer.model_validate_json(body.strip() or b"{}")
        except ValidationError:
            raise RuntimeFailure(f"{step} did not answer with the JSON object that we expect") from None
        if step == "inspect":
            return presence(answer.state)
        if step == "verify" and answer.degraded:
            raise Degraded("the snapshot is incomplete")
        return Saved(answer.snapshot, answer.size) if answer.snapshot else None

    async def _post(self, step: RuntimeStep, call: Call, wait: Wait | None) -> tuple[httpx.Response, bytes]:
        key = f"{wait.id if wait else call.run or secrets.token_hex(12)}:{step}"
        request = {
            "step": step,
            "key": key,
            "workspace": call.workspace,
            "run": call.run,
            "fence": call.fence,
            "snapshot": call.snapshot,
            **({"frozen": True} if call.frozen else {}),
            "labels": dict(call.labels),
            "wait": WaitView.of(wait).to_dict() if wait else None,
        }
        content, at = json.dumps(request).encode(), self._clock.now() // SECOND
        signature = hmac.new(self._secret(), b"%d.%b" % (at, content), "sha256").hexdigest()
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": key,
            "Idleness-Signature": f"t={at},v1={signature}",
        }
        try:
            async with self._client.stream("POST", self._url, content=content, headers=headers) as response:
                body = b""
                async for chunk in response.aiter_bytes():
                    if len(body := body + chunk) >= MAX_OUTPUT:
                        break
                return response, body[:MAX_OUTPUT]
        except httpx.HTTPError as error:
            raise RuntimeFailure(f"{step} got no answer: {error!r}") from error

    def _secret(self) -> bytes:
        if not (secret := os.environ.get(self._secret_env)):
            raise Invalid("secret_env", f"the variable {self._secret_env} is not set")
        return os.fsencode(secret)


def _delay(retry_after: str, now: Instant) -> Duration:
    """The header gives seconds or a date."""
    delay = 0
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            delay = int(retry_after) * SECOND
        else:
            delay = int(parsedate_to_datetime(retry_after).timestamp() * SECOND) - now
    return min(max(delay, 0), _LONGEST_DELAY)
