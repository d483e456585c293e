"""A private Kubernetes: its API server alone, or with controllers and one node whose pods really run.

The node has no DNS, kube-proxy or storage driver. So the API server listens on the address of its own
Service, and each volume is a folder.
"""

import json
import secrets
import ssl
from contextlib import contextmanager, suppress

import httpx

from tests.engines import images
from tests.engines.docker import SLEEPER
from tests.engines.hosts import CNI, bridge_network, run

NAMESPACE = "agents"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
STATEFUL_SETS = f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets"
CLAIM = {
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}
_ADDRESS = "10.96.0.1"
# The watch cache needs a newer etcd than conda-forge has.
_API_FLAGS = f"""
    --etcd-servers=http://localhost:2379 --watch-cache=false --endpoint-reconciler-type=none
    --bind-address={_ADDRESS} --advertise-address={_ADDRESS} --service-cluster-ip-range={_ADDRESS}/24
    --secure-port=443 --tls-cert-file=tls.crt --tls-private-key-file=tls.key
    --token-auth-file=tokens.csv --authorization-mode=RBAC --kubelet-preferred-address-types=InternalIP
    --service-account-issuer=test --service-account-key-file=tls.key
    --service-account-signing-key-file=tls.key
    --audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-maxsize=0
"""


def pod_spec(script=SLEEPER, **container):
    main = {
        "name": "main",
        "image": images.BUSYBOX,
        "imagePullPolicy": "Never",
        "command": ["sh", "-c", script],
        "env": [{"name": "HOME", "value": "/data"}],
    }
    mounts = [{"name": "data", "mountPath": "/data"}]
    return {
        "automountServiceAccountToken": False,
        "containers": [{**main, "volumeMounts": mounts, **container}],
    }


def metadata(name, enable="true", settings=None):
    annotations = {f"idleness.{key}": value for key, value in (settings or {}).items()}
    return {"name": name, "labels": {"idleness.enable": enable} if enable else {}, "annotations": annotations}


def stateful_set(name, *, enable="true", settings=None, running=True, script=SLEEPER, pod=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod or pod_spec(script)}
    basics = {
        "selector": {"matchLabels": {"app": name}},
        "template": template,
        "volumeClaimTemplates": [CLAIM],
    }
    return {
        "metadata": metadata(name, enable, settings),
        "spec": {"replicas": int(running), **basics, **spec},
    }


class ApiServer:
    needs = "kube-apiserver", "etcd", "kubectl", "openssl"

    def __init__(self, host):
        self.host, self.kubeconfig, token = host, host.folder / "kubeconfig", secrets.token_hex(16)
        self.table = f'kind = "kubernetes"\nkubeconfig = "{self.kubeconfig}"\nnamespace = "{NAMESPACE}"\n'
        self.env = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": f"{host.folder}/cache"}
        run("ip", "address", "replace", _ADDRESS, "dev", "lo")
        certificate = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=test -addext"
        run("openssl", *certificate.split(), f"subjectAltName=IP:{_ADDRESS}", cwd=host.folder)
        (host.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.kubeconfig, {"token": token})
        self._write("audit.json", apiVersion="audit.k8s.io/v1", kind="Policy", rules=[{"level": "Metadata"}])

        host.start("etcd", "--data-dir=/run/etcd")
        host.start("kube-apiserver", *_API_FLAGS.split())
        trust = ssl.create_default_context(cafile=host.folder / "tls.crt")
        headers = {"Authorization": f"Bearer {token}"}
        self.api = httpx.Client(
            base_url=f"https://{_ADDRESS}", verify=trust, headers=headers, trust_env=False, timeout=120
        )
        host.until(self._answers)
        self.post("/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})

    def write_kubeconfig(self, path, user):
        cluster = {"server": f"https://{_ADDRESS}", "certificate-authority": f"{self.host.folder}/tls.crt"}
        parts = {
            "cluster": cluster,
            "user": user,
            "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE},
        }
        lists = {f"{kind}s": [{"name": "test", kind: part}] for kind, part in parts.items()}
        path.write_text(
            json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "test", **lists})
        )

    def cli(self, *arguments, **options):
        return run("kubectl", *arguments, env=self.env, **options)

    def get(self, path):
        """None if there is no such object."""
        response = self.api.get(path)
        return None if response.status_code == 404 else _body(response)

    def post(self, path, body):
        return _body(self.api.post(path, json=body))

    def patch(self, path, **body):
        return _body(
            self.api.patch(path, json=body, headers={"Content-Type": "application/merge-patch+json"})
        )

    def requests(self):
        """Each that the service has made, from the server's own audit log."""
        lines = (self.host.folder / "audit.log").read_text().split("\n")[:-1]
        events = (json.loads(line) for line in lines if '"userAgent":"idleness"' in line)
        return [event for event in events if event["stage"] == "RequestReceived"]

    @contextmanager
    def down(self):
        """As in a crash. Pods run on."""
        self.host.kill("kube-apiserver")
        try:
            yield
        finally:
            self.host.start_again("kube-apiserver")
            self.host.until(self._answers)

    def _answers(self):
        with suppress(httpx.TransportError):
            return self.api.get("/readyz").is_success

    def _write(self, name, /, **content):
        (self.host.folder / name).write_text(json.dumps(content))


