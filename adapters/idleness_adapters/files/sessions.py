"""What a later proxy must know of a session: a small file for each session and subject."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress

import psutil

from idleness.values import digest
from idleness_adapters.acp.frames import encode, parse
from idleness_adapters.acp.jsonrpc import Json, number, part, text
from idleness_adapters.files.home import Home
from idleness_adapters.files.lock import private

log = logging.getLogger("idleness")

KEPT = 10_000


class AliasFiles:
    """The ids under which agents keep the sessions that clients know by another."""

    def __init__(self, home: Home) -> None:
        self._folder = _Folder(home, "aliases")

    def save(self, agent: str, client_id: str, agent_id: str) -> None:
        try:
            self._folder.put(
                digest(agent, client_id), {"sessionId": agent_id} if agent_id != client_id else {}
            )
        except OSError as error:
            if agent_id != client_id:
                log.warning("a later proxy will not find session %s: %s", ascii(client_id), error)

    def recall(self, agent: str, client_id: str) -> str | None:
        return text(self._folder.get(digest(agent, client_id)), "sessionId")


class NoticeFiles:
    """What to tell of a session if its proxy ends now. Until that proxy has, they are ignored."""

    def __init__(self, home: Home) -> None:
        self._folder = _Folder(home, "notices")
        self._owner = {"pid": os.getpid(), "born": round(psutil.Process().create_time())}

    def save(self, agent: str, session: str, sentences: Sequence[str]) -> None:
        self._folder.put(digest(agent, session), {**self._owner, "sentences": sentences} if sentences else {})

    def take(self, agent: str, session: str) -> list[str]:
        """Each prompt waits for this."""
        saved = self._folder.get(digest(agent, session))
        sentences = saved.pop("sentences", None)
        if not isinstance(sentences, list) or saved == self._owner or _lives(saved):
            return []
        with suppress(OSError):
            self._folder.put(digest(agent, session), {})
        return [each for each in sentences if isinstance(each, str)]


def _lives(owner: Json) -> bool:
    with suppress(psutil.Error):
        process = psutil.Process(number(owner, "pid") or 0)
        same = abs(process.create_time() - (number(owner, "born") or 0)) < 2
        return same and process.status() != psutil.STATUS_ZOMBIE
    return False


class _Folder:
    """Beyond `KEPT` files, those that have been unused for longest give way."""

    def __init__(self, home: Home, name: str) -> None:
        self._home, self._name, self._path = home, name, home.root / name

    def put(self, name: str, value: Json) -> None:
        path = self._home.folder(self._name) / name
        if not value:
            return path.unlink(missing_ok=True)
        with open(path, "wb", opener=private) as file:
            file.write(encode(value))
        if len(saved := list(path.parent.iterdir())) > KEPT:
            for old in sorted(saved, key=lambda each: each.stat().st_mtime)[: KEPT // 10]:
                old.unlink(missing_ok=True)

    def get(self, name: str) -> Json:
        with suppress(OSError):
            path = self._path / name
            value = part(parse(path.read_bytes()))
            path.touch()
            return value
        return {}
