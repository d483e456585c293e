"""Each workspace's own agent, user and folder, on real containers and pods."""

import json
import signal
import subprocess

import pytest

from tests.engines.fleets import Fleet
from tests.forked import IDLENESS
from tests.gateway.shell_agent import AGENT
from tests.live.client import Client, said
from tests.service.processes import eventually

pytestmark = pytest.mark.engines

TABLE = f"""agent = ["false"]
agents = {{ shell = {json.dumps(["sh", "-c", AGENT])} }}
workdir = "/bin"
env = {{ BIRD = "heron", DATA = "/tmp" }}
user = "ann"
"""


def test_labels_choose_the_agent_and_a_change_of_user_hides_no_turn(engine, name, tmp_path):
    engine.create(name, settings={"agent": "shell", "workdir": "/etc", "allow-degraded": "true"})
    with Fleet(tmp_path, engine, TABLE) as fleet:
        fleet.shows(name, state="awake")
        engine.sh(name, "echo ann:x:1000:1000::/tmp:/bin/sh >>/etc/passwd")
        env = fleet.env | {"IDLENESS_SERVER": fleet.url, "IDLENESS_TOKEN": fleet.token}
        with subprocess.Popen([*IDLENESS, "connect", name], env=env, stdin=-1, stdout=-1) as editor:
            try:
                client = Client(editor, 1)
                client.initialize()
                client.new_session("/data")
                assert said(client.prompt("id -u; pwd; echo $BIRD")) == "1000 /etc heron"

                turn = client.begin_prompt(": >/tmp/began; until [ -e /tmp/done ]; do sleep 1; done")
                eventually(lambda: "began" in engine.sh(name, "ls /tmp"))
                fleet.end(signal.SIGTERM)
                config = tmp_path / "fleet.toml"
                config.write_text(config.read_text().replace('"ann"', '"root"'))
                fleet.start(config="fleet.toml")
                assert "prompt_turn_active" in str(fleet.sleep(name))
                engine.sh(name, ": >/tmp/done")
                assert client.response(turn)["result"] == {"stopReason": "end_turn"}
                assert said(client.prompt("id -u")) == "1000"

                eventually(lambda: fleet.sleep(name).get("phase") == "completed")
                assert said(client.prompt("id -u")) == "0"
            finally:
                editor.kill()
    engine.remove(name)
