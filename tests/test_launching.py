"""What can be tested of `--launch` without a cluster."""

import http.client
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from support.project import CHIPHERD, REPOSITORY, Project, unused_address

SLURM, PODS = ["--launch", "slurm"], ["--launch", "kubernetes"]


@pytest.mark.parametrize(
    "flags, code, words",
    [
        (["--workers", "2"], 4, "--launch <ENGINE>"),
        ([*SLURM, "--coordinator", "127.0.0.1:1"], 4, "cannot be used with"),
        ([*SLURM, "--insecure"], 4, "cannot be used with"),
        ([*SLURM, "--advertise", "a b"], 4, "a name or an IP address"),
        ([*SLURM, "--resource", "cpu=1"], 4, "--resource is for the other --launch"),
        ([*SLURM, "--launch-args=-t5"], 4, "has --time; use --worker-time"),
        ([*SLURM, "--worker-time=0"], 4, "must have a limit"),
        ([*PODS, "--image", "a", "--volumes", "/a:/a"], 4, "Say it in a --pod-template"),
        ([*PODS, "--profile", "images"], 4, "Choose those of one image with --only"),
        (SLURM, 3, "cannot run sbatch"),
        ([*PODS, "--image", "a"], 3, "cannot run kubectl"),
    ],
)
def test_a_launch_that_cannot_work_is_refused(
    project: Project, flags: list[str], code: int, words: str
) -> None:
    project.write("chipherd.toml", '[profile.images]\nmatrix = { image = ["a", "b"] }')
    project.env.pop("SLURM_JOB_ID", None)
    # No engine's program is found, so that no real cluster is asked.
    run = project.run(*flags, devices=None, env={"PATH": str(project.scratch)})
    assert (run.code, words in run.output) == (code, True)


def test_a_run_gives_its_program_only_to_those_with_a_token(project: Project) -> None:
    address = unused_address()
    run = project.start_on_workers(address, 1, env={"CHIPHERD_TOKEN": "right"})
    run.wait_for_output("workers can join")

    def fetch(token: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection(address)
        connection.request("GET", "/program", headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse()

    assert fetch("wrong").status == 401
    assert fetch("right").read() == Path(CHIPHERD).read_bytes()


class ForeignProgram(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"\x7fELF for another processor")


@pytest.mark.parametrize(
    "path, words",
    [
        (Path(CHIPHERD).parent, "worker pod has 1 simulated device"),
        ("", "Put one on the image's PATH"),
    ],
    ids=["with", "without"],
)
def test_a_pod_that_cannot_run_the_clients_program_looks_for_its_own(
    project: Project, path: Path, words: str
) -> None:
    project.chipherd("credentials", ".", "--host", "127.0.0.1").wait()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(project.root / "coordinator.pem", project.root / "coordinator.key")
    with HTTPServer(("127.0.0.1", 0), ForeignProgram) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        script = REPOSITORY / "client/src/launch/kubernetes/bootstrap.py"
        flags = [
            f"--coordinator={unused_address()}",
            "--leave-after=0",
            "--simulate=1",
            "--name=pod",
        ]
        env = {
            "PATH": str(path),
            "CHIPHERD_WORKER_TOKEN": "token",
            "CHIPHERD_AUTHORITY": (project.root / "ca.pem").read_text(),
        }
        address = f"127.0.0.1:{server.server_port}"
        pod = project.spawn(
            project.python, script, project.scratch, address, 0, *flags, env=env
        ).wait()
    assert (pod.code, words in pod.output) == (3, True)
