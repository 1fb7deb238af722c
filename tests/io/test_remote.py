"""URLs: over HTTP with faults, and in a real S3 server."""

import contextlib
import csv
import gzip
import io
import itertools
import operator
import pathlib
import pickle
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import blockalloc as ba
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.opening import open_input

from packings import unpack
from servers import WebServer
from support import CARRIERS, die, first_time, numbered, total

requests = pytest.importorskip("blockalloc.io.remote.requests", exc_type=ImportError)

COUNT = 500_000
DATA = numbered(COUNT)
SUM = sum(range(COUNT))


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setattr(requests, "FIRST_PAUSE_SECONDS", 0.001)
    with WebServer() as server:
        yield server


def joined(source, **options):
    return b"".join(source.map(lambda batch: batch.data, **options))


def fetched(web):
    return sum(length for _, length in web.requests)


@pytest.mark.parametrize("options", CARRIERS, ids=str)
def test_plain_compressed_and_local_together(web, make, options):
    paths = [web.put("/a", DATA), make(DATA[:80]), web.put("/b.gz", gzip.compress(DATA, 1)), web.put("/empty", b"")]
    assert joined(ba.lines(paths), **options) == DATA + DATA[:80] + DATA
    assert ba.lines(paths).reduce(total, operator.add, **options) == 2 * SUM + 45


def test_every_source(web):
    rows = [["id", "text"], *([str(n), "a,\n" * (n % 3)] for n in range(150_000))]
    csv.writer(text := io.StringIO()).writerows(rows)
    np.save(array := io.BytesIO(), np.arange(300_000).reshape(-1, 3))
    table, numbers = web.put("/t.csv", text.getvalue().encode()), web.put("/n", DATA)
    assert list(ba.csv(table)) == rows[1:]
    assert [row for index in range(3) for row in ba.csv(table).shard(index, 3).iter(workers=0)] == rows[1:]
    assert ba.npy(web.put("/a.npy", array.getvalue())).reduce(lambda b: b.array.sum(), operator.add) == 44999850000
    assert joined(ba.records(numbers, "S8")) == joined(ba.blocks(numbers)) == DATA
    assert ba.lines(numbers, group=4).count() == COUNT // 4
    assert ba.jsonl(web.put("/j", b'{"a": 1}\n' * 1000)).head(1) == [{"a": 1}]
    assert joined(ba.lines(web.put("/long", long := b"a\n" + b"x" * 5_000_000 + b"\nb\n"))) == long
    with ba.lines(numbers).share() as shared:
        peeked = total(next(iter(shared)))
        assert peeked + sum(map(total, shared)) == SUM


@pytest.mark.parametrize("source", [ba.lines, ba.csv])
@pytest.mark.parametrize("ordered", [True, False])
def test_each_byte_is_fetched_once_in_long_requests(web, source, ordered):
    web.delay, url = 0.01, web.put("/a", 8 * DATA)
    assert sum(source(url).map(ba.Batch.count, ordered, workers=2)) == 8 * COUNT - (source is ba.csv)
    assert fetched(web) < 1.05 * 8 * len(DATA)
    assert max(length for _, length in web.requests) > 1 << 20


def test_head_fetches_little(web):
    assert ba.lines(web.put("/a", 8 * DATA)).head(1) == [DATA[:8]]
    assert fetched(web) < 1 << 20


def test_globs_and_folders(web):
    for name in ("b.txt", "a.txt", "c.log", "_SUCCESS"):
        web.put(f"/d/{name}", name.encode())
    assert ba.lines(web.url + "/d/*.txt").head() == [b"a.txt", b"b.txt"]
    assert ba.lines(web.url + "/d/").head() == [b"a.txt", b"b.txt", b"c.log"]


@pytest.mark.parametrize("fault", ["drop", "short", "whole", 429, 500, 503])
def test_passing_faults_are_retried(web, fault):
    url, numbers = web.put("/a", DATA), itertools.count()
    web.fault = lambda path, start: fault if next(numbers) % 3 == 0 and (start or fault != "whole") else None
    assert joined(ba.lines(url), workers=0) == DATA


