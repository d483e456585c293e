"""The rest of a resident's workspace: people, their builds and servers, and where its files are."""

import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from itertools import count

import anyio
import psutil

from idleness import Activity, Clock, Policy, Report, Session
from idleness.durations import SECOND
from idleness.evidence.expected import Expected
from idleness.evidence.jobs import Jobs
from idleness.evidence.ledger import fold
from idleness.evidence.mounts import first_not_kept
from idleness.evidence.occupants import PATIENCE, SESSION, Occupants, occupants_in
from idleness.evidence.processes import Process, Processes, Survey
from idleness.records.attachments import SURROUNDINGS
from idleness.signals import Renewed
from idleness.values import replace
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.resident.protocol import Status


class Surroundings:
    """`take` gives every process. `home` and `folder` are the workspace's own."""

    def __init__(
        self, clock: Clock, take: Callable[[], Awaitable[Processes]], home: str | None, folder: str
    ) -> None:
        self._clock, self._take, self.home, self._folder = clock, take, home, folder
        self.jobs, self.expected = Jobs(Policy()), Expected()
        self._ledger = Session(Activity.IDLE)
        self._sequence, self._looking = count(1), anyio.Lock()
        self._epoch: int | None = None

    @property
    def work(self) -> int:
        return self._ledger.version

    def status(self, epoch: int) -> Status:
        self._epoch = epoch if self._epoch is None else self._epoch
        now = self._clock.now()
        report = Report.of(self._ledger, epoch=self._epoch, sequence=next(self._sequence), now=now)
        return Status(SURROUNDINGS, report, "{}", {}, False, 0, 0, 0)

    async def look(self, proxies: Collection[Proxy], *, patiently: bool) -> None:
        """`patiently`, it waits to see whether a command that has only just begun goes on."""
        async with self._looking:
            survey, found = await self._survey(proxies)
            gives_up_at = survey.at + PATIENCE
            while patiently and found.undecided and survey.at < gives_up_at:
                await self._clock.sleep(SECOND // 10)
                survey, found = await self._survey(proxies)
            signals = self.jobs.follow(survey, found.roles, {SESSION: self._ledger})
            for signal in *(each for _, each in signals), Renewed():
                self._ledger = fold(self._ledger, signal, survey.at, self.jobs.policy)
            self._ledger = replace(self._ledger, losses=found.losses)

    def not_kept(self, lasting: Collection[str], folders: Iterable[str | None]) -> str | None:
        """The first of these, or else the working folder, that can be written to and would not be kept."""
        places = (*filter(None, folders), *[self._folder] * (self._folder != "/"))
        written = (os.path.realpath(each) for each in places if os.access(each, os.W_OK))
        mounts = [each.mountpoint for each in psutil.disk_partitions(all=True)]
        return first_not_kept(written, mounts, [*map(os.path.realpath, lasting)])

    async def _survey(self, proxies: Collection[Proxy]) -> tuple[Survey, Occupants]:
        began, processes = time.process_time(), await self._take()
        agents = [each.jobs for each in proxies if each.jobs]
        tied = {pid for jobs in agents for pid in (*jobs.latest.tied, *jobs.roles.jobs)}
        left = {each.pid for jobs in agents for each in jobs.latest.spared} - tied
        cost = round((time.process_time() - began) * SECOND) if processes else 0
        survey = Survey(self._clock.now(), os.getpid(), processes, tied, cost=cost)
        looks = [pid for pid, each in processes.items() if _is_a_look(each)]
        return survey, occupants_in(survey, looks, left, self.expected)


def _is_a_look(process: Process) -> bool:
    """Or a second resident, which is about to find that it is not needed."""
    ours = "idleness_adapters.resident", "idleness_adapters.resident.bridge", "/idleness-resident"
    return any(each.endswith(ours) for each in process.arguments)
