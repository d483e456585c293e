"""The few requests that we make of Kubernetes' API server.

Answers are read as JSON into our own small models. The client's generated ones take far longer to build.
"""

import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import aiohttp
from kubernetes_asyncio.client import ApiClient
from pydantic import BaseModel, ValidationError

from idleness import Cause, RuntimeFailure
from idleness_adapters.runtimes.engines.credentials import Credentials
from idleness_adapters.runtimes.engines.engine import cause_of_status
from idleness_adapters.runtimes.engines.resources import Metadata, Resource

R = TypeVar("R", bound=Resource)

_PAGE = 500
_PING_SECONDS = 30
"""A load balancer would close a quiet connection."""


class ApiRefusal(RuntimeFailure):
    """The server's answer is not a success."""

    def __init__(self, status: int, body: bytes) -> None:
        try:
            said = json.loads(body)
            message, self.about = said["message"], said.get("details", {}).get("name")
        except (ValueError, KeyError, TypeError):
            message, self.about = body[:200].decode(errors="replace").strip(), None
        super().__init__(f"the API server answered {status}: {message}", cause=cause_of_status(status))
        self.status = status


class _List(BaseModel, Generic[R]):
    metadata: Metadata
    items: list[R]


class _Event(BaseModel):
    type: str
    object: Resource


class Cluster:
    """One namespace. It connects on first use."""

    def __init__(self, kubeconfig: Path | None, context: str | None, namespace: str | None) -> None:
        self._credentials = Credentials(kubeconfig, context, namespace)

    async def connect(self) -> ApiClient:
        """It only reads the credentials, and raises `Invalid` if there are none."""
        return await self._credentials.client()

    async def close(self) -> None:
        await self._credentials.close()

    async def serves(self, kind: type[Resource]) -> bool:
        """Anybody may ask this, whatever their role."""
        try:
            async with self._ask("GET", kind.api) as response:
                return any(each["name"] == kind.plural for each in (await response.json())["resources"])
        except ApiRefusal as refusal:
            if refusal.status == 404:
                return False
            raise

    async def get(self, kind: type[R], name: str) -> R | None:
        try:
            async with self._ask("GET", await self._path(kind, name)) as response:
                return kind.model_validate_json(await response.read())
        except ApiRefusal as refusal:
            # A 404 that does not name it comes from something other than the API server.
            if refusal.status == 404 and refusal.about == name:
                return None
            raise

    async def list(self, kind: type[R], label: str) -> tuple[list[R], str]:
        """All that have this label, and the version to watch from."""
        items: list[R] = []
        query = {"labelSelector": label, "limit": _PAGE, "continue": ""}
        while True:
            async with self._ask("GET", await self._path(kind), query) as response:
                page = _List[kind].model_validate_json(await response.read())  # type: ignore[valid-type]
            items += page.items
            if not page.metadata.next_page:
                return items, page.metadata.resource_version
            query["continue"] = page.metadata.next_page

    async def watch(
        self, kind: type[Resource], version: str, changed: Callable[[str], None], **selector: str
    ) -> None:
        """Until the server ends it, which it does when `version` has become too old."""
        query = {"watch": "true", "resourceVersion": version, **selector}
        async with self._ask("GET", await self._path(kind), query) as response:
            async for line in response.content:
                event = _Event.model_validate_json(line)
                if event.type == "ERROR":
                    return
                changed(event.object.metadata.name)

    async def update(self, read: Resource, annotations: dict[str, str], spec: dict[str, Any]) -> bool:
        """Make both changes at once, or neither if it has changed since it was read. Say which."""
        metadata = {"resourceVersion": read.metadata.resource_version, "annotations": annotations}
        path = await self._path(type(read), read.metadata.name)
        try:
            async with self._ask("PATCH", path, body={"metadata": metadata, "spec": spec}) as response:
                await response.read()
        except ApiRefusal as refusal:
            if refusal.status in (404, 409):
                return False
            raise
        return True

    async def open_socket(
        self, of: Resource, part: str, query: Sequence[tuple[str, str]], protocol: str
    ) -> aiohttp.ClientWebSocketResponse[bool]:
        """Call it just after another request, which will have renewed a token that had expired."""
        client, headers = await self.connect(), {"User-Agent": "idleness"}
        await client.update_params_for_auth(headers, [], ["BearerToken"])
        place, rest = str(client.configuration.host), client.rest_client
        try:
            return await rest.pool_manager.ws_connect(
                place + await self._path(type(of), of.metadata.name, part),
                params=query,
                headers=headers,
                protocols=[protocol],
                heartbeat=_PING_SECONDS,
                proxy=rest.proxy,
                server_hostname=client.configuration.tls_server_name,
            )
        except aiohttp.WSServerHandshakeError as error:
            raise ApiRefusal(error.status, f"it refuses {of.plural}/{part}".encode()) from None
        except aiohttp.ClientError as error:
            raise RuntimeFailure(f"cannot reach {place}: {error}", cause=Cause.UNREACHABLE) from None

    async def _path(self, kind: type[Resource], *name: str) -> str:
        await self.connect()
        parts = "namespaces", str(self._credentials.namespace), kind.plural, *name
        return "/".join([kind.api, *(quote(part, safe="") for part in parts)])

    @asynccontextmanager
    async def _ask(
        self, method: str, path: str, query: dict[str, Any] | None = None, body: object = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        client = await self.connect()

        async def send() -> aiohttp.ClientResponse:
            response: aiohttp.ClientResponse = await client.call_api(
                path,
                method,
                query_params=[*(query or {}).items()],
                header_params={"Accept": "application/json", "Content-Type": "application/merge-patch+json"},
                body=body,
                auth_settings=["BearerToken"],
                _preload_content=False,
            )
            return response

        try:
            response = await send()
            if response.status == 401:
                response.close()
                self._credentials.refused()
                client = await self.connect()
                response = await send()
            async with response:
                if not response.ok:
                    raise ApiRefusal(response.status, await response.read())
                yield response
        except aiohttp.ClientError as error:
            self._credentials.cut_off()
            place = client.configuration.host
            raise RuntimeFailure(f"cannot reach {place}: {error}", cause=Cause.UNREACHABLE) from None
        except ValidationError as error:
            raise RuntimeFailure(f"cannot read the answer to {path}: {error}") from None
