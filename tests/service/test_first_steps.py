"""The shell session with which docs/service.md begins."""

import json
import re
import socket
import subprocess

from tests.manual import PAGES, blocks
from tests.service.processes import Service

AWAIT_THE_SERVICE = """
trap "kill $!; wait" EXIT
until curl -s "$IDLENESS_SERVER/healthz"; do kill -0 $!; sleep 0.1; done
"""


def test_the_first_steps_sleep_and_wake_a_workspace(tmp_path, capfd):
    start, steps = blocks(PAGES["docs/service.md"], "sh")[:2]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start = start.replace("4353", str(port)).replace("serve ", f"serve --port {port} ")
    script = f"{start}{AWAIT_THE_SERVICE}{steps}idleness runs w1 > runs"

    with Service(tmp_path) as service:
        subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=service.env, check=True, timeout=120)

    runs = (tmp_path / "runs").read_text()
    assert re.findall(r"(\w+) of w1 \(requested\): completed", runs) == ["wake", "sleep"]
    said, logged = capfd.readouterr()
    assert said.splitlines()[-2:] == ["w1 is asleep.", "w1 is awake."]
    assert all(json.loads(line)["level"] == "info" for line in logged.splitlines())