class Kubernetes(ApiServer):
    needs = *ApiServer.needs, "kubelet", "containerd", "runc", "busybox", f"{CNI}/bridge"
    gateway = _ADDRESS
    """Where its pods reach the tests."""

    def __init__(self, host):
        super().__init__(host)
        folder, alone = host.folder, ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
        keys = "--root-ca-file=tls.crt", "--service-account-private-key-file=tls.key"
        host.start("kube-controller-manager", *alone, *keys, "--flex-volume-plugin-dir=flex")
        host.start("kube-scheduler", *alone)

        (folder / "net").mkdir()
        self._write("net/pods.conflist", **bridge_network("pods", "pods0", "192.0.2"))
        (folder / "containerd.toml").write_text(f"""
            version = 2
            root = "{folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{images.BUSYBOX}"
            restrict_oom_score_adj = true  # Root may lack CAP_SYS_RESOURCE.
            cni = {{bin_dir = "{CNI}", conf_dir = "{folder}/net"}}
        """)
        host.start("containerd", "--config=containerd.toml")
        host.until(lambda: "Server" in run(*host.enter, "ctr", "version", check=False))
        self.load(images.busybox(folder / "busybox.tar"))
        self._write(
            "kubelet.json",
            apiVersion="kubelet.config.k8s.io/v1beta1",
            kind="KubeletConfiguration",
            authentication={"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            authorization={"mode": "AlwaysAllow"},
            protectKernelDefaults=True,
            **dict.fromkeys(["cgroupsPerQOS", "makeIPTablesUtilChains", "failSwapOn"], False),
            enforceNodeAllocatable=[],
            oomScoreAdj=0,
            maxOpenFiles=10_000,
            resolvConf="",
            hairpinMode="none",
            volumePluginDir=f"{folder}/flex",
            evictionHard={"memory.available": "100Mi"},
            imageGCHighThresholdPercent=100,
        )
        host.start("kubelet", "--config=kubelet.json", "--kubeconfig=kubeconfig", f"--node-ip={_ADDRESS}")
        host.until(
            lambda: (
                (node := self.get("/api/v1/nodes/node")) and is_ready(node) and not node["spec"].get("taints")
            )
        )
        host.until(lambda: self.get(f"{CORE}/serviceaccounts/default"))

    def load(self, image):
        run(*self.host.enter, "ctr", "--namespace=k8s.io", "images", "import", image)

    def provide(self, claim, namespace=NAMESPACE):
        """A volume that only this claim can have."""
        (folder := self.host.folder / "volumes" / claim).mkdir(parents=True)
        folder.chmod(0o777)
        room = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"]}
        place = {"hostPath": {"path": str(folder)}, "claimRef": {"namespace": namespace, "name": claim}}
        self.post("/api/v1/persistentvolumes", {"metadata": {"name": claim}, "spec": room | place})

    def create(self, name, **how):
        self.provide(f"data-{name}-0")
        self.post(STATEFUL_SETS, stateful_set(name, **how))
        if how.get("running", True):
            self.await_pod(f"{name}-0")

    def start(self, name):
        self.patch(f"{STATEFUL_SETS}/{name}", spec={"replicas": 1})
        self.await_pod(f"{name}-0")

    def stop(self, name):
        self.patch(f"{STATEFUL_SETS}/{name}", spec={"replicas": 0})

    def kill(self, name):
        self.cli("delete", "pod", f"{name}-0")

    def remove(self, name):
        _body(self.api.delete(f"{STATEFUL_SETS}/{name}"))

    def clear(self):
        self.api.delete(STATEFUL_SETS)

    def sh(self, name, script):
        return self.cli("exec", f"{name}-0", "--", "sh", "-c", script)

    def read(self, name):
        return self.get(f"{STATEFUL_SETS}/{name}")

    def runs(self, name):
        return self.get(f"{CORE}/pods/{name}-0") is not None

    def was_told_to_stop(self, name):
        return "stopping" in self.api.get(f"{CORE}/pods/{name}-0/log").text

    def await_pod(self, name, within=CORE):
        return self.host.until(lambda: (pod := self.get(f"{within}/pods/{name}")) and is_ready(pod) and pod)


def is_ready(found):
    ready = any(
        each["type"] == "Ready" and each["status"] == "True" for each in found["status"].get("conditions", ())
    )
    return ready and "deletionTimestamp" not in found["metadata"]


def _body(response):
    assert response.is_success, response.text
    return response.json()
