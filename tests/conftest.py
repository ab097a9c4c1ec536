import os
import sys

import pytest

pytest.register_assert_rewrite("support")

from support.pool import Pool  # noqa: E402
from support.project import REPOSITORY, Project  # noqa: E402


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
def pool(project):
    """Its coordinator has not been started."""
    return Pool(project)
