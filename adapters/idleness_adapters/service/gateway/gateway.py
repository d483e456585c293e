"""One replica's attachments, and the way to those that another replica has."""

import logging
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakValueDictionary

import anyio
import httpx
from anyio.abc import TaskGroup

from idleness import Busy, Call, IdlenessError, Refused, Workspace
from idleness.controller.claims import unclaimed_call
from idleness.durations import SECOND, Duration
from idleness.ports import Abilities, AgentHost
from idleness.records.attachments import Attachment, Replica
from idleness_adapters.client.http import Unavailable, http_client, is_loopback, workspace_path
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.proxy.ports import Launcher
from idleness_adapters.service.gateway.host import SHUTTING_DOWN, Host

log = logging.getLogger("idleness")

DEFAULT_AGENT = "agent"
MAX_HOSTS = 4096
"""For each replica. Beyond it, the sleeping conversation whose client has been gone longest is forgotten."""
_TO_FLUSH, _TO_STOP = 2 * SECOND, 30 * SECOND


class NotHere(IdlenessError):
    """Another replica thought that this one has the attachment."""


class Gateway(AgentHost):
    def __init__(self, fleet: LocalFleet, replica: Replica, token_for: Callable[[str], str]) -> None:
        """`token_for` gives what to present to the replica of that id."""
        self._fleet, self._controller = fleet, fleet.controller
        self.replica, self._token_for = replica, token_for
        self._hosts: dict[tuple[str, str], Host] = {}
        self._finding: WeakValueDictionary[tuple[str, str], anyio.Lock] = WeakValueDictionary()
        self._group: TaskGroup | None = None
        self._clients: dict[bool, httpx.AsyncClient] = {}
        self._draining = False
        self._controller.attend(self)

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as self._group:
                await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                for client in self._clients.values():
                    await client.aclose()

    async def drain(self, within: Duration) -> None:
        """Take no new attachment, and let each agent's work finish for up to that long."""
        self._draining, hosts = True, list(self._hosts.values())
        for host in hosts:
            host.drain()
        with self._controller.clock.move_on_after(within):
            for host in hosts:
                await host.ended.wait()
        for host in hosts:
            host.end(SHUTTING_DOWN)
        for host in hosts:
            await host.ended.wait()

    def hosted(self, id: str, agent: str, replica: str) -> Host:
        host = self._hosts.get((id, agent))
        if host is None or host.closing or replica != self.replica.id:
            raise NotHere(f"this replica does not have the agent {agent!r} of workspace {id!r}")
        return host

    def headers_for(self, replica: Replica) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token_for(replica.id)}"}

    async def find(self, id: str, agent: str, *, dead: Replica | None = None) -> Host | Replica:
        """Our host for that agent, which is made if nobody has one, or the replica that has."""
        async with self._finding.setdefault((id, agent), anyio.Lock()):
            if host := self._hosts.get((id, agent)):
                if not host.closing:
                    return host
                await host.ended.wait()
            workspace = await self._controller.workspaces.get(id)
            known = workspace.attachments.get(agent)
            if known and known.replica and known.replica not in (self.replica, dead):
                return known.replica
            attacher = self._attacher(workspace, agent)
            self._make_room()
            claim = await self._controller.attachments.claim(id, agent, self.replica, dead=dead)
            if claim.replica and claim.replica != self.replica:
                return claim.replica
            host = self._hosts[id, agent] = Host(self._fleet, workspace, agent, claim, attacher)
            assert self._group is not None
            self._group.start_soon(self._keep, (id, agent), host)
            return host

    async def may_take_over(self, id: str, agent: str, replica: Replica, *, nobody_there: bool) -> bool:
        """Of a replica that cannot be reached.

        If it might still be running the agent, its claim must expire first.
        """
        meaningful = replica.machine == self.replica.machine or not is_loopback(replica.url)
        known = (await self._controller.workspaces.get(id)).attachments.get(agent)
        return (nobody_there and meaningful) or known is None or known.expires_at is None

    # As the controller's agent_host

    async def flush(self, workspace: Workspace) -> None:
        for agent, attachment in workspace.attachments.items():
            await self._ask(workspace.id, agent, attachment, "flush", _TO_FLUSH)

    async def stop_agents(self, workspace: Workspace, *, force: bool) -> None:
        for agent, attachment in workspace.attachments.items():
            asked = await self._ask(workspace.id, agent, attachment, "kill" if force else "stop", _TO_STOP)
            # It may have passed on a prompt just now. If it has died, its claim will soon expire.
            if not (asked or force) and attachment.connected and attachment.expires_at:
                raise Busy

    async def end_abandoned(self, workspace: Workspace, agent: str) -> None:
        async with self._finding.setdefault((workspace.id, agent), anyio.Lock()):
            if (workspace.id, agent) not in self._hosts:
                await self._attacher(workspace, agent).end_leftovers()

    async def act(self, host: Host, step: str) -> None:
        await (
            host.decider.before_gate() if step == "flush" else host.decider.stop_agent(force=step == "kill")
        )

    async def _ask(self, id: str, agent: str, attachment: Attachment, step: str, limit: Duration) -> bool:
        """Return False if its replica gave no answer."""
        replica = attachment.replica
        if replica is None or not (attachment.expires_at or attachment.frozen):
            return True
        with self._controller.clock.move_on_after(limit):
            if replica == self.replica:
                with suppress(NotHere):
                    await self.act(self.hosted(id, agent, replica.id), step)
                return True
            direct = is_loopback(replica.url)
            client = self._clients[direct] = self._clients.get(direct) or http_client(
                replica.url, timeout=None
            )
            url = replica.url + workspace_path(id, "attachments", agent, step)
            try:
                status = (await client.post(url, headers=self.headers_for(replica))).status_code
            except httpx.HTTPError as error:
                log.warning("cannot reach the replica at %s: %r", replica.url, error, extra={"workspace": id})
                return False
            if status == httpx.codes.CONFLICT:
                raise Busy
            return status in (httpx.codes.NO_CONTENT, httpx.codes.MISDIRECTED_REQUEST)
        return False

    def _attacher(self, workspace: Workspace, agent: str) -> Launcher:
        runtime = self._controller.runtimes.get(workspace.runtime)
        attach: Callable[[Call, str], Launcher] | None = Abilities.of(runtime).attach
        if attach is None or not self._controller.owns(workspace):
            raise Refused(
                f"the runtime {workspace.runtime!r} has no agent to attach: give it `agent` or `attach`"
            )
        return attach(unclaimed_call(workspace), agent)

    def _make_room(self) -> None:
        if self._draining:
            raise Unavailable(SHUTTING_DOWN[1])
        if len(self._hosts) >= MAX_HOSTS:
            idle = [
                each
                for each in self._hosts.values()
                if each.asleep and each.absent_since and not each.closing
            ]
            if not idle:
                raise Unavailable(f"this replica has its {MAX_HOSTS} attachments")
            min(idle, key=lambda each: each.absent_since or 0).end(SHUTTING_DOWN)

    async def _keep(self, place: tuple[str, str], host: Host) -> None:
        """One proxy's trouble must not end the others."""
        try:
            await host.run()
        except Exception:
            log.exception("the proxy for %s failed", place[0], extra={"workspace": place[0]})
        finally:
            if self._hosts.get(place) is host:
                del self._hosts[place]
