"""Traces: one line of `{"at", "from", "message"}` for each message.

What the proxy learnt other than from a frame is written as a *note*: a notification under `_idleness/`. Notes
exist only in traces. On the wire such a frame means nothing, and is not recorded.
"""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anyio

from idleness import Invalid
from idleness.durations import EPOCH_SECONDS, Instant
from idleness.signals import (
    AgentEnded,
    Computed,
    Named,
    Opened,
    Progressed,
    Released,
    Resumed,
    Settling,
    Signal,
    WorkKind,
)
from idleness_adapters.acp.frames import encode, members
from idleness_adapters.acp.jsonrpc import Json, Sender, number, part, text
from idleness_adapters.acp.monitor import Monitor
from idleness_adapters.acp.observer import AGENT, reads
from idleness_adapters.acp.redaction import opaque, pruned
from idleness_adapters.files.lines import read_lines
from idleness_adapters.files.lock import private

log = logging.getLogger("idleness")

Line = tuple[Instant, Sender, Any]
_NOTES = "_idleness/"
_YEAR_9000 = 221_845_392_000_000


def read_trace(path: str) -> Iterator[Line]:
    for place, value in read_lines(path, cut_off=True):
        line = part(value)
        at, sender = number(line, "at"), line.get("from")
        if at is None or at > _YEAR_9000 or isinstance(line["at"], bool):
            raise Invalid(place, '"at" must be a time in epoch milliseconds')
        if int(at) in EPOCH_SECONDS:
            raise Invalid(place, '"at" is in epoch seconds; multiply it by 1000')
        if sender not in ("client", "agent"):
            raise Invalid(place, '"from" must be "client" or "agent"')
        if not isinstance(line.get("message"), dict | list):
            raise Invalid(place, '"message" must be a JSON-RPC message')
        yield at, sender, line["message"]


def feed(monitor: Monitor, sender: Sender, message: Any, now: Instant) -> None:
    """One line of a trace."""
    method, params = text(part(message), "method") or "", part(message, "params")
    if not method.startswith(_NOTES):
        return monitor.feed(sender, message, now)
    session, key = text(params, "sessionId") or "", text(params, "key") or ""
    kind = next((each for each in WorkKind if each == params.get("kind")), None)  # 0.1.0 wrote none.
    signals: dict[str, Signal] = {
        "computed": Computed(number(params, "since") or 0, number(params, "until") or 0),
        "opened": Opened(key, kind.value, kind=kind) if kind else Opened(key, "command"),
        "progressed": Progressed(key),
        "released": Released(key, reusable=True),
        "settling": Settling(),
        "resumed": Resumed(number(params, "after") or 0),
    }
    if method == f"{_NOTES}ended":
        monitor.agent_ended(now)
    elif signal := signals.get(method.removeprefix(_NOTES)):
        monitor.apply(session if session in monitor.sessions else AGENT, signal, now)


class Recorder:
    """Appends only what the observer reads, with every id made opaque."""

    def __init__(self, path: Path) -> None:
        self._path, self._shapes = path, reads()
        self._lines: list[bytes] = []
        self._failed = False
        with open(path, "ab", opener=private):
            pass

    def add(self, sender: Sender, message: Any, now: Instant) -> None:
        for each in members(message):
            if not each.get("method", "").startswith(_NOTES):
                self._write(sender, pruned(each, self._shapes), now)

    def note(self, session: str, signal: Signal, now: Instant) -> None:
        params: Json = {"sessionId": opaque(session)}
        match signal:
            case Named():
                return  # A recording names no command.
            case Computed(since, until):
                params |= {"since": since, "until": until}
            case Opened(key, kind=kind):
                params |= {"key": key, "kind": kind.value}
            case Progressed(key) | Released(key):
                params["key"] = key
            case Resumed(after):
                params["after"] = after
        name = "ended" if isinstance(signal, AgentEnded) else type(signal).__name__.lower()
        self._write("agent", {"method": _NOTES + name, "params": params}, now)

    async def flush_often(self) -> None:
        while True:
            await anyio.sleep(1)
            self.flush()

    def flush(self) -> None:
        """A recording that cannot be written never breaks the conversation."""
        lines, self._lines = self._lines, []
        try:
            if lines:
                with open(self._path, "ab", opener=private) as file:
                    file.write(b"\n".join(lines) + b"\n")
        except OSError as error:
            if not self._failed:
                log.warning("cannot record to %s: %s", self._path, error.strerror)
            self._failed = True

    def _write(self, sender: Sender, message: Json, now: Instant) -> None:
        self._lines.append(encode({"at": now, "from": sender, "message": message}))
