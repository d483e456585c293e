"""Which cluster we speak to, and as whom. The cluster is settled once. Only the credentials are renewed."""

import os
from functools import cache
from pathlib import Path

import anyio
from kubernetes_asyncio import config
from kubernetes_asyncio.client import ApiClient, Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigMerger

from idleness import Cause, Invalid, RuntimeFailure

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_settled: dict[tuple[str, str], tuple[str | None, str]] = {}
"""Each context's server and namespace, by its files and name. A reload must not follow a change of those."""


class Credentials:
    """They are read on first use."""

    def __init__(self, kubeconfig: Path | None, context: str | None, namespace: str | None) -> None:
        self._kubeconfig = str(kubeconfig or os.environ.get("KUBECONFIG", ""))
        self._context, self.namespace = context, namespace
        self._clients: list[ApiClient] = []
        """The last is in use. The others may still carry a watch or an agent."""
        self._certificate = b""
        self._reading, self._doubted = anyio.Lock(), False

    async def client(self) -> ApiClient:
        """The first call raises `Invalid` if there are no credentials."""
        async with self._reading:
            if not self._clients:
                self._use(*await self._read())
            elif self._doubted:
                await self._renew()
            self._doubted = False
            return self._clients[-1]

    def refused(self) -> None:
        """The server answered 401. Tokens expire, and so do certificates."""
        self._doubted = True

    def cut_off(self) -> None:
        """A proxy in front of the server refuses an old certificate by hanging up."""
        self._doubted |= bool(self._certificate)

    async def close(self) -> None:
        for client in self._clients:
            await client.close()

    async def _renew(self) -> None:
        known = self._clients[-1].configuration
        try:
            fresh, certificate = await self._read()
        except Invalid as error:
            raise RuntimeFailure(error.problem, cause=Cause.FORBIDDEN) from None
        if certificate == self._certificate:
            known.api_key, known.refresh_api_key_hook = fresh.api_key, fresh.refresh_api_key_hook
        else:
            self._use(fresh, certificate)  # A client reads its certificate only when it is made.

    def _use(self, configuration: Configuration, certificate: bytes) -> None:
        # No cap: each wake holds two watches, and would wait for ever behind the others'.
        configuration.connection_pool_maxsize = 0
        try:
            client = ApiClient(configuration)
        except OSError as error:  # As when a certificate has been renewed, and its key not yet.
            raise RuntimeFailure(f"cannot use the certificates: {error}", cause=Cause.FORBIDDEN) from None
        client.user_agent = "idleness"
        self._clients.append(client)
        self._certificate = certificate

    async def _read(self) -> tuple[Configuration, bytes]:
        in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and not (self._kubeconfig or self._context)
        files, read = self._kubeconfig or "~/.kube/config", Configuration()
        try:
            if in_cluster:
                config.load_incluster_config(read)
                namespace = self.namespace or _OWN_NAMESPACE.read_text().strip()
            else:
                self._context = self._context or _current_context(files)
                loader = await config.load_kube_config(_filled(files), self._context, read, False)
                found = read.host, (loader.current_context or {})["context"].get("namespace", "")
                host, namespace = _settled.setdefault((files, self._context), found)
                if host != read.host:
                    moved = f"the context {self._context!r} now leads to {read.host}, and not to {host}"
                    raise LookupError(f"{moved}; restart the service if that is meant")
            self.namespace = self.namespace or namespace or "default"
            return read, Path(read.cert_file).read_bytes() if read.cert_file else b""
        except Exception as error:  # The loader lets through whatever a malformed file makes it raise.
            source = "the pod's service account" if in_cluster else files
            raise Invalid(
                "kubeconfig", f"cannot get a cluster and credentials from {source}: {error}"
            ) from None


@cache
def _current_context(files: str) -> str:
    """The first that is set, as for kubectl; the library takes the last. A reload gets the same answer."""
    for read in KubeConfigMerger(_filled(files)).config_files.values():
        if name := read.get("current-context"):
            return str(name)
    raise LookupError("it has no current context")


def _filled(files: str) -> str:
    """kubectl passes over an empty file, on which the library fails."""
    paths = (Path(each).expanduser() for each in files.split(os.pathsep))
    return os.pathsep.join(str(each) for each in paths if each.is_file() and each.read_bytes().strip())