@pytest.mark.parametrize(
    ("fault", "error", "tries"), [(503, OSError, 7), (403, PermissionError, 1), (404, FileNotFoundError, 1)]
)
def test_lasting_faults_are_errors_without_secrets(web, fault, error, tries):
    url, seen = web.put("/a", DATA).replace("://", "://me:hunter2@") + "?Signature=abcdefgh12", []
    web.fault = lambda path, start: seen.append(start) or fault
    with pytest.raises(error) as caught:
        ba.lines(url)
    assert (caught.value.filename, len(seen), caught.value.__context__) == (web.url + "/a", tries, None)
    assert "hunter2" not in repr(caught.value) + str(caught.value)


def test_secrets_reach_the_server_and_nothing_else(web, tmp_path):
    url = web.put("/a", DATA + b"bad\n").replace("://", "://me:hunter2@") + "?Signature=hunter2hunter2"
    source, paths = ba.lines(url, storage_options={"headers": {"X-Key": "hunter2"}}), set()
    with pytest.raises(ValueError, match=f"line {COUNT + 1} ") as caught:
        source.reduce(lambda b: paths.add(b.path) or total(b), max, checkpoint=tmp_path / "job", workers=0)
    said = [repr(source), *paths, *traceback.format_exception(caught.value), (tmp_path / "job").read_text("latin-1")]
    assert not any("hunter2" in text for text in said)
    assert all(path.endswith("hunter2") for path, _ in web.requests)
    assert pickle.loads(pickle.dumps(source)).head(1) == [DATA[:8]]


@pytest.mark.parametrize("change", ["replace", "delete"])
def test_a_replaced_object_is_never_mixed_in(web, change):
    source = ba.lines(web.put("/a", DATA))
    results = source.map(lambda batch: batch.data, workers=0)  # a worker might have fetched all of it already
    seen = [next(results)]
    web.put("/a", DATA.replace(b"0", b"x")) if change == "replace" else web.objects.clear()
    with pytest.raises(ba.FileChangedError, match="replaced or deleted"):
        seen.extend(results)
    assert DATA.startswith(b"".join(seen))
    assert change == "delete" or source.head(1) == [b"xxxxxxx\n"]


@pytest.mark.parametrize("lengths", [True, False])
def test_a_server_without_ranges_is_read_as_a_stream(web, lengths):
    web.ranges, web.lengths, numbers = False, lengths, itertools.count()
    source = ba.lines([web.put("/a", DATA), web.put("/b.gz", gzip.compress(DATA, 1))])
    web.fault = lambda path, start: "short" if lengths and next(numbers) % 2 == 0 else None
    assert joined(source) == joined(source, workers=0) == 2 * DATA
    with pytest.raises(ValueError, match="without ranges"):
        source.shard(0, 2)


def test_a_killed_worker_and_a_resume(web, tmp_path):
    def fn(batch):
        if batch.start > 10**6 and first_time(tmp_path / "died"):
            die()
        return 1 / 0 if batch.start > 3 * 10**6 and first_time(tmp_path / "failed") else batch

    source = ba.lines(web.put("/a", DATA))
    with pytest.raises(ZeroDivisionError):
        source.save(tmp_path / "out", fn, checkpoint=tmp_path / "job", batch_bytes=200_000)
    web.put("/a", DATA[::-1])
    with pytest.raises(ba.FileChangedError):
        source.save(tmp_path / "out", fn, checkpoint=tmp_path / "job")
    web.put("/a", DATA)
    source.save(tmp_path / "out", fn, checkpoint=tmp_path / "job")
    assert (tmp_path / "out").read_bytes() == DATA


def test_other_file_systems(make, tmp_path):
    import fsspec

    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("x.txt", DATA[:80_000])
    assert joined(ba.lines(f"zip://*.txt::file://{tmp_path}/a.zip")) == DATA[:80_000]
    source = ba.lines(f"file://{make(DATA[:80])}")
    counts = source.save(f"memory://{tmp_path.name}/{{key}}.txt", by=lambda line: int(line) % 2)
    assert counts == {f"memory://{tmp_path.name}/{key}.txt": 5 for key in range(2)}
    assert ba.lines(f"memory://{tmp_path.name}").reduce(total, operator.add, workers=0) == 45
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)
    with pytest.raises(ValueError, match="fsspec cannot open nosuch://"):
        ba.lines("nosuch://a/b")


