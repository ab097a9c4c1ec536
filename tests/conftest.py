import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.images import PYTHON, Podman  # noqa: E402
from support.pool import Pool, require  # noqa: E402
from support.project import REPOSITORY, Project  # noqa: E402

#: Each of these needs a real cluster, and is run by `scripts/test-cluster`, which names it.
collect_ignore = ["test_kubernetes.py", "test_slurm.py"]


@pytest.fixture
def project(tmp_path):
    """An empty suite, run with the interpreter that has JAX."""
    with Project(tmp_path, sys.executable) as made:
        yield made


@pytest.fixture(params=["7", "8", "9"], ids="pytest{}".format)
def each_pytest(request, project):
    """The same, once for each supported pytest. These interpreters have plugins, and no JAX."""
    python = REPOSITORY / f".venv-pytest{request.param}/bin/python"
    if not python.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"scripts/test makes {python}")
    project.python = python
    return project


@pytest.fixture
def real_torch(project):
    """The project's interpreter has a CPU build of PyTorch, and no JAX."""
    project.python = Path(os.environ.get("TORCH_PYTHON", REPOSITORY / "target/torch/bin/python"))
    require(project.python.exists(), "TORCH_PYTHON, an interpreter with pytest and PyTorch")


@pytest.fixture
def browser():
    from support.browser import launch

    with launch() as launched:
        yield launched


@pytest.fixture
def pool(project):
    """Its coordinator has not been started."""
    return Pool(project)


@pytest.fixture(scope="session")
def podman_store():
    is_there = all(map(shutil.which, ("podman", "runc", PYTHON)))
    require(is_there and os.geteuid() == 0, "root, podman, runc and the system's python3")
    # podman refuses a long path.
    podman = Podman(Path(tempfile.mkdtemp(dir="/tmp")))
    yield podman
    podman.close()


@pytest.fixture
def podman(podman_store, project):
    """The project's commands use it, and its interpreter is the one in the images."""
    project.env |= podman_store.env
    project.python = "python3"
    return podman_store


@pytest.fixture
def hosts():
    """Two network namespaces with a link between them: 10.0.0.1 and 10.0.0.2."""
    names = [f"chipherd-test-{os.getpid()}-{side}" for side in "ab"]
    try:
        made = shutil.which("ip") and all(
            subprocess.call(["ip", "netns", "add", name]) == 0 for name in names
        )
        require(made, "iproute2, and the right to make network namespaces")
        steps = [f"-n {names[0]} link add v type veth peer v netns {names[1]}"]
        for number, name in enumerate(names, 1):
            steps += [f"-n {name} addr add 10.0.0.{number}/24 dev v"]
            steps += [f"-n {name} link set {link} up" for link in ("v", "lo")]
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in filter(lambda name: Path("/run/netns", name).exists(), names):
            subprocess.run(["ip", "netns", "delete", name], check=True)
