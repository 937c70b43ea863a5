import tarfile

import pytest

from tests.cli.installation import build, copy_project, install


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the sdist, so that a file which either leaves out is missed."""
    folder = tmp_path_factory.mktemp("wheel")
    with tarfile.open(build(copy_project(folder / "clone"), "sdist")) as sdist:
        sdist.extractall(folder / "sdist", filter="data")
    [project] = (folder / "sdist").iterdir()
    for parent in ("contract", "references"):
        (project / parent / "__pycache__").mkdir()
        (project / parent / "__pycache__" / "stale.cpython-311.pyc").touch()
    return build(project, "wheel")


@pytest.fixture(scope="session")
def installed(wheel, tmp_path_factory):
    return install(tmp_path_factory.mktemp("venv"), wheel)