@pytest.mark.long
def test_s3(s3, tmp_path):
    fs, options = s3
    for name, data in {"a.txt": DATA, "deep/b.txt.gz": gzip.compress(DATA, 1), "_SUCCESS": b"x"}.items():
        fs.pipe_file(f"data/in/{name}", data)
    assert joined(ba.lines("s3://data/in", storage_options=options)) == 2 * DATA
    source = ba.lines("s3://data/in/*.txt", storage_options=options)
    assert source.reduce(total, operator.add) == SUM

    counts = source.save("s3://data/out/{key}/{shard}.zst", by=lambda line: int(line) % 2, shard_bytes=1_500_000)
    assert sorted(counts) == ["s3://" + key for key in fs.find("data/out")]
    saved = [unpack("zstd", fs.cat_file(url)) for url in counts]
    assert b"".join(saved).split() == DATA.split()[::2] + DATA.split()[1::2]
    with pytest.raises(FileExistsError, match=r"s3://data/out/0/1\.zst"):
        source.save("s3://data/out/{key}/{shard}.zst", by=lambda line: 0)
    with pytest.raises(ValueError, match="one of the scan's inputs"):
        source.save("s3a://data/in/{input}.txt")

    local = ba.lines(io.BytesIO(b"a\n"))
    local.write("s3://data/one", iter, storage_options=options)
    with pytest.raises(ZeroDivisionError):
        source.write("s3://data/one", lambda batch: batch.data if batch.start < 10**6 else 1 / 0)
    assert fs.cat_file("data/one") == b"a\n"

    results = source.map(lambda batch: batch.data, workers=0)
    next(results)
    fs.pipe("data/in/a.txt", DATA[::-1])
    with pytest.raises(ba.FileChangedError):
        list(results)


def test_s3_patterns_match_what_local_ones_do(s3, make, tmp_path):
    fs, options = s3
    for name in ("a.txt", "q?a=1.txt", "x::y.txt", "sub/b.txt", ".hidden/c.txt", "_temporary/0/d.txt"):
        fs.pipe_file(f"data/tree/{name}", make(name.encode(), f"tree/{name}").read_bytes())
    for pattern in ("", "*/", ".*/*", "_temp*/0/*", "**.txt", "**/*.txt", "x::y.txt"):
        found = ba.lines(f"s3://data/tree/{pattern}", storage_options=options).map(lambda b: b.path, workers=0)
        local = ba.lines(f"{tmp_path}/tree/{pattern}").map(lambda batch: batch.path, workers=0)
        assert [path.partition("/tree/")[2] for path in found] == [path.partition("/tree/")[2] for path in local]


def test_urls_as_people_mistake_them(web, make):
    url = web.put("/a", b"a") + "?sig=a%2Fb%3A%7E"
    assert (ba.lines(url).head(), web.requests[-1][0]) == ([b"a"], url.removeprefix(web.url))
    assert ba.lines(make(b"a", "b c").as_uri()).head() == [b"a"]
    with pytest.raises(FileNotFoundError, match=r"plain str: 'http://host/a'"):
        ba.lines(pathlib.Path("http://me:hunter2@host/a?t=hunter2"))
    with pytest.raises(ValueError, match="old version"):
        ba.lines("simplecache::" + url)
    with pytest.raises(ValueError, match="HTTP has no way"):
        ba.lines(url).count(checkpoint=url)


def test_s3_refusals(s3, make):
    fs, options = s3
    fs.pipe("data/private", b"a")
    wrong = options | {"secret": "hunter2"}
    with pytest.raises(FileNotFoundError, match="s3://data/missing"):
        ba.lines("s3://data/missing", storage_options=options)
    with pytest.raises(PermissionError, match="storage_options") as caught:
        ba.lines("s3://data/private", storage_options=wrong)
    assert "hunter2" not in str(caught.value)
    with pytest.raises(PermissionError):
        ba.lines("s3://data/p*", storage_options=wrong)
    with pytest.raises(FileNotFoundError):
        ba.lines(make(b"a")).each(pytest.fail).save("s3://no-bucket/a", storage_options=options)
    with pytest.raises(PermissionError):
        ba.lines(make(b"a")).each(pytest.fail).save("s3://data/{shard}", storage_options=wrong)


def test_threads_may_read_one_object_at_scattered_offsets(web):
    web.delay, offsets = 0.02, range(0, len(DATA), 200_000)
    (file,) = Inputs(web.put("/a", DATA)).pin_remote().values()
    with contextlib.closing(open_input(file)) as source, ThreadPoolExecutor(8) as threads:
        found = list(threads.map(lambda offset: bytes(source.read(offset, 100)), offsets))
    assert found == [DATA[offset : offset + 100] for offset in offsets]
