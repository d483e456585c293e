"""Where the engine is, found as the `docker` command finds it.

aiodocker has a search of its own, but that puts a context before `DOCKER_HOST`, ignores `DOCKER_CONFIG`, and
allows only 100 connections.
"""

import hashlib
import os
import re
import ssl
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from pydantic import AliasPath, BaseModel, Field

from idleness import Invalid

_DEFAULT = "unix:///run/docker.sock" if sys.platform == "linux" else "unix:///var/run/docker.sock"


class _DockerConfig(BaseModel):
    current_context: str = Field("", alias="currentContext")


class _DockerContext(BaseModel):
    host: str = Field(validation_alias=AliasPath("Endpoints", "docker", "Host"))
    unverified: bool = Field(False, validation_alias=AliasPath("Endpoints", "docker", "SkipTLSVerify"))


@dataclass(frozen=True, slots=True)
class DockerHost:
    url: str
    certificates: Path | None = None
    """The folder of `ca.pem`, `cert.pem` and `key.pem`."""
    unverified: bool = False

    @classmethod
    def find(cls, given: str | None) -> "DockerHost":
        folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
        url = given or os.environ.get("DOCKER_HOST")
        context = "" if url else os.environ.get("DOCKER_CONTEXT") or _current_context(folder)
        if context in ("", "default"):
            certificates = Path(os.environ.get("DOCKER_CERT_PATH") or folder)
            found = cls(url or _DEFAULT, certificates if os.environ.get("DOCKER_TLS_VERIFY") else None)
        else:
            found = cls._of_context(folder / "contexts", context)
        if not re.match("(unix|tcp|https?)://.", found.url):
            raise Invalid("host", f"give a URL such as {_DEFAULT} or tcp://HOST:PORT, and not {found.url!r}")
        return found

    @classmethod
    @cache  # As with `_current_context`.
    def _of_context(cls, contexts: Path, name: str) -> "DockerHost":
        digest = hashlib.sha256(name.encode()).hexdigest()
        try:
            read = _DockerContext.model_validate_json((contexts / "meta" / digest / "meta.json").read_bytes())
        except (OSError, ValueError):
            raise Invalid("host", f"cannot read Docker's context {name!r} in {contexts}") from None
        certificates = contexts / "tls" / digest / "docker"
        return cls(read.host, certificates if certificates.is_dir() else None, read.unverified)

    def connector(self) -> tuple[str, aiohttp.BaseConnector]:
        """With the URL to ask. It has no cap, since each agent holds a connection for as long as it lives."""
        if self.url.startswith("unix://"):
            return "unix://localhost", aiohttp.UnixConnector(self.url.removeprefix("unix://"), limit=0)
        parts = urlsplit(self.url)
        secure = parts.scheme == "https" or self.certificates is not None or self.unverified
        port = "" if parts.port or parts.scheme != "tcp" else ":2375"
        url = f"{'https' if secure else 'http'}://{parts.netloc}{port}{parts.path.rstrip('/')}"
        return url, aiohttp.TCPConnector(limit=0, ssl=self._tls() if secure else True)

    def _tls(self) -> ssl.SSLContext:
        files = {each.name: each for each in self.certificates.iterdir()} if self.certificates else {}
        tls = ssl.create_default_context(cafile=files.get("ca.pem"))
        if "cert.pem" in files:
            tls.load_cert_chain(files["cert.pem"], files.get("key.pem"))
        if self.unverified:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        return tls


@cache
def _current_context(folder: Path) -> str:
    """Once for the process, so that a reload cannot move a fleet to whichever engine was used last."""
    file = folder / "config.json"
    try:
        return _DockerConfig.model_validate_json(file.read_bytes().strip() or "{}").current_context
    except FileNotFoundError:
        return ""
    except (OSError, ValueError):
        raise Invalid("host", f"cannot read Docker's current context from {file}; name the host") from None
