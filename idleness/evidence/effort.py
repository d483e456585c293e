"""Telling a build from a dev server, which look the same on the wire, by what they use."""

from dataclasses import dataclass

from idleness.durations import SECOND, Duration, Instant
from idleness.policy import Policy
from idleness.values import Value, replace

REAL_CPU = 0.05
"""Of one core. A server that logs, or a watcher that polls, uses far less."""
REAL_DISK = 64 * 1024
"""Bytes a second."""
REAL_NETWORK = 64
"""Bytes of payload a second, both ways. The smallest HTTP request every 3 s is more, and pings are less."""
_PACKET_HEADERS = 66
"""Ethernet, IPv4 and TCP. An acknowledgement or a TCP keep-alive has nothing else."""

TICK = 10
"""The system rounds a start time down by as many milliseconds."""


@dataclass(frozen=True)
class Effort(Value):
    """What something has used: in all, or between two measures."""

    cpu_seconds: float = 0
    disk_bytes: int = 0
    network_bytes: int = 0
    """Without packets' headers: see `payload`."""

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(
            self.cpu_seconds + other.cpu_seconds,
            self.disk_bytes + other.disk_bytes,
            self.network_bytes + other.network_bytes,
        )

    def since(self, before: "Effort") -> "Effort":
        """A counter that has started again counts for nothing."""
        return Effort(
            max(0, self.cpu_seconds - before.cpu_seconds),
            max(0, self.disk_bytes - before.disk_bytes),
            max(0, self.network_bytes - before.network_bytes),
        )

    def is_progress(self, elapsed: Duration) -> bool:
        """Whether using this much in that time is real work."""
        seconds = elapsed / SECOND
        return seconds > 0 and (
            # One tick of the CPU clock can be charged for a moment's work.
            self.cpu_seconds - TICK / SECOND >= REAL_CPU * seconds
            or self.disk_bytes >= REAL_DISK * seconds
            or self.network_bytes >= REAL_NETWORK * seconds
        )


@dataclass(frozen=True)
class Meter(Value):
    """The latest measure of a whole workspace."""

    asked_at: Instant = 0
    """Also of one that failed, or is still being taken."""
    at: Instant = 0
    total: Effort | None = None

    def excusing(self, ours: Effort) -> "Meter":
        """The next measure will include this, which is no progress."""
        return replace(self, total=self.total + ours) if self.total else self


def payload(wire_bytes: int, packets: int) -> int:
    """What was really said, from a network interface's counters.

    Podman 4 counts no packets. A quarter of the bytes still tells the smallest requests from pings.
    """
    return wire_bytes - _PACKET_HEADERS * packets if packets else wire_bytes // 4


def of_report(leases: int) -> Effort:
    """More than one of our own reports and its answer take, even on a new TLS connection."""
    return Effort(network_bytes=8192 + 256 * leases)


def measure_every(policy: Policy) -> Duration:
    """Often enough for several measures within one `ceiling`."""
    return max(SECOND // 20, min(policy.ceiling // 4, 15 * SECOND))


@dataclass(frozen=True, slots=True)
class Usage:
    """One process's totals since its birth, with those of the children that it has collected."""

    parent: int
    born_at: Instant
    cpu_seconds: float
    disk_bytes: int
    network_bytes: int = 0
    output_bytes: int = 0
    """All that it has written, to a pipe, a terminal or a file."""

    @property
    def effort(self) -> Effort:
        return Effort(self.cpu_seconds, self.disk_bytes, self.network_bytes)
