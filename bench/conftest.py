"""The benchmarks assert answers and never times: each figure is reported beside its target."""

import multiprocessing
import os
import shutil
from unittest import mock

import pytest
import s3fs

import page
from harness import WORKERS
from inputs import FOLDER, documents
from servers import HAS_S3, WebServer, s3_server

LINES = []


def report(line):
    LINES.append(line)
    print(line, flush=True)  # seen at once with -s


class Figures:
    """All but `seconds` go into the manual too, if the benchmark passes and has a row there."""

    def __init__(self, name):
        self.name, self.texts = name, []

    def note(self, text):
        report(f"         {text}")
        self.texts.append(text)

    def seconds(self, seconds):
        report("         " + "; ".join(f"{name} {value:.3f} s" for name, value in seconds.items()))

    def at_least(self, what, value, target):
        self._judge(what, value, value >= target, f"at least {target}")

    def at_most(self, what, value, target):
        self._judge(what, value, value <= target, f"at most {target}")

    def _judge(self, what, value, is_met, target):
        report(f"{'met   ' if is_met else 'MISSED'}   {what}: {value:.3f} ({target})")
        self.texts.append(f"{what}: **{page.rounded(value)}**" + f" (we aim for {target})" * (not is_met))


@pytest.fixture
def figures(request):
    name = f"{request.path.stem}.{request.node.name}".replace("test_", "")
    report(f"\n{name}")
    failures = request.session.testsfailed
    yield (found := Figures(name))
    if found.texts and request.session.testsfailed == failures:
        page.write_cell(name, "<br>".join(found.texts))


@pytest.fixture(autouse=True)
def environment():
    """A Dask cluster leaves MALLOC_TRIM_THRESHOLD_ behind, which would slow every later benchmark's workers."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def pool():
    """A Pool at its best: forked, and already running."""
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        yield pool


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(1800))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    terminalreporter.write_line("\n".join(LINES))
    terminalreporter.write_line(f"\nInputs and charts are in {FOLDER}")


def serve(connection):
    with WebServer(delay=0.03, bytes_per_second=50e6) as server:
        connection.send(server.put("/events.jsonl", documents(400).read_bytes()))
        while connection.recv():
            connection.send(sum(length for _, length in server.requests))


@pytest.fixture
def slow_server():
    """Its URL, and what tells how many bytes it has sent. It takes 30 ms a request, at 50 MB/s a connection."""
    ours, theirs = multiprocessing.Pipe()
    (process := multiprocessing.get_context("fork").Process(target=serve, args=(theirs,))).start()
    yield ours.recv(), lambda: ours.send(True) or ours.recv()
    ours.send(False)
    process.join()


@pytest.fixture
def s3(tmp_path):
    """A file system on a real server, and its storage_options."""
    if not HAS_S3:
        pytest.skip("needs `ci/s3 install`")
    with s3_server(tmp_path) as options:
        yield s3fs.S3FileSystem(**options, use_listings_cache=False), options
    shutil.rmtree(tmp_path)
