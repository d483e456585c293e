"""What every client of the service shares: the connection, the paths, and the meaning of its errors."""

import ipaddress
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx

from idleness import IdlenessError, Invalid, NotFound, Refused

RENEW_EVERY = "Idleness-Renew-Every"
"""The header in which the service says how often to report, in milliseconds. Its policy decides, not ours."""


class Unavailable(IdlenessError):
    """The service did not answer, or cannot use its store. A later attempt may work."""


def web_address(field: str, text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and (url.port or 0) < 2**16
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable:
        raise Invalid(field, "give a URL such as http://127.0.0.1:4353")
    return url


def is_loopback(url: str | httpx.URL) -> bool:
    """Such a service is reached directly, whatever `HTTP_PROXY` says: that proxy would be sent the token."""
    host = httpx.URL(url).host.rstrip(".")
    with suppress(ValueError):
        return (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def http_client(url: str | httpx.URL, **options: Any) -> httpx.AsyncClient:
    direct = (
        httpx.AsyncHTTPTransport(limits=options.get("limits", httpx.Limits())) if is_loopback(url) else None
    )
    try:
        return httpx.AsyncClient(transport=direct, **options)
    except (ImportError, ValueError, httpx.InvalidURL) as error:
        raise Invalid("HTTP_PROXY, HTTPS_PROXY or ALL_PROXY", str(error)) from None


def checked_token(token: str, place: str = "IDLENESS_TOKEN") -> str:
    if not re.fullmatch("[!-~]+", token := token.strip()):
        raise Invalid(place, "it must hold a token for the service, in ASCII and with no spaces")
    return token


def connect(url: str, token: str, timeout: httpx.Timeout) -> httpx.AsyncClient:
    address, token = web_address("--server", url), checked_token(token)
    return http_client(
        address, base_url=address, headers={"Authorization": f"Bearer {token}"}, timeout=timeout
    )


def workspace_path(workspace: str, *rest: str) -> str:
    """Each part stays one segment, whatever it holds."""
    parts = [quote(part, safe="", errors="replace") for part in (workspace, *rest)]
    return "/v1/workspaces/" + "/".join(part if part.strip(".") else "%2E" * len(part) for part in parts)


def unreachable(client: httpx.AsyncClient, error: httpx.HTTPError) -> Unavailable:
    place = client.base_url.netloc.decode()
    return Unavailable(f"cannot reach the service at {place}: {str(error) or type(error).__name__}")


def error_of(response: httpx.Response) -> IdlenessError:
    """The error that the service meant by an answer that is not a success."""
    status = response.status_code
    try:
        problem = response.json()
        message, field = str(problem["message"]), str(problem.get("field") or "")
    except (ValueError, KeyError, TypeError):
        return Unavailable(f"{response.url.netloc.decode()} answered {status}, and not as the service does")
    if field:
        return Invalid(field, message.removeprefix(f"{field}: "))
    return (Unavailable if status >= 500 else NotFound if status == 404 else Refused)(message)
