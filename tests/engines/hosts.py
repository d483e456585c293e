"""A private place for an engine, so that it changes nothing on this machine, and nothing outlives it."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from tests.manual import ROOT
from tests.service.processes import eventually

KUBERNETES = Path(os.environ.get("IDLENESS_TEST_ENGINES", ROOT / ".engines")) / "bin"
PATH = f"{KUBERNETES}:/usr/sbin:/usr/bin:/sbin:/bin"
CNI = "/usr/lib/cni"

_NEW_NETWORK = 0x40000000
_SETUP = """
for folder in /run /dev/shm /var/log; do mount -t tmpfs none $folder; done
# What an engine writes under /var/lib goes to the host's folder.
mkdir lib work; mount -t overlay none -o lowerdir=/var/lib,upperdir=lib,workdir=work /var/lib
# A kubelet would set these for the whole machine, so it is shown copies that need no change.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    copy=/run/$(basename "${setting%=*}")
    echo "${setting#*=}" >"$copy"
    mount --bind "$copy" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
hostname node
echo ready
read -r _
"""


def lacking(*programs):
    """Why an engine that needs these cannot be run, if it cannot."""
    if absent := [each for each in (*programs, "unshare", "ip") if not shutil.which(each, path=PATH)]:
        return f"{', '.join(absent)} not found: .ci/run lists the packages"
    return None if os.geteuid() == 0 else "real engines need root"


def run(*command, check=True, **options):
    env = {**os.environ, "PATH": PATH, **options.pop("env", {})}
    done = subprocess.run(
        list(map(str, command)), env=env, capture_output=True, text=True, timeout=300, **options
    )
    assert not (check and done.returncode), f"{command}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout.strip()


@cache
def leave_the_network():
    """From now on this thread, and all that it starts, has a network of its own, with no way out."""
    if ctypes.CDLL(None, use_errno=True).unshare(_NEW_NETWORK):
        raise OSError(ctypes.get_errno(), "cannot make a network namespace")
    run("ip", "link", "set", "lo", "up")


def bridge_network(name, bridge, prefix):
    """For CNI. Containers reach the tests at `prefix`.1."""
    ipam = {
        "type": "host-local",
        "subnet": f"{prefix}.0/24",
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/ipam",
    }
    plugin = {"type": "bridge", "bridge": bridge, "isGateway": True, "ipam": ipam}
    return {"cniVersion": "1.0.0", "name": name, "plugins": [plugin]}


class Host:
    """Mount and PID namespaces, which end with the block, or with this process however that ends."""

    def __enter__(self):
        leave_the_network()
        self.folder = Path(tempfile.mkdtemp(prefix="engine-"))  # Short, for the sake of sockets' paths.
        self._daemons = {}
        unshare = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        self._holder = subprocess.Popen(
            [*unshare, "bash", "-ec", _SETUP], cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout.readline() == b"ready\n"
        [self._init] = psutil.Process(self._holder.pid).children()
        self.enter = [
            "nsenter",
            f"--target={self._init.pid}",
            "--mount",
            "--uts",
            "--pid",
            f"--wdns={self.folder}",
        ]
        return self

    def __exit__(self, *_):
        groups = self._control_groups()
        for state in (group / "freezer.state" for group in groups):
            with suppress(OSError):  # Under cgroup v1 not even a kill ends a container that is paused.
                if state.read_text() == "FROZEN\n":
                    state.write_text("THAWED")
        self._holder.communicate()
        for daemon, *_ in self._daemons.values():
            daemon.wait()
        for group in sorted(groups, reverse=True):
            with suppress(OSError):
                group.rmdir()
        shutil.rmtree(self.folder)

    def start(self, *command, **env):
        """Its output goes to `PROGRAM.log`."""
        with (self.folder / f"{command[0]}.log").open("a") as log:
            daemon = subprocess.Popen(
                [*self.enter, *map(str, command)], env={"PATH": PATH, **env}, stdout=log, stderr=log
            )
        self._daemons[command[0]] = daemon, command, env

    def kill(self, program):
        daemon = self._daemons[program][0]
        psutil.Process(daemon.pid).children()[0].kill()
        daemon.wait()

    def start_again(self, program):
        _, command, env = self._daemons[program]
        self.start(*command, **env)

    def until(self, probe):
        """Like `eventually`, but it fails at once, with the log, if a daemon ends."""

        def checked():
            for program, (daemon, *_) in self._daemons.items():
                assert daemon.poll() is None, (self.folder / f"{program}.log").read_text()[-4000:]
            return probe()

        return eventually(checked)

    def _control_groups(self):
        """Those of its containers, with their parents. They are the machine's, so they would stay behind."""

        def of(pid):
            with suppress(OSError):
                return {
                    line.split(":", 2)[2] for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()
                }
            return set()

        paths = {path for each in self._init.children(recursive=True) for path in of(each.pid)} - of("self")
        roots = [Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").glob("*/")]
        groups = {each for path in paths for each in (Path(path[1:]), *Path(path[1:]).parents[:-1])}
        return {root / group for root in roots for group in groups}
