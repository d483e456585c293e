"""Who is calling. What each may do is in `auth`."""

import hashlib
import hmac
import os
import re
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from idleness import IdlenessError, Invalid, Workspace
from idleness.durations import DAY, Instant
from idleness_adapters.client.http import checked_token

_PREFIX = "idw_"
_TICKET = re.compile(rb"idt_(\d{1,15})_(\d{1,15})_(?:(r?b?)_)?[0-9a-f]{40}")
"""Its letters say that it is read-only, and that it is only for coming back."""
TO_RETURN = DAY
"""For this long after its ticket has expired, a client that was let in can reconnect."""


class Unauthorized(IdlenessError):
    """The token is missing, or is not valid here."""


class Forbidden(IdlenessError):
    """This kind of token may not do this."""


class Role(Enum):
    ADMIN = auto()
    READER = auto()
    WORKSPACE = auto()
    TICKET = auto()


@dataclass(frozen=True, slots=True)
class Caller:
    role: Role
    proof: str = ""
    """The hash of a workspace's token, or when a ticket's workspace was registered."""
    expires_at: Instant = 0
    letters: str = ""

    @property
    def read_only(self) -> bool:
        return "r" in self.letters

    @property
    def admin(self) -> bool:
        return self.role is Role.ADMIN

    def check(self, workspace: Workspace) -> None:
        """Every route that admits a workspace's token or a ticket must call this."""
        stored = (workspace.registration.token_hash or "").rpartition(":")[2]
        if self.role is Role.WORKSPACE and not hmac.compare_digest(self.proof, stored):
            raise Unauthorized(f"this token is not that of workspace {workspace.id!r}")
        if self.role is Role.TICKET and self.proof != str(workspace.created_at):
            raise Unauthorized(f"this ticket is for an earlier workspace called {workspace.id!r}")


class Tokens:
    """A workspace's token is derived from the admin's and a stored salt.

    So a registration whose answer was lost can be repeated for the same token, though the store holds none.
    Checking needs only the hash, so workspaces' tokens outlive a change of the admin's. A ticket is only
    signed, so every replica knows it, and a change of the admin's token ends them all.
    """

    def __init__(self, admin: str, reader: str | None = None) -> None:
        self._admin = checked_token(admin).encode()
        self._reader = checked_token(reader, "IDLENESS_READ_TOKEN").encode() if reader else None
        if self._reader == self._admin:
            raise Invalid("IDLENESS_READ_TOKEN", "it must differ from the admin token")

    def caller(self, token: bytes, workspace: str, now: Instant) -> Caller:
        """`workspace` is the one that the request names, if any."""
        if hmac.compare_digest(token, self._admin):
            return Caller(Role.ADMIN)
        if self._reader and hmac.compare_digest(token, self._reader):
            return Caller(Role.READER)
        if token.startswith(_PREFIX.encode()):
            return Caller(Role.WORKSPACE, _hash(token))
        if not (ticket := _TICKET.fullmatch(token)):
            raise Unauthorized("this token is not valid")
        created_at, expires_at, letters = int(ticket[1]), int(ticket[2]), (ticket[3] or b"").decode()
        if not hmac.compare_digest(token, self._ticket(workspace, created_at, expires_at, letters).encode()):
            raise Unauthorized("this ticket is not valid here")
        if now >= expires_at + TO_RETURN * ("b" in letters):
            raise Unauthorized("this ticket has expired")
        return Caller(Role.TICKET, str(created_at), expires_at, letters)

    def ticket(self, workspace: Workspace, expires_at: Instant, *, read_only: bool = False) -> str:
        return self._ticket(workspace.id, workspace.created_at, expires_at, "r" * read_only)

    def return_ticket(self, workspace: Workspace, caller: Caller) -> str:
        """It keeps the first one's expiry, so that no chain of them lasts longer."""
        return self._ticket(
            workspace.id, workspace.created_at, caller.expires_at, "r" * caller.read_only + "b"
        )

    def new(self) -> tuple[str, str]:
        """A token, and what to store for it."""
        return self._derive(secrets.token_hex(16))

    def token_of(self, workspace: Workspace) -> str | None:
        """None if it was issued under another admin token."""
        token, stored = self._derive((workspace.registration.token_hash or "").partition(":")[0])
        return token if stored == workspace.registration.token_hash else None

    def _derive(self, salt: str) -> tuple[str, str]:
        token = _PREFIX + self._signed(salt)
        return token, f"{salt}:{_hash(token.encode())}"

    def _ticket(self, workspace: str, created_at: Instant, expires_at: Instant, letters: str) -> str:
        terms = f"idt_{created_at}_{expires_at}_" + f"{letters}_" * bool(letters)
        return terms + self._signed(terms + workspace)

    def _signed(self, text: str) -> str:
        return hmac.new(self._admin, text.encode(), "sha256").hexdigest()[:40]


def stored_token(path: Path) -> str:
    """The admin token in a private file, which is made on first use. Replicas may race to make it."""
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            path.hardlink_to(draft.name)
    return checked_token(path.read_text(encoding="ascii", errors="replace"), str(path))


def _hash(token: bytes) -> str:
    return hashlib.sha256(token).hexdigest()
