"""The last answers to reads, so that a client which polls does not wake the agent to hear the same again."""

import json
from collections.abc import Iterable

from idleness_adapters.acp.conversation.setup import untraced
from idleness_adapters.acp.frames import encode, parse
from idleness_adapters.acp.jsonrpc import Json, id_of, part

_MOST_BYTES = 4 * 2**20


class Reads:
    """`work` is `Monitor.work`. An answer is good while that stands still and nothing else is changed."""

    def __init__(self) -> None:
        self._answers: dict[str, tuple[int, bytes]] = {}
        self._bytes = 0

    def keep(self, method: str, params: Json, answer: Json, work: int) -> None:
        self._drop(key := _key(method, params))
        self._answers[key] = work, (kept := encode(answer))
        self._bytes += len(key) + len(kept)
        while self._bytes > _MOST_BYTES:
            self._drop(next(iter(self._answers)))

    def recall(self, request: Json, work: int) -> Json | None:
        then, kept = self._answers.get(_key(request["method"], part(request, "params")), (None, b""))
        return {**parse(kept), "id": id_of(request)} if then == work else None

    def to_lend(self, work: int, most_bytes: int) -> tuple[tuple[str, Json], ...]:
        good = [(key, kept) for key, (then, kept) in self._answers.items() if then == work]
        return tuple((key, parse(kept)) for key, kept in good if len(kept) * len(good) <= most_bytes)

    def borrow(self, lent: Iterable[tuple[str, Json]], work: int) -> None:
        self._answers |= {key: (work, encode(answer)) for key, answer in lent}

    def clear(self) -> None:
        self._answers, self._bytes = {}, 0

    def _drop(self, key: str) -> None:
        if key in self._answers:
            self._bytes -= len(key) + len(self._answers.pop(key)[1])


def _key(method: str, params: Json) -> str:
    return json.dumps([method, untraced(params)], sort_keys=True)
