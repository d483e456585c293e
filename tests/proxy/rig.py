"""The real proxy, as a process, between a client and agents that the test plays."""

import asyncio
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from idleness import NotFound, Phase, SleepController
from idleness_adapters.files.home import Home
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.stores import open_store
from tests.forked import IDLENESS, AsyncForked, async_outcome
from tests.proxy.peers import LIMIT, Agent, Client, Script, until

HERE = Path(__file__).parent


class Rig:
    """Unless a test says otherwise, nothing sleeps until it is asked to, and a sleep is a stop."""

    def __init__(self, folder):
        self.folder, self.db, self.log = folder, folder / "idleness.db", folder / "stderr.log"
        self.script, self.agents, self.proxies = Script(), [], []
        self.store = open_store(self.db)
        self.controller = SleepController(self.store, owner="")
        self.fleet = LocalFleet(self.controller, Home(str(self.db)))
        self._stack = contextlib.AsyncExitStack()

    async def __aenter__(self):
        # Not in `folder`, because a socket's path must be short.
        socket = Path(self._stack.enter_context(tempfile.TemporaryDirectory())) / "socket"
        self._server = await asyncio.start_unix_server(self._agent_started, socket, limit=LIMIT)
        self.puppet = [sys.executable, "-IS", str(HERE / "puppet.py"), str(socket)]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for proxy in self.proxies:
            if proxy.returncode is None:
                proxy.terminate()
            proxy.client.listening.set()
            await proxy.wait()
            proxy.stdin.close()
        for agent in self.agents:
            agent.writer.close()
            agent.task.cancel()
        await self.store.close()
        await self._stack.aclose()
        assert "Traceback" not in self.stderr

    @property
    def agent(self):
        return self.agents[-1]

    @property
    def stderr(self):
        return self.log.read_text() if self.log.exists() else ""

    def command(self, *options, program=IDLENESS, agent=None):
        usual = ["--db", self.db, "--workspace", "w", "--idle-after", "1h"]
        return [*map(str, (*program, "run", *usual, *options, "--", *(agent or self.puppet)))]

    async def spawn(self, *options, program=None, agent=None, prelude=""):
        """It is forked, and runs the Python in `prelude` first, unless another `program` is given."""
        command = self.command(*options, program=program or (), agent=agent)
        env = {**os.environ, "IDLENESS_POLL": "50ms", "IDLENESS_SLEEP_MODE": "stop"}
        with self.log.open("ab") as log:
            how = {"stderr": log, "env": env, "limit": LIMIT}
            self.proxy = await (
                asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, **how)
                if program
                else AsyncForked.with_pipes(*command, prelude=prelude, **how)
            )
        self.proxies.append(self.proxy)
        self.client = self.proxy.client = Client(self.proxy.stdout, self.proxy.stdin)
        return self.client

    async def start(self, *options, prompt="hello", **how):
        """A proxy whose client has one session, and has had one turn in it."""
        client = await self.spawn(*options, **how)
        await client.call("initialize", protocolVersion=self.script.version, clientCapabilities={})
        await client.new_session()
        if prompt:
            await client.prompt(prompt)
            await asyncio.sleep(
                0.025
            )  # Births are dated to 10 ms, and what comes next is not this turn's job.
        return client

    async def view(self):
        async def registered():
            with contextlib.suppress(NotFound):
                return await self.fleet.workspace("w")

        return await until(registered)

    async def reaches(self, condition):
        async def check():
            return condition(view := await self.view()) and view

        return await until(check)

    async def state_becomes(self, state):
        return await self.reaches(lambda view: view.state == state and view.run_id is None)

    async def try_to_sleep(self, **how):
        await self.state_becomes("awake")
        return await self.fleet.sleep("w", **how)

    async def sleep(self):
        run = await self.try_to_sleep()
        assert run.phase is Phase.COMPLETED, run
        return run

    async def in_step(self):
        """Return once the proxy has seen all that the agent has sent."""
        count = len(self.client.requests("_ping"))
        self.agent.send(method="_ping")
        await self.client.expect("_ping", count + 1)

    async def idleness(self, command, *arguments):
        return await async_outcome(command, "--db", self.db, *arguments)

    async def child(self, python, how="", stdin=-3, stdout=-3):
        """Have the agent start a Python process, and return its pid."""
        file = self.folder / f"pid-{len(list(self.folder.glob('pid-*')))}"
        file.touch()
        code = f"import os, signal, time\n{python}".replace(
            "READY", f"open({str(file)!r}, 'w').write(str(os.getpid()))"
        )
        self.agent.run(
            f"globals().setdefault('kept', []).append(subprocess.Popen([sys.executable, '-ISc', {code!r}],"
            f" stdin={stdin}, stdout={stdout}, {how}))"
        )
        return int(await until(file.read_text))

    async def _agent_started(self, reader, writer):
        self.agents.append(Agent(reader, writer, int(await reader.readline()), self.script))
