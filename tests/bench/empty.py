"""The baseline for reports: the service's own server around a handler that does nothing."""

import json
import sys

import anyio
from fastapi import FastAPI, Response

from idleness_adapters.service.http.server import listen, serve_until_signal, url_of

app = FastAPI()


@app.post("/v1/workspaces/{id}/sessions/{session}/activity")
async def nothing() -> Response:
    return Response(status_code=204)


with listen("127.0.0.1", 0) as listener:
    print(json.dumps({"url": url_of(listener)}), file=sys.stderr, flush=True)
    anyio.run(serve_until_signal, app, listener)
