"""The Dockerfile and the manifests, used as docs/deploying.md says."""

import shutil

import httpx
import pytest
from websockets.sync.client import connect

from tests.engines import images, sandboxes
from tests.engines.hosts import run
from tests.engines.kubernetes import NAMESPACE
from tests.manual import PAGES, ROOT, blocks
from tests.service.processes import EXAMPLES, eventually

pytestmark = pytest.mark.engines

BUILD, BESIDE_DOCKER, APPLY, _ = blocks(PAGES["docs/deploying.md"], "sh")
ACCOUNT = "system:serviceaccount:idleness:idleness"


@pytest.fixture(scope="module")
def built(docker, tmp_path_factory):
    """Only the base image differs from the page's: it is this Python, with the dependencies in it."""
    folder = tmp_path_factory.mktemp("image")
    docker.load(
        images.python(
            folder / "python.tar", "pip", "hatchling", "idleness[server,postgres,docker,kubernetes]"
        )
    )
    for part in "idleness", "adapters", "docs/examples":
        shutil.copytree(ROOT / part, folder / "clone" / part, ignore=shutil.ignore_patterns("__pycache__"))
    for part in "pyproject.toml", "README.md":
        shutil.copy(ROOT / part, folder / "clone")
    build = BUILD.replace("build", f"build --build-arg PYTHON={images.PYTHON}")
    run("sh", "-ec", build, cwd=folder / "clone", env=docker.env)
    yield folder
    shutil.rmtree(folder)


class Api(httpx.Client):
    def __init__(self, address, token):
        headers = {"Authorization": f"Bearer {token}"}
        super().__init__(
            base_url=f"http://{address}:4353/v1/workspaces", headers=headers, trust_env=False, timeout=120
        )

    def state(self, id):
        try:
            return self.get(id).json().get("state")
        except httpx.TransportError:
            return None

    def wake(self, id):
        eventually(lambda: self.post(f"{id}/wake").status_code == 200)

    def sleep_and_wake(self, id):
        self.put(f"{id}/sessions/agent").raise_for_status()
        self.post(f"{id}/sessions/agent/activity", json={"activity": "idle"}).raise_for_status()
        assert self.post(f"{id}/sleep").json().get("phase") == "completed"
        self.wake(id)


def test_the_service_runs_as_a_pod_on_kubernetes_and_uses_all_of_its_role(built, docker, kubernetes, name):
    cluster, folder = kubernetes, shutil.copytree(EXAMPLES / "kubernetes", built / "manifests")
    docker.cli("tag", images.BUSYBOX, "busybox")
    docker.cli("save", "--output", built / "images.tar", "idleness", "busybox")
    cluster.load(built / "images.tar")
    cluster.provide("state-idleness-0", "idleness")
    cluster.provide("work-dev-0")
    sandboxes.install(cluster)

    run("sh", "-ec", APPLY, cwd=folder, env=cluster.env)
    pod = cluster.await_pod("idleness-0", "/api/v1/namespaces/idleness")
    with (
        Api(pod["status"]["podIP"], (folder / "token").read_text().strip()) as api,
        sandboxes.controller(cluster),
    ):
        sandboxes.create(cluster, name)
        cluster.await_pod("dev-0")
        cluster.sh("dev", "echo kept > notes")
        for id in "dev", name:
            eventually(lambda id=id: api.state(id) == "awake")
            api.sleep_and_wake(id)
        assert cluster.sh("dev", "cat /work/notes") == "kept"
        with connect(
            f"ws://{api.base_url.netloc.decode()}/v1/workspaces/dev/acp",
            additional_headers={"Authorization": api.headers["Authorization"]},
            proxy=None,
        ) as socket:
            socket.send('{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}')
            assert "cannot run claude-agent-acp" in socket.recv(120)  # The example's image has no agent.

    assert "forbidden" not in cluster.cli("logs", "--namespace=idleness", "idleness-0")
    role = cluster.get(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/roles/idleness")
    granted = {(kind, verb) for rule in role["rules"] for kind in rule["resources"] for verb in rule["verbs"]}
    own = [each for each in cluster.requests() if each["user"]["username"] == ACCOUNT and "objectRef" in each]
    used = {
        ("/".join(filter(None, map(each["objectRef"].get, ("resource", "subresource")))), each["verb"])
        for each in own
    }
    assert granted - used == {("pods/exec", "create")}  # From 1.35, a WebSocket needs this one too.
    assert used <= granted
    cluster.cli("delete", "statefulset", "--namespace=idleness", "idleness")


def test_the_service_runs_as_a_container_beside_its_workspaces(built, docker, name):
    (built / "fleet.toml").write_text('[runtimes.boxes]\nkind = "docker"\n')
    script = BESIDE_DOCKER.replace("/run/docker.sock:", f"{docker.socket}:").replace(
        "%g /run/docker.sock", f"%g {docker.socket}"
    )
    run("sh", "-ec", script, cwd=built, env=docker.env | {"IDLENESS_TOKEN": "secret"})
    docker.create(name)
    try:
        with Api("127.0.0.1", "secret") as api:
            eventually(lambda: api.state(name) == "awake")
            api.sleep_and_wake(name)
    finally:
        docker.stop("idleness")
    assert (docker.runs(name), docker.read("idleness")["State"]["ExitCode"]) == (True, 0)
