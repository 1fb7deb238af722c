import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session", autouse=True)
def private_shared_state(tmp_path_factory):
    os.environ["BLOCKALLOC_SHM_DIR"] = str(tmp_path_factory.mktemp("shm"))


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
