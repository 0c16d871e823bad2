"""Routes for the workbench."""

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from runner.model import sandboxes as models
from runner.model.base import Page
from runner.model.outcome import LogEntry
from runner.model.sandboxes import Explanation, FileView, Finish, SandboxView
from runner.model.text import dumps
from runner.web.api.routing import (
    DOWNLOAD,
    RAW_BODY,
    Cursor,
    Do,
    Limit,
    Who,
    content,
    read_body,
    router,
)

routes = router("sandboxes")
_SANDBOX = "/sandboxes/{id}"
_FILE = _SANDBOX + "/files/{path:path}"


@routes.post("/sandboxes", status_code=201)
async def create_sandbox(who: Who, do: Do, body: models.CreateSandbox | None = None) -> SandboxView:
    return await do.sandboxes.create(who, body or models.CreateSandbox())


@routes.get("/sandboxes")
async def list_sandboxes(
    who: Who,
    do: Do,
    status: models.SandboxStatus | None = None,
    task_id: str | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[SandboxView]:
    return await do.sandboxes.page(who, status, task_id, limit, cursor)


@routes.get("/sandboxes/stats")
async def get_sandbox_stats(who: Who, do: Do) -> models.SandboxStats:
    return await do.sandboxes.stats(who)


@routes.post("/sandboxes/cleanup")
async def clean_up_sandboxes(
    who: Who, do: Do, body: models.Cleanup | None = None
) -> models.Removed:
    """Remove those that finished longer ago than `older_than`."""
    cleanup = body or models.Cleanup()
    removed = await do.sandboxes.cleanup(who, cleanup.older_than)
    return models.Removed(removed=removed)


@routes.post("/sandboxes/explain")
async def explain_sandbox_policy(who: Who, do: Do, body: models.CreateSandbox) -> Explanation:
    """The policy that this request would get, and where each part came from."""
    return do.sandboxes.explain(who, body)


@routes.get(_SANDBOX)
async def get_sandbox(who: Who, do: Do, id: str) -> SandboxView:
    return await do.sandboxes.get(who, id)


@routes.get(_SANDBOX + "/alive")
async def is_sandbox_alive(who: Who, do: Do, id: str) -> models.Liveness:
    sandbox = await do.sandboxes.get(who, id)
    return models.Liveness(alive=sandbox.status in models.ACTIVE)


@routes.delete(_SANDBOX)
async def delete_sandbox(who: Who, do: Do, id: str) -> SandboxView:
    """Stop it and remove its files. Its record stays until a cleanup."""
    return await do.sandboxes.delete(who, id)


@routes.put(_SANDBOX + "/start")
async def start_sandbox(who: Who, do: Do, id: str) -> SandboxView:
    return await do.sandboxes.move(who, id, "start")


@routes.put(_SANDBOX + "/complete")
async def complete_sandbox(who: Who, do: Do, id: str, body: Finish | None = None) -> SandboxView:
    return await do.sandboxes.move(who, id, "complete", body)


@routes.put(_SANDBOX + "/fail")
async def fail_sandbox(who: Who, do: Do, id: str, body: Finish | None = None) -> SandboxView:
    return await do.sandboxes.move(who, id, "fail", body)


@routes.post(_SANDBOX + "/logs", status_code=201)
async def add_sandbox_log(who: Who, do: Do, id: str, body: models.AddLog) -> LogEntry:
    return await do.sandboxes.add_log(who, id, body)


@routes.get(_SANDBOX + "/logs")
async def list_sandbox_logs(who: Who, do: Do, id: str, limit: Limit = 1000) -> Page[LogEntry]:
    return await do.sandboxes.logs(who, id, limit)


@routes.post(
    _SANDBOX + "/execute", response_class=Response, responses=content("application/x-ndjson")
)
async def execute(who: Who, do: Do, id: str, body: models.Execute) -> Response:
    """Lines of `text`, `image`, `error` and `result`, and last `exit_code` with `timed_out`."""
    lines = await do.executions.execute(who, id, body)
    return StreamingResponse(
        (dumps(line) + b"\n" async for line in lines),
        headers={"X-Accel-Buffering": "no"},
        media_type="application/x-ndjson",
    )


@routes.get(_SANDBOX + "/files")
async def list_files(who: Who, do: Do, id: str) -> Page[FileView]:
    return await do.executions.files(who, id)


@routes.put(_FILE, openapi_extra=RAW_BODY)
async def upload_file(request: Request, who: Who, do: Do, id: str, path: str) -> FileView:
    who.require("use sandboxes")
    async with read_body(request) as (body, _):
        return await do.executions.upload(who, id, path, body)


@routes.get(_FILE, response_class=Response, responses=content("application/octet-stream"))
async def download_file(who: Who, do: Do, id: str, path: str) -> Response:
    data = await do.executions.download(who, id, path)
    return Response(data, headers=DOWNLOAD, media_type="application/octet-stream")


@routes.delete(_FILE, status_code=204)
async def delete_file(who: Who, do: Do, id: str, path: str) -> None:
    await do.executions.delete_file(who, id, path)


@routes.post(_SANDBOX + "/packages")
async def install_packages(who: Who, do: Do, id: str, body: models.InstallPackages) -> SandboxView:
    return await do.executions.install(who, id, body.packages)


@routes.post(_SANDBOX + "/permissions/explain")
async def explain_permissions(who: Who, do: Do, id: str, body: models.Constraints) -> Explanation:
    return await do.sandboxes.change_policy(who, id, body.constraints, apply=False)


@routes.post(_SANDBOX + "/permissions/apply")
async def apply_permissions(who: Who, do: Do, id: str, body: models.Constraints) -> Explanation:
    return await do.sandboxes.change_policy(who, id, body.constraints, apply=True)
