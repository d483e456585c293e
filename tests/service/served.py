"""The real application over a controller on a fake clock, called without a socket."""

import asyncio

import httpx

from idleness_adapters.files.home import Home
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.gateway.gateway import Gateway
from idleness_adapters.service.http.app import create_app
from tests.core.world import World

ADMIN, READER = "the-admin-token", "the-read-token"
W = "/v1/workspaces/w"
ACTIVITY = f"{W}/sessions/s/activity"


class Served(World):
    def __init__(self, folder, store=None, **options):
        self.home, self.admin, self.tokens = Home(str(folder / "db")), ADMIN, {}
        self.answers = []
        super().__init__(store, **options)

    def configure(self, policy=None, **options):
        controller = super().configure(policy, **options)
        fleet = LocalFleet(controller, self.home)
        gateway = Gateway(fleet, "here")
        self.app = create_app(fleet, self.admin, read_token=READER, gateway=gateway)
        self.transport = httpx.ASGITransport(self.app)
        return controller

    async def restart(self, policy=None, **options):
        for task in self.tasks:
            await self.kill(task)
        self.tasks.clear()
        self.configure(policy, **options)
        await self.start()

    async def call(self, method, path, json=None, *, token=..., headers=None, **options):
        token = self.admin if token is ... else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        async with httpx.AsyncClient(transport=self.transport, base_url="http://service") as client:
            response = await client.request(method, path, json=json, headers=headers, **options)
        self.answers.append(response.text)
        return response

    async def ok(self, method, path, json=None, **options):
        response = await self.call(method, path, json, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def register(self, id, task=None, **fields):
        body = {"runtime": "default", "sessions": [{"id": "s", "taskId": task}], **fields}
        self.tokens[id] = (await self.ok("PUT", f"/v1/workspaces/{id}", body))["token"]
        assert (await self.tell(id=id)).status_code == 204

    async def tell(self, activity="idle", id="w", **fields):
        path = f"/v1/workspaces/{id}/sessions/s/activity"
        return await self.call("POST", path, {"activity": activity, **fields}, token=self.tokens[id])

    async def view(self, id="w"):
        return await self.ok("GET", f"/v1/workspaces/{id}")

    async def while_time_passes(self, request):
        """The answer to a request that waits on the clock."""
        task = asyncio.ensure_future(request)
        while not task.done():
            await self.clock.advance(250)
        return task.result()

    async def wake(self, id="w"):
        return await self.while_time_passes(self.call("POST", f"/v1/workspaces/{id}/wake"))
