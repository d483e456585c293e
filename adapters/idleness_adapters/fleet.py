"""What the commands can ask of a fleet, and how that is done directly on a store."""

from contextlib import suppress
from typing import Protocol

from idleness import NotFound, Refused, Retention, Run, SleepController, State, StoreError, Workspace
from idleness.durations import SECOND, Duration, format_duration
from idleness.sleep.controller import Summary
from idleness.sleep.pruning import Pruned
from idleness.sleep.runs import Kind, Phase
from idleness_adapters import words
from idleness_adapters.home import Home
from idleness_adapters.views import WorkspaceView

_POLL = SECOND // 20
_PATIENCE = 10 * SECOND


class Fleet(Protocol):
    """A store on this machine, or a service. Errors are `IdlenessError`s."""

    async def summary(self) -> Summary: ...

    async def workspaces(self, *, state: State | None = None, limit: int = 100) -> list[WorkspaceView]: ...

    async def workspace(self, id: str) -> WorkspaceView: ...

    async def sleep(self, id: str, *, if_due: bool = False, force: bool = False) -> Run:
        """The finished run, however it ended. Raises `SleepRefused` if none could begin."""

    async def wake(self, id: str) -> WorkspaceView:
        """Return once it is awake. Raises `Refused` if an attempt fails."""

    async def runs(self, id: str | None, *, archived: bool = False, limit: int = 50) -> list[Run]: ...

    async def delete(self, id: str) -> int:
        """Return how many runs were archived."""

    async def hold(self, id: str, key: str, duration: Duration | None = None) -> WorkspaceView: ...

    async def release(self, id: str, key: str) -> None: ...

    async def gc(self, retention: Retention, *, dry_run: bool = False) -> dict[str, Pruned]: ...


class LocalFleet(Fleet):
    """Sleeps and wakes are stored as requests, which each workspace's owner carries out."""

    def __init__(self, controller: SleepController, home: Home) -> None:
        self.controller, self._home, self._clock = controller, home, controller.clock

    async def retire_dead_proxies(self) -> None:
        """A proxy that was killed could not say so. Its free lock does."""
        with suppress(OSError):
            for id, lock in self._home.dead_proxies():
                retired = False
                with suppress(StoreError):
                    await self.controller.admin.retire(id)
                    retired = True
                lock.release(remove=retired)

    async def summary(self) -> Summary:
        await self.retire_dead_proxies()
        return await self.controller.summary()

    async def workspaces(self, *, state: State | None = None, limit: int = 100) -> list[WorkspaceView]:
        await self.retire_dead_proxies()
        views = []
        for workspace in await self.controller.workspaces.page(state=state, limit=limit):
            with suppress(NotFound):
                views.append(await self._view(workspace.id))
        return views

    async def workspace(self, id: str) -> WorkspaceView:
        await self.retire_dead_proxies()
        return await self._view(id)

    async def sleep(self, id: str, *, if_due: bool = False, force: bool = False) -> Run:
        await self._owned(id)
        run = await self.controller.request_sleep(id, if_due=if_due, force=force)
        while not run.finished:
            await self._clock.sleep(_POLL)
            run = await self.controller.get_run(run.id)
            self._owner_answers(await self._owned(id))
        return run

    async def wake(self, id: str) -> WorkspaceView:
        await self._owned(id)
        asked_at = self._clock.now()
        workspace = await self.controller.request_wake(id)
        while workspace.state is not State.AWAKE:
            await self._clock.sleep(_POLL)
            workspace = await self._owned(id)
            self._owner_answers(workspace)
            for run in await self.controller.runs(id, limit=2):
                if (run.kind, run.phase) == (Kind.WAKE, Phase.FAILED) and run.at >= asked_at:
                    raise Refused(f"the wake failed: {words.outcome(run)}; the log names run {run.id}")
        return await self._view(id)

    async def runs(self, id: str | None, *, archived: bool = False, limit: int = 50) -> list[Run]:
        await self.retire_dead_proxies()
        if id and not archived:
            await self.controller.workspaces.get(id)
        return await self.controller.runs(id, archived=archived, limit=limit)

    async def delete(self, id: str) -> int:
        await self.retire_dead_proxies()
        workspace = await self.controller.workspaces.get(id)
        if workspace.owner == proxy_owner(id) and workspace.ended_at is None:
            raise Refused(f"the proxy of workspace {id!r} is still running: close its client first")
        return await self.controller.admin.delete(id)

    async def hold(self, id: str, key: str, duration: Duration | None = None) -> WorkspaceView:
        await self._owned(id)
        await self.controller.workspaces.hold(id, key, duration)
        return await self._view(id)

    async def release(self, id: str, key: str) -> None:
        await self.controller.workspaces.release(id, key)

    async def gc(self, retention: Retention, *, dry_run: bool = False) -> dict[str, Pruned]:
        pruned = await self.controller.gc(retention, dry_run=dry_run)
        if not dry_run:
            await self.retire_dead_proxies()  # Afterwards, so that a dry run foretells the same counts.
        return pruned

    async def _view(self, id: str) -> WorkspaceView:
        workspace, verdict = await self.controller.inspect(id)
        return WorkspaceView.of(workspace, verdict, self.controller.policy, self._clock.now())

    async def _owned(self, id: str) -> Workspace:
        await self.retire_dead_proxies()
        workspace = await self.controller.workspaces.get(id)
        if workspace.ended_at is not None:
            raise Refused(f"the proxy of workspace {id!r} has ended")
        return workspace

    def _owner_answers(self, workspace: Workspace) -> None:
        overdue = self._clock.now() - (workspace.tend_at or self._clock.now())
        if overdue > _PATIENCE:
            raise Refused(
                f"the owner of workspace {workspace.id!r} has not answered for {format_duration(overdue)}."
                " The request is stored, and it will see it when it runs again"
            )


def proxy_owner(workspace: str) -> str:
    """Each proxy owns its one workspace, and no other."""
    return f"proxy:{workspace}"
