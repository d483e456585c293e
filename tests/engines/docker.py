"""A private Docker or Podman, used as a person would: with the `docker` command."""

import json
import os
from contextlib import contextmanager, suppress

import httpx

from tests.engines import images
from tests.engines.hosts import CNI, bridge_network, run

SLEEPER = 'trap "exit 0" TERM; sleep inf & wait'


class Docker:
    needs = "dockerd", "docker", "busybox"
    gateway = "198.51.100.1"
    """Where its containers reach the tests."""

    def __init__(self, host):
        self.host, self.socket = host, host.folder / "engine.sock"
        self.table = f'kind = "docker"\nhost = "unix://{self.socket}"\n'
        self.env = {
            "DOCKER_HOST": f"unix://{self.socket}",
            "DOCKER_CONFIG": str(host.folder),
            "DOCKER_BUILDKIT": "0",
        }
        self.api = httpx.Client(
            transport=httpx.HTTPTransport(uds=str(self.socket)), base_url="http://engine", timeout=120
        )
        self._launch()
        host.until(self._answers)
        self.load(images.busybox(host.folder / "busybox.tar"))

    def cli(self, *arguments, **options):
        return run("docker", *arguments, env=self.env, **options)

    def load(self, image):
        self.cli("load", "--input", image)

    def create(
        self, name, *flags, enable="true", settings=None, running=True, script=SLEEPER, image=images.BUSYBOX
    ):
        """`/data` is in the container's own layer, which only that very container has."""
        labels = {"enable": enable, **(settings or {})}
        given = [f"--label=idleness.{key}={value}" for key, value in labels.items() if value is not None]
        verb = ["run", "--detach"] if running else ["create"]
        self.cli(*verb, "--pull=never", f"--name={name}", *given, *flags, image, "sh", "-c", script)

    def start(self, name):
        self.cli("start", name)

    def stop(self, name):
        self.cli("stop", name)

    def kill(self, name):
        self.cli("kill", name)

    def remove(self, name):
        self.cli("rm", "--force", name)

    def clear(self):
        if found := self.cli("ps", "--all", "--quiet", "--filter=label=idleness.enable").split():
            self.cli("rm", "--force", *found, check=False)

    def sh(self, name, script):
        return self.cli("exec", name, "sh", "-c", script)

    def read(self, name):
        """None if there is no such container."""
        response = self.api.get(f"/containers/{name}/json")
        return None if response.status_code == 404 else response.json()

    def runs(self, name):
        return self.read(name)["State"]["Status"] in ("running", "stopping")

    def was_told_to_stop(self, name):
        """For one whose script prints `stopping` then."""
        return b"stopping" in self.api.get(f"/containers/{name}/logs?stdout=1").content

    @contextmanager
    def down(self):
        """As in a crash."""
        self.host.kill(self.needs[0])
        try:
            yield
        finally:
            self.host.start_again(self.needs[0])
            self.host.until(self._answers)

    def _answers(self):
        with suppress(httpx.TransportError):
            return self.api.get("/_ping").is_success

    def _launch(self):
        folder = self.host.folder
        settings = {
            "hosts": [f"unix://{self.socket}"],
            "data-root": f"{folder}/data",
            "deprecated-key-path": f"{folder}/key.json",
            "cgroup-parent": f"/idleness-test-{os.getpid()}",
            "bip": f"{self.gateway}/24",
            "live-restore": True,
            **dict.fromkeys(["iptables", "ip-forward", "ip-masq"], False),
        }
        (folder / "daemon.json").write_text(json.dumps(settings))
        self.host.start("dockerd", "--config-file=daemon.json")


class Podman(Docker):
    needs = "podman", "runc", "docker", "busybox", f"{CNI}/bridge"
    gateway = "203.0.113.1"

    def _launch(self):
        folder = self.host.folder
        (folder / "net").mkdir()
        network = bridge_network("podman", "podman0", self.gateway.removesuffix(".1"))
        (folder / "net/podman.conflist").write_text(json.dumps(network))
        (folder / "containers.conf").write_text(f"""
            [containers]
            default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]  # Its own can be above the hard limits.
            log_driver = "k8s-file"
            [engine]
            cgroup_manager = "cgroupfs"
            events_logger = "file"
            runtime = "runc"  # crun refuses hybrid cgroups.
            [network]
            network_backend = "cni"
            network_config_dir = "{folder}/net"
            cni_plugin_dirs = ["{CNI}"]
        """)
        command = "podman", f"--root={folder}/root", "system", "service", "--time=0", f"unix://{self.socket}"
        self.host.start(*command, CONTAINERS_CONF=f"{folder}/containers.conf")
