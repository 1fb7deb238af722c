"""Saving and exchanges on a Dask cluster, whose workers share a folder or only a store."""

import io
import json
import operator
import os
from collections import Counter

import pytest

import blockalloc as ba

from chains import build_stages, random_stages, serial_stages
from clusters import dask_cluster
from packings import read_saved
from support import log_call, numbered, run_python

pytest.importorskip("distributed")

pytestmark = pytest.mark.long

DATA = numbered(300_000)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with dask_cluster(tmp_path_factory.mktemp("dask"), allowed_failures=3) as client:
        yield client


@pytest.mark.parametrize("seed", range(12))
def test_random_exchanges(client, request, tmp_path, seed):
    stages, source = random_stages(seed), ba.items(range(3000))
    expected, errors = serial_stages(
        range(3000), stages, lambda some: list(build_stages(source, some).iter(on_error=id))
    )
    store = request.getfixturevalue("store") if seed % 2 else None
    options, bad = {"spill": store.url, **store.options} if store else {"spill": tmp_path}, []
    assert list(build_stages(source, stages).iter(client=client, on_error=bad.append, **options)) == expected
    assert sorted((record.step, str(record.error)) for record in bad) == errors
    assert not (store.objects() if store else os.listdir(tmp_path))


def test_lines_that_are_read_again(client, make, tmp_path):
    source = ba.lines([make(DATA[:800_000]), make(DATA, "more")])
    source.unique().save(tmp_path / "out", client=client, spill=tmp_path / "spill")
    assert (tmp_path / "out").read_bytes() == DATA
    source.shuffle(1).save(tmp_path / "far", client=client, spill=tmp_path / "spill", memory=2 << 20)
    source.shuffle(1).save(tmp_path / "near")
    assert (tmp_path / "far").read_bytes() == (tmp_path / "near").read_bytes()


def test_aggregate(client, make, store):
    pairs = ba.lines(make(DATA)).aggregate(
        lambda batch: Counter(int(line) % 7001 for line in batch),
        operator.add,
        client=client,
        spill=store.url,
        **store.options,
    )
    assert dict(pairs) == Counter(number % 7001 for number in range(300_000))
    assert store.objects() == {}


def test_the_workers_upload_the_output(client, store, monkeypatch):
    for method in ("storage.remote.StoreFolder.write", "staging.drafts.Upload._send"):
        monkeypatch.delattr(f"blockalloc.io.{method}")
    source = ba.items(range(400)).each(lambda number: b"%07d" % number * 14_000)
    source.save(f"{store.url}/{{shard}}", shard_bytes=25_000_000, client=client, **store.options)
    assert b"".join(store.objects().values()).split() == list(source)
    assert not store.uploads()


def test_a_folder_that_workers_cannot_see(client, tmp_path):
    url, source = (
        f"memory://{tmp_path.name}",
        ba.items(range(10)).each(lambda n: log_call(tmp_path / "calls") or str(n)),
    )
    with pytest.raises(OSError, match=r"spill folder cannot be used by a worker.*pass as `spill` a URL"):
        source.sort().count(client=client, spill=url)
    with pytest.raises(OSError, match=r"output folder cannot be used by a worker.*save to a URL"):
        source.sort().save(f"{url}/out", client=client, spill=tmp_path / "spill")
    assert not (tmp_path / "calls").exists()
    with pytest.warns(ba.FormatWarning, match="client"):  # releases did so
        assert source.save(f"{url}/out", client=client) == {f"{url}/out": 10}
    assert ba.lines(f"{url}/out").head(2) == [b"0\n", b"1\n"]


@pytest.mark.parametrize("order", [(True, False), (False, True), (True, True)], ids=str)
def test_a_job_moves_between_a_cluster_and_one_machine(client, make, tmp_path, order):
    path = make(DATA)

    def save(last, on_cluster):
        source = ba.lines(path).filter(lambda line: 1 / (int(line) - last))
        options = {"client": client} if on_cluster else {"workers": 2}
        options |= {"checkpoint": tmp_path / "job", "checkpoint_key": 1, "batch_bytes": 20_000}
        return source.save(tmp_path / "out/{key}.gz", by=lambda line: int(line) % 2, **options)

    with pytest.raises(ZeroDivisionError):
        save(250_000, order[0])
    assert [read_saved(name).split() for name in save(-1, order[1])] == [DATA.split()[key::2] for key in range(2)]
    assert sorted(os.listdir(tmp_path / "out")) == ["0.gz", "1.gz"]


WHOLE_JOB = """
    import contextlib, distributed, json
    url, options, address, marks = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3], sys.argv[4]
    caller = os.getpid()

    def strike(name, pid):
        with contextlib.suppress(FileExistsError):
            os.mkdir(f"{marks}/{name}")
            os.kill(pid, 9)

    def is_prose(doc):
        if address and doc["url"] == "700":
            strike("worker in the first stage", os.getpid())
        return not doc["text"].startswith("7")

    def split_into_chunks(doc):
        if address and doc["url"] == "400":
            strike("client", caller)
        if address and doc["url"] == "900":
            strike("worker in the second stage", os.getpid())
        return [{"url": doc["url"], "chunk": chunk} for chunk in doc["text"].split()]

    def tokenize(chunks):
        return [chunk | {"tokens": list(chunk["chunk"].encode())} for chunk in chunks]

    chunks = (
        ba.parquet(f"{url}/crawl/*.parquet", columns=["url", "text"], **options)
        .filter(is_prose)
        .unique(lambda doc: doc["text"])
        .flat_map(split_into_chunks)
        .each_batch(tokenize, size=256)
        .shuffle(seed=0)
    )
    where = {"client": distributed.Client(address)} if address else {"workers": 0}
    folder = "train" if address else "serial"
    chunks.save(f"{url}/{folder}/{{shard:05}}.parquet", checkpoint=f"{url}/job", checkpoint_key=1, **where)
"""


def test_the_whole_job_with_only_a_store_in_common(client, store, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    docs = [{"url": str(n), "text": f"{n % 1500} some words", "other": n} for n in range(2000)]
    ba.items(docs).save(f"{store.url}/crawl/{{shard}}.parquet", shard_bytes=20_000, **store.options)

    def run(name, address, returncode):
        (tmp_path / name).mkdir()
        arguments = store.url, json.dumps(store.options), address, tmp_path / "serial"
        run_python(WHOLE_JOB, *arguments, returncode=returncode, cwd=tmp_path / name)

    run("serial", "", 0)
    run("killed", client.scheduler.address, -9)
    run("again", client.scheduler.address, 0)
    assert len(os.listdir(tmp_path / "serial")) == 3
    found = {name: data for name, data in store.objects().items() if not name.startswith("crawl/")}
    assert list(found) == ["serial/00000.parquet", "train/00000.parquet"]
    serial, ours = (parquet.read_table(io.BytesIO(data)).to_pylist() for data in found.values())
    assert ours == serial
    assert len(ours) == 3 * sum(not str(n).startswith("7") for n in range(1500))
    assert not store.uploads()
