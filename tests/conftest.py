import itertools
import os

import pytest

from tests.fork_server import FORK_SERVER


def has_gpu():
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except Exception:
        return False


def pytest_collection_modifyitems(items):
    # Long tests start first, each with a short one after it, because xdist hands a worker two at a time.
    long = [item for item in items if item.get_closest_marker("long") and not item.get_closest_marker("gpu")]
    rest = [item for item in items if item not in long]
    items[:] = [item for pair in itertools.zip_longest(long, rest) for item in pair if item]
    marked = [item for item in items if item.get_closest_marker("gpu")]
    if marked and not has_gpu():
        for item in marked:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU and CuPy"))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """The tests share one compile cache, apart from the user's."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELGATE_CACHE_DIR", str(shared / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _fork_server(_private_cache):
    with FORK_SERVER.serving():
        yield
