"""How much each process has said over TCP, for `idleness.evidence.effort` to judge."""

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping
from contextlib import suppress

from idleness.durations import Instant
from idleness.evidence.polling import CONNECTION_BYTES, WATCH_FOR, Span, polled
from idleness_adapters.processes.descriptors import descriptors, socket_inodes
from idleness_adapters.processes.sockets import Endings, Tcp, tcp_sockets, uptime

_GLANCE = 0.02
"""Seconds between two glances at a watched process."""
_MOST_WATCHED, _MOST_RUNS, _MOST_CLOSES = 16, 1024, 32


class Traffic:
    """An open connection has counters.

    A closed one counts for the server whose port it had, or for a poller.
    """

    def __init__(self) -> None:
        self._totals: Counter[int] = Counter()
        self._counters: dict[int, int] = {}
        self._closed: set[object] = set()
        self._closes: dict[str, deque[Instant]] = defaultdict(lambda: deque(maxlen=_MOST_CLOSES))
        self._measured_at = uptime()
        self._watched: dict[int, _Watched] = {}
        self._servers: set[int] = set()
        self._endings, self._watching = Endings(), False
        self._glancing: threading.Thread | None = None

    def measure(self, sockets: Mapping[int, Collection[int]]) -> Mapping[int, int]:
        """Each process's total, given the inodes of its sockets."""
        now, table = uptime(), list(tcp_sockets())
        owners = {inode: pid for pid, inodes in sockets.items() for inode in inodes}
        servers = {each.local[1]: owners.get(each.inode) for each in table if each.listens}
        self._totals = Counter({pid: self._totals[pid] for pid in sockets})
        self._servers = set(filter(None, servers.values()))

        ours = [each for each in table if each.inode in owners]
        for each in ours:
            self._totals[owners[each.inode]] += max(0, each.payload - self._counters.get(each.inode, 0))
        self._counters = {each.inode: each.payload for each in ours}

        # Each connection once, though both its ends may be announced. The table's date is the better one.
        closed = {
            frozenset((each.local, each.remote)): each
            for each in (*self._endings.take(), *table)
            if each.closed_at is not None
        }
        for pair in closed.keys() - self._closed:
            self._note_close(closed[pair], servers)
        self._closed = set(closed)
        for server in [server for server, times in self._closes.items() if max(times) < now - WATCH_FOR]:
            del self._closes[server]

        for pid, watched in self._watched.items():
            if watched.connected(self._closes, self._measured_at, now):
                self._totals[pid] += CONNECTION_BYTES
        self._measured_at = now
        return self._totals

    def watch(self, pids: Collection[int]) -> None:
        """Until the next call, note when these run, and which connections end.

        A server's runs do not matter, for its port gives it away.
        """
        chosen = sorted(set(pids) - self._servers)[:_MOST_WATCHED]
        self._watched = {pid: self._watched.get(pid) or _Watched(pid) for pid in chosen}
        self._watching = bool(pids)
        if self._watching and not (self._glancing and self._glancing.is_alive()):
            self._glancing = threading.Thread(target=self._glance, daemon=True)
            self._glancing.start()

    def _glance(self) -> None:
        with self._endings:
            while self._watching:
                self._endings.listen()
                for each in self._watched.values():
                    each.glance()
                time.sleep(_GLANCE)

    def _note_close(self, closed: Tcp, servers: Mapping[int, int | None]) -> None:
        # If both ends are on this machine, it may be either.
        address, port = closed.local if closed.local[1] in servers else closed.remote
        if address == closed.local[0] and (server := servers.get(port)):
            self._totals[server] += CONNECTION_BYTES
        self._closes[f"{address.hex()}:{port}"].append(closed.closed_at or 0)


class _Watched:
    def __init__(self, pid: int) -> None:
        self._pid, self._since = pid, uptime()
        self._glanced_at, self._cpu = self._since, self._cpu_time()
        self._runs: deque[Span] = deque(maxlen=_MOST_RUNS)
        self._sockets, self._opened_one = socket_inodes(descriptors(pid)), False

    def glance(self) -> None:
        began, cpu = uptime(), self._cpu_time()
        if cpu != self._cpu:
            self._runs.append((self._glanced_at, uptime()))
            # A connection to another machine lasts long enough to be caught, and may not linger here.
            before, self._sockets = self._sockets, socket_inodes(descriptors(self._pid))
            self._opened_one |= not self._sockets <= before
        self._glanced_at, self._cpu = began, cpu

    def connected(self, closes: Mapping[str, Collection[Instant]], since: Instant, now: Instant) -> bool:
        opened_one, self._opened_one, runs = self._opened_one, False, list(self._runs)
        start = runs[0][0] if len(runs) == _MOST_RUNS else self._since
        meanwhile = {
            server: kept for server, times in closes.items() if (kept := [at for at in times if at >= start])
        }
        return opened_one or polled(runs, now - start, meanwhile, since)

    def _cpu_time(self) -> int:
        with suppress(OSError):
            return time.clock_gettime_ns(~self._pid << 3 | 2)  # The id of its CPU clock on Linux.
        return 0
