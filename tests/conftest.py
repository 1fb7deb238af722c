import gc
import os

import cloudpickle
import pytest
from hypothesis import HealthCheck, settings

from servers import HAS_S3, StoreFolder, StoreProxy, s3_server

settings.register_profile(
    "seeded", max_examples=60, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session", autouse=True)
def private_shared_state(tmp_path_factory):
    os.environ["BLOCKALLOC_SHM_DIR"] = str(tmp_path_factory.mktemp("shm"))
    os.environ["OMP_NUM_THREADS"] = "1"  # or a change in the number of workers would replace them all


def pytest_collection_modifyitems(items):
    # Their functions then travel as a script's do. Importing pytest would be most of each worker's start.
    for module in {item.module for item in items}:
        cloudpickle.register_pickle_by_value(module)
    gc.freeze()  # or each collection would walk through every test


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    # pytest names the test in the environment, and a changed environment replaces the idle workers.
    os.environ["PYTEST_CURRENT_TEST"] = ""


@pytest.fixture
def regions(tmp_path, monkeypatch):
    """An empty folder that will hold this test's shared regions."""
    monkeypatch.setenv("BLOCKALLOC_SHM_DIR", str(tmp_path / "shm"))
    folder = tmp_path / "shm" / f"blockalloc-{os.geteuid()}"
    folder.mkdir(mode=0o700, parents=True)
    return folder


@pytest.fixture
def make(tmp_path):
    """Write a file and return its path."""

    def write(content, name="input"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return write


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """A file system on a real server, and its storage_options."""
    s3fs = pytest.importorskip("s3fs")
    if not HAS_S3:
        pytest.skip("needs `ci/s3 install`")
    with s3_server(tmp_path_factory.mktemp("s3")) as options:
        yield s3fs.S3FileSystem(**options, use_listings_cache=False, config_kwargs={"read_timeout": 1}), options


@pytest.fixture
def store(s3, monkeypatch):
    """An empty folder in the S3 server."""
    monkeypatch.setattr("blockalloc.io.remote.requests.FIRST_PAUSE_SECONDS", 0.005)
    with StoreProxy(s3[1]) as proxy:
        yield StoreFolder(s3[0], proxy)
