"""The ids under which agents keep the sessions that clients know by another: a small file for each."""

import logging
from contextlib import suppress

from idleness.values import digest
from idleness_adapters.acp.frames import encode, parse
from idleness_adapters.acp.jsonrpc import part, text
from idleness_adapters.files.home import Home, private

log = logging.getLogger("idleness")

KEPT = 10_000


class AliasFiles:
    def __init__(self, home: Home) -> None:
        self._home = home

    def save(self, agent: str, client_id: str, agent_id: str) -> None:
        try:
            path = self._home.folder("aliases") / digest(agent, client_id)
            if agent_id == client_id:
                return path.unlink(missing_ok=True)
            with open(path, "wb", opener=private) as file:
                file.write(encode({"sessionId": agent_id}))
            if len(saved := list(path.parent.iterdir())) > KEPT:
                for old in sorted(saved, key=lambda each: each.stat().st_mtime)[: KEPT // 10]:
                    old.unlink(missing_ok=True)
        except OSError as error:
            if agent_id != client_id:
                log.warning("a later proxy will not find session %s: %s", ascii(client_id), error)

    def recall(self, agent: str, client_id: str) -> str | None:
        with suppress(OSError):
            path = self._home.folder("aliases") / digest(agent, client_id)
            agent_id = text(part(parse(path.read_bytes())), "sessionId")
            path.touch()
            return agent_id
        return None
