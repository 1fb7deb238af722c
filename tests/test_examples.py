import shutil
import subprocess
import sys

import pytest

import blockalloc as ba

import postgres
from support import ROOT, numbered


def example(name, *args):
    return subprocess.run([sys.executable, ROOT / "examples" / name, *args], capture_output=True, text=True)


@pytest.mark.skipif(postgres.BIN is None, reason="needs Debian's postgresql package")
@pytest.mark.long
def test_heap_count_agrees_with_the_server(make):
    with postgres.running_server() as server:
        server.sql(
            "CREATE TABLE t (id int PRIMARY KEY, note text) WITH (fillfactor = 80)",
            "INSERT INTO t SELECT n, repeat('x', n % 50) FROM generate_series(1, 100000) n",
            "DELETE FROM t WHERE id % 7 = 0 OR id BETWEEN 5000 AND 9000",
            "UPDATE t SET note = 'updated' WHERE id % 11 = 0",
            "CREATE TABLE empty (id int)",
        )
        heap, expected = server.frozen_heap("t"), server.sql("SELECT count(*) FROM t")
        assert example("heap_count.py", heap).stdout.strip() == expected
        assert example("heap_count.py", server.frozen_heap("empty")).stdout.strip() == "0"
        pages = heap.read_bytes()

    # The same pages as several segments, with a page of zeros and an empty segment at the end.
    first = make(pages[: 100 * 8192], "16384")
    make(pages[100 * 8192 :] + bytes(8192), "16384.1")
    make(b"", "16384.2")
    make(pages, "16384_fsm")
    assert example("heap_count.py", first).stdout.strip() == expected


def test_heap_count_refuses_other_files(make):
    done = example("heap_count.py", make(numbered(2048)))
    assert (done.returncode, done.stdout) == (1, "")
    assert "not the heap file" in done.stderr


def test_demo(make, monkeypatch):
    pytest.importorskip("pyarrow")
    monkeypatch.setenv("DOCUMENTS", "6000")
    out = example("demo.py").stdout
    assert all(words in out for words in ("Killed", "split_into_chunks", "train/00000.parquet", "exactly the loop's"))
    assert "3 lines, 4 words, 1 times ERROR" in example("demo.py", make(b"ERROR x\nb\nc")).stdout


@pytest.mark.skipif(not (ROOT / "Makefile").exists() or not shutil.which("make"), reason="needs the checkout and make")
def test_make_demo_takes_any_name(make):
    path, venv = make(b"a b\n", "$x $(shell false) \"'`.log"), sys.prefix
    command = ["make", "demo", f"VENV={venv}", "-o", f"{venv}/has-parquet", "-o", f"{venv}/built", f"FILE={path}"]
    assert f"{path}: 1 lines, 2 words" in subprocess.check_output(command, cwd=ROOT, text=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_torch_dataset(make, monkeypatch, start):
    """PyTorch is large, so only `ci/torch` installs it."""
    data = pytest.importorskip("torch.utils.data")
    monkeypatch.syspath_prepend(ROOT / "examples")
    from torch_dataset import Records

    source = ba.jsonl(path := make(b"".join(b"%d\n" % number for number in range(20_000))))
    options = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": start}
    loaders = [data.DataLoader(Records(source, rank, 2), 500, **options) for rank in range(2)]
    assert next(iter(loaders[0]))[0] == 0
    for _ in range(3):
        assert sorted(n for loader in loaders for batch in loader for n in batch.tolist()) == list(range(20_000))
    assert start == "spawn" or example("torch_dataset.py", path).stdout.count(": 20000 samples") == 3
