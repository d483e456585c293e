"""The routes by which a platform tells the service what it runs, and by which an operator overrules it."""

from typing import Annotated

from fastapi import APIRouter, Body, Depends

from idleness import Run, State, Verdict
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.http.auth import bearer
from idleness_adapters.service.http.bodies import (
    ClassifyRequest,
    Collected,
    GcRequest,
    NewWorkspaceId,
    OutsideStop,
    PathId,
    Registered,
    Registration,
    TaskUpdate,
    Token,
    fields_of,
)
from idleness_adapters.service.http.tokens import Tokens
from idleness_adapters.text.views import TaskView


def registering_routes(fleet: LocalFleet, tokens: Tokens) -> APIRouter:
    router = APIRouter(prefix="/v1", tags=["platform"], dependencies=[Depends(bearer)])
    controller = fleet.controller

    @router.put("/workspaces/{id}")
    async def register(id: NewWorkspaceId, body: Registration) -> Registered:
        """A repeat updates what it names and adds sessions. It keeps the state and the token."""
        workspace = await controller.workspaces.register(
            id,
            {session.id: session.task_id for session in body.sessions},
            runtime=body.runtime,
            name=body.name,
            labels=body.labels,
            group=body.group,
            policy=body.policy,
            state=State(body.state),
            snapshot=body.snapshot,
            token_hash=tokens.new()[1],
        )
        return Registered(**fields_of(await fleet.workspace(id)), token=tokens.token_of(workspace))

    @router.post("/workspaces/{id}/token")
    async def rotate_token(id: PathId) -> Token:
        """The old token stops working at once."""
        token, token_hash = tokens.new()
        await controller.workspaces.set_token_hash(id, token_hash)
        return Token(token)

    @router.post("/workspaces/{id}/stopped")
    async def record_stop(id: PathId, body: Annotated[OutsideStop, Body(default_factory=OutsideStop)]) -> Run:
        """Something else has stopped it."""
        return await controller.admin.record_stop(id, body.snapshot)

    @router.post("/workspaces/{id}/started")
    async def record_start(id: PathId) -> Run:
        """Something else has started it. A full idle interval starts now."""
        return await controller.admin.record_start(id)

    @router.post("/workspaces/{id}/retry")
    async def retry(id: PathId) -> Run:
        """Clear its flag, its failures and its back-off, and ask again for the sleep or wake that failed."""
        return await fleet.retry(id)

    @router.put("/tasks/{id}")
    async def put_task(id: PathId, body: TaskUpdate) -> TaskView:
        """Record its status, and resolve the waits that this decides. Without `parentId` it keeps its own."""
        return TaskView.of(await controller.tasks.put(id, body.status, body.parent_id))

    @router.get("/tasks/{id}")
    async def get_task(id: PathId) -> TaskView:
        return TaskView.of(await controller.tasks.get(id))

    @router.put("/pause", status_code=204)
    async def pause() -> None:
        """Stop all scheduled sleeps, on every replica. Wakes and requested sleeps go on."""
        await controller.admin.pause()

    @router.delete("/pause", status_code=204)
    async def resume() -> None:
        await controller.admin.pause(False)

    @router.post("/gc")
    async def gc(body: Annotated[GcRequest, Body(default_factory=GcRequest)]) -> Collected:
        """Prune now, as the service does by itself every `gc_every`."""
        given = body.retention.model_dump(exclude_unset=True, by_alias=False)
        retention = controller.retention.model_copy(update=given)
        return Collected(body.dry_run, await fleet.gc(retention, dry_run=body.dry_run))

    @router.post("/classify")
    async def classify(question: ClassifyRequest) -> Verdict:
        """Classify evidence that you keep yourself, under the service's policy. Nothing is stored."""
        return question.verdict(controller.policy)

    return router
