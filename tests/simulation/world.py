"""What every part of one simulation shares: the dice, the time, the faults and the history."""

import asyncio
import itertools
import random
from enum import StrEnum, auto
from math import inf

from idleness import Policy
from idleness.durations import MINUTE, SECOND

SKEW = SECOND
"""The most by which a replica's clock is wrong."""
POLICY = {
    "lease": "1m",
    "ceiling": "100s",
    "stale_turn": "150s",
    "recheck": "20s",
    "runtime_timeout": "40s",
    "max_attempts": 4,
    "max_frozen": "30s",
}


class Promise(StrEnum):
    """The invariants."""

    WORK_IS_NOT_STOPPED = "no stop while accepted work is live"
    WORK_IS_NOT_FROZEN = "no freeze while accepted work is live"
    NOTHING_IS_LOST = "under auto, no stop ends a job that holds, or a state that may not be lost"
    GROUP_WORK_IS_SPARED = "no stop or freeze under work that another member began while it was awake"
    WORK_IS_SAVED = "no stop without a verified snapshot newer than the last accepted work"
    OLD_SNAPSHOT_IS_DROPPED = "a sleep ends as soon as its snapshot is known to be out of date"
    WAKE_IS_FAITHFUL = "a wake restores the snapshot of the last stop"
    ONE_OWNER = "one owner at a time"
    WAKE_UP_IS_DELIVERED = "every wake-up is delivered"
    ALARM_RINGS = "every alarm rings"
    IDLE_SLEEPS = "once faults cease, every idle workspace sleeps"
    RECORDS_ARE_TRUE = "the records agree with the world"
    CORRECTION_IS_CURRENT = "no start or stop is recorded that nobody made"
    SEAL_HOLDS = "no frame is delivered under a stop"
    TURN_IS_NOT_CUT = "no sleep in a resident's turn, whatever connections are lost"
    PROMPT_ARRIVES_ONCE = "a prompt is delivered at most once, and has one true answer"
    NO_SURPRISE = "no unexpected exception"


class Fault(StrEnum):
    REPORT_DROPPED = auto()
    REPORT_DELAYED = auto()
    REPORT_REPEATED = auto()
    REPORTER_CUT_OFF = auto()
    WORK_HANGS = auto()
    RUNTIME_FAILS = auto()
    RUNTIME_HANGS = auto()
    RUNTIME_UNCLEAR = auto()
    RUNTIME_LATE = auto()
    RUNTIME_BUSY = auto()
    SNAPSHOT_MISSING = auto()
    SNAPSHOT_DEGRADED = auto()
    STORE_FAILS = auto()
    COMMIT_UNCLEAR = auto()
    STORE_DOWN = auto()
    REPLICA_CRASHES = auto()
    REPLICA_FREEZES = auto()
    REPLICA_RESTARTS = auto()
    CLOCK_JUMPS = auto()

    # These need an engine.
    STARTED_OUTSIDE = auto()
    STOPPED_OUTSIDE = auto()
    LABEL_REMOVED = auto()
    EVENT_LOST = auto()
    LISTING_STALE = auto()
    ANSWER_STALE = auto()
    ENGINE_DOWN = auto()


class World:
    def __init__(self, seed, faults=None, engine=None):
        self.dice = dice = random.Random(seed)
        # Each seed has only some of the faults: with all at once, few sleeps would get far enough to matter.
        share = dice.choice([0.25, 0.5, 0.75])
        self.has_engine = seed % 2 == 1 if engine is None else engine
        """Its runtime is an inventory."""
        possible = list(Fault)[: None if self.has_engine else list(Fault).index(Fault.STARTED_OUTSIDE)]
        self.faults = [fault for fault in possible if dice.random() < share] if faults is None else faults
        self.freezes = seed % 5 in (1, 2)
        """Its sleeps are freezes, and its host sets alarms."""
        self.has_state = seed % 5 == 4
        """Its agents see their jobs' processes, and keep state that a stop would lose."""
        self.group = "shop" if seed % 7 == 3 else None
        """Its machines need each other."""
        self.can_freeze = not (self.has_state and seed // 10 % 2)
        self.policy = Policy(
            idle_after=dice.choice(["1s", "5s", "20s"]),
            sleep_mode="freeze" if self.freezes else "auto",
            sleep_while_waiting=dice.random() < 0.5,
            **POLICY,
        )
        self.storm = 5 * MINUTE if dice.random() < 0.05 else 80 * SECOND
        """For this long there is new work, and there are faults."""
        self.history, self.broken, self.seen = [], [], set()
        self.crash_points = 0
        self.forward = self.back = 0
        """How far the wall clock has jumped, each way."""
        self.troubled_until = -inf
        """When the last fault ended that can keep a live owner from renewing its claim."""
        self.tick = itertools.count(1).__next__
        """Puts events in their true order."""
        self._loop, self._tasks = asyncio.get_running_loop(), []

    @property
    def now(self):
        """True milliseconds since the start."""
        return round(self._loop.time() * SECOND)

    @property
    def wall(self):
        return 1_800_000_000_000 + self.now + self.forward - self.back

    @property
    def aged(self):
        """The time, to one who cannot tell a jump forward from a suspend."""
        return self.now + self.forward

    @property
    def stormy(self):
        return self.now < self.storm

    def up_to(self, longest):
        """A duration, most often a short one."""
        return 1 + int(longest * self.dice.random() ** 2)

    def strikes(self, fault, chance, who):
        if fault in self.faults and self.dice.random() < chance and self.stormy:
            self.note(who, f"FAULT {fault}", fault)
            return True
        return False

    def trouble(self, duration=0):
        self.troubled_until = max(self.troubled_until, self.now + duration)

    def note(self, who, what, kind=None):
        self.history.append(f"{self.now / SECOND:8.3f}  {who:<8} {what}")
        if kind:
            self.seen.add(kind)

    def check(self, holds, promise, who, detail):
        if not holds:
            self.note(who, f"BROKEN {promise}: {detail}")
            self.broken.append(promise)

    def spawn(self, coroutine):
        task = asyncio.create_task(coroutine)
        task.add_done_callback(self._ended)
        self._tasks.append(task)
        return task

    async def end(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    def _ended(self, task):
        if not task.cancelled() and task.exception():
            self.check(False, Promise.NO_SURPRISE, "world", repr(task.exception()))
