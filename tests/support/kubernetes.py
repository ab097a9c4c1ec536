"""A real Kubernetes of one node, which claims to have GPUs and TPUs."""

import json
import os
import re
import secrets
from pathlib import Path
from typing import Any

from .images import PYTHON, python_files, tar_of
from .lab import ADDRESS, call, daemon, succeeds
from .project import CHIPHERD, wait_until

FOLDER = Path("/run/kubernetes-lab")
#: It has Python and pytest, and no chipherd.
IMAGE = "localhost/python:1"
PODMAN = ("podman", "--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none")
CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{IMAGE}"
restrict_oom_score_adj = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{FOLDER}" }}
"""
BRIDGE = {
    "type": "bridge",
    "bridge": "pods0",
    "isDefaultGateway": True,
    "ipam": {"type": "host-local", "subnet": "10.78.0.0/24"},
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": ADDRESS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "evictionHard": {"memory.available": "100Mi"},
    "clusterDNS": [ADDRESS],
    "clusterDomain": "cluster.local",
    "imageGCHighThresholdPercent": 100,
}


def write(name: str, contents: object) -> Path:
    (FOLDER / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
    return FOLDER / name


class Kubernetes:
    def __init__(self) -> None:
        FOLDER.mkdir()
        config = os.environ["KUBECONFIG"] = str(FOLDER / "kubeconfig")
        write("pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [BRIDGE]})
        daemon("containerd", "--config", write("containerd.toml", CONTAINERD))
        self.start_api_server()
        self.make_image()
        for part in ("kube-controller-manager", "kube-scheduler"):
            daemon(part, f"--kubeconfig={config}", "--secure-port=0", "--leader-elect=false")
        settings = write("kubelet.yaml", KUBELET)
        daemon("kubelet", f"--config={settings}", f"--kubeconfig={config}", f"--node-ip={ADDRESS}")
        wait_until(lambda: succeeds("kubectl", "get", "node/lab"))
        call("kubectl", "wait", "node/lab", "--for=condition=Ready", "--timeout=180s")
        wait_until(lambda: succeeds("kubectl", "get", "serviceaccount/default"))
        chips = {"status": {"capacity": {"nvidia.com/gpu": "2", "google.com/tpu": "8"}}}
        call("kubectl", "patch", "node/lab", "--subresource=status", "-p", json.dumps(chips))

    def start_api_server(self) -> None:
        token = secrets.token_hex()
        call("openssl", "genrsa", "-out", FOLDER / "accounts.key", "2048")
        daemon("etcd", f"--data-dir={FOLDER}/etcd")
        daemon(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={ADDRESS}",
            f"--advertise-address={ADDRESS}",
            f"--cert-dir={FOLDER}",
            f"--token-auth-file={write('tokens', f'{token},admin,1,system:masters')}",
            "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            f"--service-account-key-file={FOLDER}/accounts.key",
            f"--service-account-signing-key-file={FOLDER}/accounts.key",
            "--service-account-issuer=lab",
            "--service-cluster-ip-range=10.79.0.0/24",
        )
        server = [f"--server=https://{ADDRESS}:6443"]
        server += [f"--certificate-authority={FOLDER}/apiserver.crt"]
        call("kubectl", "config", "set-cluster", "lab", *server)
        call("kubectl", "config", "set-credentials", "admin", f"--token={token}")
        call("kubectl", "config", "set-context", "lab", "--cluster=lab", "--user=admin")
        call("kubectl", "config", "use-context", "lab")
        wait_until(lambda: succeeds("kubectl", "get", "--raw=/readyz"))

    def make_image(self) -> None:
        libraries = re.findall(r"(/\S+) \(0x", call("ldd", CHIPHERD))
        files = python_files() | {path: Path(path) for path in libraries}
        (FOLDER / "root.tar").write_bytes(tar_of(files))
        # It also stands in for the image that holds each pod's namespaces open.
        pause = json.dumps([PYTHON, "-Sc", "import signal; signal.pause()"])
        changes = [f"--change=CMD {pause}", "--change=ENV PATH=/usr/local/bin:/usr/bin:/bin"]
        call(*PODMAN, "import", *changes, FOLDER / "root.tar", IMAGE)
        self.load(IMAGE)

    def load(self, image: str) -> None:
        """Gives the node one of podman's images."""
        archive = FOLDER / "image.tar"
        call(*PODMAN, "save", f"--output={archive}", image)
        call("ctr", "--namespace=k8s.io", "images", "import", archive)
        archive.unlink()

    def start_services(self) -> None:
        """Makes a Service's name and address work in pods."""
        config = os.environ["KUBECONFIG"]
        daemon(
            "kube-proxy", f"--kubeconfig={config}", "--conntrack-max-per-core=0", "--masquerade-all"
        )
        zone = f"cluster.local {{\nbind {ADDRESS}\nkubernetes {{\nkubeconfig {config}\n}}\n}}\n"
        daemon("coredns", "-conf", write("Corefile", zone))

    def get(self, kinds: str, *options: str) -> list[Any]:
        return json.loads(call("kubectl", "get", kinds, "--output=json", *options))["items"]

    def leftovers(self) -> list[str]:
        found = call("kubectl", "get", "jobs,pods,secrets,services", "-A", "--output=name")
        return [name for name in found.split() if name != "service/kubernetes"]
