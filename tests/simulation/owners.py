"""One owner at a time, as a machine sees it."""

from contextlib import contextmanager

from idleness.controller.claims import CLAIM_LASTS
from tests.simulation.world import Promise


class Owners:
    def __init__(self, world):
        self._world, self._runs, self._acting = world, {}, []

    @contextmanager
    def acting(self, replica, call):
        world, who = self._world, call.workspace
        if not replica.dead:
            alone = self._runs.setdefault(call.fence, call.run) == call.run
            world.check(alone, Promise.ONE_OWNER, who, f"two runs have the token {call.fence}")
            # An owner that could not renew its claim may act until it finds out. That is what tokens are for.
            excused = world.now < world.troubled_until + CLAIM_LASTS
            rivals = [other.fence for by, other in self._acting if other.run != call.run and not by.dead]
            world.check(excused or not rivals, Promise.ONE_OWNER, who, f"#{call.fence} acts beside {rivals}")
        self._acting.append((replica, call))
        try:
            yield
        finally:
            self._acting.remove((replica, call))
