"""A real service on loopback, in a folder that holds a copy of the documented example."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import httpx

from idleness_adapters.processes.programs import environment_without_ours
from tests.forked import Forked
from tests.proxy.peers import alive

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def eventually(probe):
    """The first true result. The limit only ends a test that would hang."""
    deadline, pause = time.monotonic() + 120, 0.002
    while not (result := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause := min(2 * pause, 0.05))
    return result


class Service:
    launch = Forked

    def __init__(self, folder):
        self.folder, self.process, self.port = folder, None, 0
        for name in "box", "box.toml":
            shutil.copy(EXAMPLES / name, folder)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env = environment_without_ours() | {"PATH": path}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.end(signal.SIGKILL)
        for path in self.folder.glob("boxes/*/pid"):
            if alive(pid := int(path.read_text())):
                os.killpg(pid, signal.SIGKILL)

    def start(self, *flags, config="box.toml"):
        """It makes its own token, and keeps its port across restarts."""
        command = ["serve", "--config", self.folder / config, "--port", str(self.port), *flags]
        with (self.folder / "log").open("w") as log:
            self.process = self.launch(*command, stderr=log, env=self.env)
        first = eventually(lambda: self.log() or self.process.poll())[0]
        self.url, self.token = first["url"], Path(first["tokenFile"]).read_text().strip()
        self.port = httpx.URL(self.url).port
        self.client = httpx.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {self.token}"}, timeout=120, verify=False
        )

    def end(self, number):
        self.client.close()
        self.process.send_signal(number)
        return self.process.wait(120)

    def log(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().split("\n")[:-1]]

    def ok(self, method, path, body=None):
        response = self.client.request(method, f"/v1/{path}", json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def create(self, id, *command):
        subprocess.run(["./box", "create", id, *command], cwd=self.folder, env=self.env, check=True)
        return self.folder / "boxes" / id / "files"

    def register(self, id, runtime="box", **fields):
        body = {"runtime": runtime, "sessions": [{"id": "s"}], **fields}
        token = self.ok("PUT", f"workspaces/{id}", body)["token"]
        self.ok("POST", f"workspaces/{id}/sessions/s/activity", {"activity": "idle"})
        return token

    def state(self, id):
        return self.ok("GET", f"workspaces/{id}")["state"]

    def pid(self, id):
        return int((self.folder / "boxes" / id / "pid").read_text())
