"""A real service on a real engine."""

import subprocess
from contextlib import contextmanager

from tests.forked import outcome
from tests.live.client import Client
from tests.service.processes import Service, eventually


class Fleet(Service):
    """Its one runtime is `engine`. `table` replaces the engine's own, and `more` is added to the file."""

    def __init__(self, folder, engine, more="", table=None, db="idleness.db"):
        super().__init__(folder)
        self.engine = engine
        (folder / "fleet.toml").write_text(f'db = "{db}"\n[runtimes.engine]\n{table or engine.table}{more}')

    def __enter__(self):
        self.start(config="fleet.toml")
        return self

    @property
    def env_of_a_client(self):
        return self.env | {"IDLENESS_SERVER": self.url, "IDLENESS_TOKEN": self.token}

    def idleness(self, *arguments):
        """The exit code of a command, and all that it printed."""
        return outcome(*arguments, env=self.env_of_a_client)

    def view(self, id):
        response = self.client.get(f"/v1/workspaces/{id}")
        return response.json() if response.is_success else None

    def shows(self, id, **wanted):
        """Its view, once that has these values and no run is live."""
        wanted = {"runId": None, **wanted}.items()
        return eventually(lambda: (view := self.view(id)) and wanted <= view.items() and view)

    def add(self, name, *flags, **how):
        """Make a workspace in the engine, wait until it is discovered, and report that it is idle."""
        self.engine.create(name, *flags, **how)
        self.shows(name, state="awake")
        self.report(name)

    def report(self, id, activity="idle", **fields):
        self.ok("PUT", f"workspaces/{id}/sessions/agent")
        self.ok("POST", f"workspaces/{id}/sessions/agent/activity", {"activity": activity, **fields})

    def sleep(self, id, **how):
        """The run, or the refusal."""
        return self.client.post(f"/v1/workspaces/{id}/sleep", json=how).json()

    def wake(self, id):
        assert self.idleness("wake", id) == (0, f"{id} is awake.\n")

    def runs(self, id):
        """Oldest first, such as `sleep completed`."""
        return [f"{run['kind']} {run['phase']}" for run in self.ok("GET", f"workspaces/{id}/runs")["runs"]][
            ::-1
        ]

    def logged(self, text):
        return [line for line in self.log() if text in line["message"]]


@contextmanager
def editing(command, env, folder="/an/editors/own/path"):
    """Runs a command as an editor would, and gives a client with a session."""
    process = subprocess.Popen(command, env=env, stdin=-1, stdout=-1)
    try:
        client = Client(process, 1)
        client.initialize()
        client.new_session(folder)
        yield client
        process.stdin.close()
        process.wait(60)
    finally:
        process.kill()
