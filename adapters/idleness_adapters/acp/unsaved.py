"""What a session's tool calls have left in its agent's processes, and nowhere else."""

import posixpath
import re
from dataclasses import dataclass

from idleness.evidence.shell import Change
from idleness.losses import Loss
from idleness_adapters.acp.jsonrpc import Json, parts, text

_MCP_TITLE = re.compile(r"^mcp[_.:/]|\bMCP [Ss]erver\)")


@dataclass(slots=True)
class Unsaved:
    home: str = "/"
    """The session's folder, in which a new shell begins."""
    servers: tuple[str, ...] = ()
    """The names of the MCP servers that the client gave it."""
    folder: str | None = "/"
    """Its shell's, or None if that cannot be told."""
    variables: bool = False
    used_mcp: bool = False

    @classmethod
    def of(cls, params: Json) -> "Unsaved":
        """Of a session that is opened with these."""
        home = posixpath.normpath(text(params, "cwd") or "/")
        names = filter(None, (text(each, "name") for each in parts(params, "mcpServers")))
        return cls(home, tuple(map(_plain, names)), home)

    @property
    def losses(self) -> list[Loss]:
        applies = {Loss.MCP_STATE: self.used_mcp, Loss.SHELL: self.variables or self.folder != self.home}
        return [loss for loss, found in applies.items() if found]

    def afresh(self) -> "Unsaved":
        return Unsaved(self.home, self.servers, self.home)

    def is_mcp(self, title: str) -> bool:
        """Agents title such a call in many ways, but most begin with the server's name."""
        return bool(
            _MCP_TITLE.search(title) or (self.servers and _plain(title[:256]).startswith(self.servers))
        )

    def ran(self, change: Change, *, surely: bool) -> None:
        """If it failed, or may have had a shell of its own, the shell may be in either place."""
        folder = change.moved(self.folder)
        self.folder = folder if surely or folder == self.folder else None
        self.variables |= change.sets


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", " ", f"{name} ").lower()
