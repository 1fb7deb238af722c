"""Output to a real S3 server, through a proxy that can watch and spoil each request."""

import io
import itertools
import json
import tarfile
import tempfile

import pytest

import blockalloc as ba

from packings import unpack
from support import die, first_time, numbered, run_python, wait_until

pytestmark = pytest.mark.long

MEGABYTES = 56


def megabyte(number):
    return b"%07d" % number * 142_857 + b"\n"


BIG = ba.items(range(MEGABYTES)).each(megabyte)
BIG_DATA = b"".join(map(megabyte, range(MEGABYTES)))


def test_parts_go_during_the_scan_and_nothing_shows_or_touches_the_disk(store, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    store.fs.pipe(f"{store.key}/out", b"old")

    def look(number):
        if number == MEGABYTES - 1:
            wait_until(lambda: sum("partNumber" in path for _, path, _ in store.proxy.requests) >= 2)
            assert store.objects() == {"out": b"old"}
        return megabyte(number)

    counts = ba.items(range(MEGABYTES)).each(look).save(f"{store.url}/out", workers=0, **store.options)
    assert counts == {f"{store.url}/out": MEGABYTES}
    assert store.objects() == {"out": BIG_DATA}
    assert not store.uploads()


@pytest.mark.parametrize("ordered", [True, False])
def test_shards(store, ordered):
    counts = BIG.save(f"{store.url}/{{shard}}", shard_bytes=20_000_000, ordered=ordered, workers=2, **store.options)
    found = store.objects()
    assert {f"{store.url}/{name}": data.count(b"\n") for name, data in found.items()} == counts
    lines = b"".join(found.values()).split()
    assert len(found) == 3
    assert (lines if ordered else sorted(lines)) == BIG_DATA.split()
    assert not store.uploads()


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_many_small_keys_beside_a_large_one(store, monkeypatch, suffix):
    monkeypatch.setattr("blockalloc.sinks.files.contents.ledger.SEGMENT_BYTES", 1 << 20)
    lines = [b"%d %s\n" % (n % 150 * (n % 2), b"x" * 900) for n in range(40_000)]
    template = f"{store.url}/{{key}}.txt{suffix}"
    ba.items(lines).save(template, by=lambda line: int(line.split()[0]), workers=2, **store.options)
    expected = {}
    for line in lines:
        expected.setdefault(f"{int(line.split()[0])}.txt{suffix}", []).append(line)
    found = {name: unpack("gzip", data) if suffix else data for name, data in store.objects().items()}
    assert found == {name: b"".join(group) for name, group in expected.items()}
    assert not store.uploads()


def test_every_format(store):
    parquet = pytest.importorskip("pyarrow.parquet")
    rows = [{"__key__": f"{n:04}", "txt": f"text {n}"} for n in range(3000)]
    for name in ("a.parquet", "a.tar", "a.csv.zst", "a.jsonl"):
        ba.items(rows).save(f"{store.url}/{name}", workers=2, **store.options)
    ba.items([]).save(f"{store.url}/empty.txt", **store.options)
    found = store.objects()
    assert parquet.read_table(io.BytesIO(found.pop("a.parquet"))).to_pylist() == rows
    with tarfile.open(fileobj=io.BytesIO(found.pop("a.tar"))) as archive:
        assert archive.getnames() == [f"{n:04}.txt" for n in range(3000)]
    assert unpack("zstd", found.pop("a.csv.zst")).splitlines()[:2] == [b"__key__,txt", b"0000,text 0"]
    assert list(map(json.loads, found.pop("a.jsonl").splitlines())) == rows
    assert found == {"empty.txt": b""}


def test_a_failure_leaves_the_old_output_and_no_upload(store):
    store.fs.pipe(f"{store.key}/0", b"old")
    with pytest.raises(ZeroDivisionError):
        ba.items(range(MEGABYTES)).each(lambda n: 1 / (n - 50) and megabyte(n)).save(
            f"{store.url}/{{shard}}", shard_bytes=20_000_000, workers=2, **store.options
        )
    assert store.objects() == {"0": b"old"}
    assert not store.uploads()


@pytest.mark.parametrize("fault", [500, 503, "drop", "lose", "short"])
def test_passing_faults_are_retried(store, fault):
    turns = {}
    store.proxy.fault = lambda *request: next(turns.setdefault(request, itertools.cycle([fault, None, None])))
    numbers = list(range(MEGABYTES // 2))
    source = ba.items(numbers[::-1]).sort().each(megabyte)
    source.save(f"{store.url}/{{shard}}", shard_bytes=20_000_000, checkpoint=f"{store.url}/job", **store.options)
    assert b"".join(store.objects().values()) == b"".join(map(megabyte, numbers))
    assert not store.uploads()


@pytest.mark.parametrize(("status", "error"), [(403, PermissionError), (503, OSError)])
def test_lasting_faults_are_errors_that_name_the_object(store, status, error):
    store.proxy.fault = lambda method, path: status if "partNumber" in path else None
    with pytest.raises(error, match=f"{store.url}/out") as caught:
        BIG.save(f"{store.url}/out", workers=2, **store.options)
    assert "made-up-secret" not in str(caught.value)
    assert (store.objects(), store.uploads()) == ({}, [])


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_publishing_that_is_cut_short_is_finished_by_the_rerun(store, tmp_path, has_checkpoint):
    def save(source):
        checkpoint = f"{store.url}/job" if has_checkpoint else None
        return source.save(
            f"{store.url}/{{key}}.txt", by=len, checkpoint=checkpoint, checkpoint_key=checkpoint, **store.options
        )

    store.fs.pipe(f"{store.key}/2.txt", b"old")
    store.proxy.fault = lambda method, path: 403 if method == "POST" and "/2.txt?uploadId" in path else None
    with pytest.raises(PermissionError):
        save(ba.items(["a", "bb", "ccc"]).each(str))
    assert store.objects()["2.txt"] == b"old"
    store.proxy.fault = lambda method, path: None
    if has_checkpoint:
        assert list(save(ba.items(["a", "bb", "ccc"]).each(lambda text: 1 / 0)).values()) == [1, 1, 1]
    else:
        with pytest.raises(ZeroDivisionError):
            save(ba.items(["a", "bb", "ccc"]).each(lambda text: 1 / 0))
    assert store.objects() == {"1.txt": b"a\n", "2.txt": b"bb\n", "3.txt": b"ccc\n"}
    assert not store.uploads()


KILLED_JOB = """
    import json
    url, options, last, checkpoint = sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), sys.argv[4] or None

    def megabyte(number):
        if number == last:
            os.kill(os.getpid(), 9)
        time.sleep(0.06)
        print(number, flush=True)
        return b"%07d" % number * 142_857 + b"\\n"

    options |= {"checkpoint": checkpoint, "checkpoint_key": checkpoint}
    ba.items(range(56)).each(megabyte).save(url + "/{shard}", shard_bytes=30_000_000, workers=0, **options)
"""


@pytest.mark.parametrize("checkpoint", ["", "URL/job"])
def test_a_killed_job_is_run_again_in_an_empty_folder(store, tmp_path, checkpoint):
    def run(last, returncode):
        (folder := tmp_path / str(last)).mkdir()
        arguments = store.url, json.dumps(store.options), last, checkpoint.replace("URL", store.url)
        return run_python(KILLED_JOB, *arguments, returncode=returncode, cwd=folder).split()

    run(45, -9)
    assert store.uploads()
    assert all(name == "job" or name.startswith(".blockalloc-") for name in store.objects())
    assert not any(b"made-up-secret" in data or b"tester" in data for data in store.objects().values())
    done = run(-1, 0)
    assert len(done) < 45 if checkpoint else len(done) == MEGABYTES
    assert b"".join(store.objects().values()) == BIG_DATA
    assert not store.uploads()


def test_a_killed_worker(store, tmp_path):
    source = ba.items(range(MEGABYTES)).each(lambda n: die() if n == 40 and first_time(tmp_path / "x") else megabyte(n))
    source.save(f"{store.url}/out", workers=2, **store.options)
    assert store.objects() == {"out": BIG_DATA}


def test_an_upload_that_was_aborted_meanwhile_is_an_error(store):
    def save(last):
        source = ba.items(range(MEGABYTES)).each(lambda n: 1 / (n - last) and megabyte(n))
        source.save(f"{store.url}/out", checkpoint=f"{store.url}/job", checkpoint_key=1, workers=0, **store.options)

    with pytest.raises(ZeroDivisionError):
        save(50)
    for upload in store.fs.list_multipart_uploads("data"):
        if upload["Key"] in store.uploads():
            store.fs.call_s3("abort_multipart_upload", Bucket="data", Key=upload["Key"], UploadId=upload["UploadId"])
    with pytest.raises(ba.FileChangedError, match="delete the checkpoint"):
        save(-1)


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_a_store_without_multipart_uploads(tmp_path, monkeypatch, has_checkpoint):
    fsspec = pytest.importorskip("fsspec")
    monkeypatch.setattr("blockalloc.sinks.files.contents.ledger.SEGMENT_BYTES", 1 << 20)
    fs, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    options = {"workers": 0} | ({"checkpoint": f"{url}/job", "checkpoint_key": 1} if has_checkpoint else {})

    def save(last):
        source = ba.items(numbered(400_000).split()).filter(lambda line: 1 / (int(line) - last))
        source.save(f"{url}/{{shard}}", shard_bytes=2_000_000, **options)

    with pytest.raises(ZeroDivisionError):
        save(300_000)
    assert not fs.glob(f"{url}/[0-9]")
    save(-1)
    assert b"".join(map(fs.cat, fs.find(url))) == numbered(400_000)
