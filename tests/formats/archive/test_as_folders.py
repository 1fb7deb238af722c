"""A zip or tar file is a folder, for every source of records."""

import gzip
import io
import json
import operator
import os
import random
import time

import pytest

import blockalloc as ba
from blockalloc.core.spans import END, member_at, member_start

from archives import BY_PROGRAMS, BY_PYTHON, USUAL, pack, tarred, zipped
from support import CARRIERS, die, first_time, run_python

ROWS = [{"n": n, "text": random.Random(n).randbytes(60).hex()} for n in range(12_000)]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


MEMBERS = {
    "z/first.jsonl": as_lines(ROWS[:5000]).rstrip(),
    "README.md": b"# about",
    "empty.jsonl": b"",
    "__MACOSX/z/._first.jsonl": b"\0\5\26\7",
    "a/é " + "long" * 40 + ".jsonl.gz": gzip.compress(as_lines(ROWS[5000:6000])),
    "._wide.jsonl": b"\0\5\26\7",
    "wide.jsonl": as_lines(ROWS[6000:6100]).decode().encode("utf-16"),
    ".git/config": b"[core]",
    "last.jsonl": as_lines(ROWS[6100:]),
}


@pytest.fixture(params=USUAL)
def archive(request, make):
    return make(BY_PYTHON[request.param](MEMBERS), request.param)


@pytest.mark.parametrize("name", BY_PYTHON)
def test_members_come_in_the_archives_order(make, name):
    assert list(ba.jsonl(make(BY_PYTHON[name](MEMBERS), name)).iter(workers=0)) == ROWS


@pytest.mark.parametrize("name", BY_PROGRAMS)
def test_other_programs_archives(make, tmp_path, name):
    for member, data in MEMBERS.items():
        make(data, f"tree/{member}")
    assert ba.jsonl(pack(BY_PROGRAMS[name], tmp_path / name, tmp_path / "tree", MEMBERS)).head(99_999) == ROWS


@pytest.mark.parametrize("options", [*CARRIERS[1:], {"workers": 2, "batch_bytes": 3000}], ids=str)
def test_every_method(archive, options):
    source = ba.jsonl([archive, archive])
    assert list(source.iter(**options)) == ROWS * 2
    assert source.count(**options) == source.reduce(ba.Batch.count, operator.add, **options) == 2 * len(ROWS)
    assert list(source.unique(lambda row: row["n"]).sort(lambda row: -row["n"]).iter(**options)) == ROWS[::-1]


def test_shards_shares_and_progress(archive):
    source, seen = ba.jsonl([archive] * 3), []
    assert [row for index in range(2) for row in source.shard(index, 2).iter(workers=0)] == ROWS * 3
    with source.share() as shared:
        assert sorted(row["n"] for batch in shared for row in batch) == sorted(row["n"] for row in ROWS * 3)
    source.count(workers=2, progress=lambda done, total: seen.append((done, total)))
    assert seen == sorted(seen) and seen[-1] == (3 * archive.stat().st_size,) * 2


def test_one_archive_feeds_every_worker(archive):
    pids = ba.jsonl(archive).each(lambda row: time.sleep(0.004 * (row["n"] % 50 == 0)) or os.getpid())
    assert len(set(pids.iter(workers=2))) == 2


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("2024/*.txt", "ab"),
        ("2024", "abcd"),
        ("2024/", "abcd"),
        ("*/a.txt", "ae"),
        ("**/*.txt", "abcef"),
        ("2024/deep/c.txt", "c"),
        ("2024/.*", "h"),
        ("f[1].txt", "f"),
        ("", "abcdef"),
    ],
)
@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_a_path_goes_on_into_it(make, name, pattern, names):
    members = ["./2024/a.txt", "2024/b.txt", "2024/deep/c.txt", "2024/d.log", "2025/a.txt", "f[1].txt", "2024/.h"]
    path = make(BY_PYTHON[name](dict(zip(members, map(str.encode, "abcdefh"), strict=True))), name)
    assert b"".join(ba.lines(f"{path}/{pattern}").head(9)) == names.encode()


def test_globs_on_both_sides(make, tmp_path):
    for name, members in {"1": {"a": b"1", "b": b"2"}, "2": {"a": b"3"}, "3": {"b": b"4"}}.items():
        make(zipped(members), f"{name}.zip")
    assert ba.lines([f"{tmp_path}/1.zip/b", f"{tmp_path}/1.zip/a"]).head() == [b"2", b"1"]
    with pytest.warns(ba.FormatWarning, match=r"3\.zip has no member"):
        assert ba.lines(f"{tmp_path}/*.zip/a").head() == [b"1", b"3"]
    with pytest.raises(FileNotFoundError, match="No member matches"):
        ba.lines(f"{tmp_path}/3.zip/*.csv").count()
    with pytest.raises(FileNotFoundError):
        ba.lines(f"{tmp_path}/4.zip/a")
    with pytest.raises(ba.FormatError, match="unpack it"):
        ba.blocks(f"{tmp_path}/1.zip/a").count()


def test_other_members_name_the_glob(make):
    path = make(zipped({"a.csv": b"x\n1\n", "guide.pdf": b"%PDF-1.4"}), "a.zip")
    with pytest.raises(ba.FormatError, match=r"a\.zip/guide\.pdf is a PDF") as raised:
        ba.csv(path).count()
    assert ba.csv(raised.value.__notes__[0].rpartition(": ")[2]).head() == [["1"]]
    with pytest.raises(ba.FormatError, match="export it as CSV"):
        ba.csv(make(zipped({"[Content_Types].xml": b"<a/>"}), "book.csv")).count()


@pytest.mark.parametrize("name", USUAL)
@pytest.mark.parametrize("chain", [lambda s: s, lambda s: s.each_batch(list), lambda s: s.shuffle()])
def test_bad_records_name_the_member(make, name, chain):
    path, bad = make(BY_PYTHON[name]({"a.jsonl": b"1\n", "d/b.jsonl": b"2\n{\n0\n"}), name), []
    source = chain(ba.jsonl(path)).each(lambda n: 2 // n)
    assert sorted(source.iter(on_error=bad.append, workers=2)) == [1, 2]
    assert [(b.path, b.offset, b.data) for b in bad] == [
        (f"{path}/d/b.jsonl", *end) for end in [(2, b"{\n"), (4, b"0\n")]
    ]
    assert bad[0].line == 2
    with pytest.raises(ba.FormatError, match=r"/d/b\.jsonl: the record at byte 2 \(line 2\)") as raised:
        source.count(workers=0)
    assert f"{path}/d/b.jsonl" in raised.value.__notes__[-1] and "at line 2 (byte 2)" in raised.value.__notes__[-1]
    with pytest.warns(ba.FormatWarning, match=r"d/b\.jsonl, at line 2 \(byte 2\)"):
        source.count(workers=0, on_error="skip")


def test_a_hang_is_blamed_on_its_member(make):
    path, bad = make(tarred({"a": b"0\n", "b": b"0\n60\n0\n"}), "a.tar"), []
    assert ba.jsonl(path).each(time.sleep).count(workers=1, timeout=0.3, on_error=bad.append) == 3
    assert (bad[0].path, bad[0].line) == (f"{path}/b", 2) and f"{path}/b: the record at byte 2" in str(bad[0].error)


@pytest.mark.parametrize("chain", [lambda s: s, lambda s: s.filter(bool, concurrency=2), lambda s: s.unique(str)])
def test_each_member_has_its_own_header(make, tmp_path, chain):
    path = make(zipped({"a.csv": b"x,y\n1,2\n", "b.csv": b"y;x\r\n4;3\r\n"}), "a.zip")
    chain(ba.csv(path, dicts=True)).save(tmp_path / "{input}.csv", workers=0)
    assert (tmp_path / "a.csv").read_text() == "x,y\n1,2\n3,4\n"
    with pytest.warns(ba.FormatWarning, match="differ"), pytest.raises(ba.FormatError, match="header"):
        chain(ba.csv(path)).save(tmp_path / "out.csv", workers=0)


def test_deaths_and_a_resume(archive, tmp_path):
    def step(row):
        if row["n"] == 3000 and first_time(tmp_path / "died"):
            die()
        if row["n"] < 2000 and (tmp_path / "resumed").exists():
            raise AssertionError("this was done")
        return 1 / (row["n"] != 9000 or not first_time(tmp_path / "failed")) and row

    source, options = ba.jsonl(archive).each(step), {"checkpoint": tmp_path / "job", "workers": 2}
    with pytest.raises(ZeroDivisionError):
        source.save(tmp_path / "out.jsonl", **options)
    (tmp_path / "resumed").touch()
    with pytest.raises((ba.CheckpointRefusedError, ba.FileChangedError)):
        ba.jsonl(f"{archive}/z").each(step).save(tmp_path / "out.jsonl", **options)
    source.save(tmp_path / "out.jsonl", **options)
    assert ba.jsonl(tmp_path / "out.jsonl").head(99_999) == ROWS


class Trickle(io.RawIOBase):
    def __init__(self, data):
        self.file = io.BytesIO(data)

    def readable(self):
        return True

    def read(self, size):
        return self.file.read(min(size, 7 if self.file.tell() < 600 else 50_000))


def test_from_a_pipe(archive):
    assert list(ba.jsonl(Trickle(archive.read_bytes())).iter(workers=2)) == ROWS
    with archive.open("rb") as file:
        assert run_python("print(ba.jsonl('-').count())", stdin=file) == str(len(ROWS))


def test_archives_in_archives(make):
    inner = tarred({"b.txt": b"2", "c.zip": zipped({"d.txt": b"3", "e.log": b"4"})}, "w:gz")
    path = make(zipped({"a.txt": b"1", "in.tgz": inner, "f.txt": b"5"}), "a.zip")
    assert ba.lines(path).head() == [b"1", b"2", b"3", b"4", b"5"]
    assert ba.lines(f"{path}/**/*.log").head() == ba.lines(f"{path}/in.tgz/c.zip/e.log").head() == [b"4"]
    for _ in range(3):
        inner = tarred({"in.tar": inner})
    with pytest.raises(ba.FormatError, match="more than 4 deep"):
        ba.lines(make(inner, "deep.tar")).count()


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_parquet_and_json_in_it(make, tmp_path, name):
    pytest.importorskip("pyarrow")
    ba.items(ROWS).save(tmp_path / "rows.parquet", workers=0)
    data = (tmp_path / "rows.parquet").read_bytes()
    members = {"y=1/a.parquet": data, "y=2/a.parquet": data, "a.json": json.dumps(ROWS, indent=1).encode()}
    path = make(BY_PYTHON[name](members), name)
    assert list(ba.parquet(f"{path}/*/*.parquet").iter(workers=2)) == [row | {"y": y} for y in "12" for row in ROWS]
    assert list(ba.json(f"{path}/*.json").iter(workers=2)) == ROWS
    assert ba.parquet(make(BY_PYTHON[name]({"a.parquet": data}), name)).count() == len(ROWS)


def test_an_empty_archive_has_no_records(make):
    for name in USUAL:
        assert ba.csv(make(BY_PYTHON[name]({}), name)).reduce(list, operator.add) == []


@pytest.mark.parametrize("number", [0, 1, 65_535, 65_536, 65_537, 200_000_000])
def test_positions(number):
    assert member_at(member_start(number) + 2**32 - 1) == (number, 2**32 - 1)
    assert member_start(number) + 2**32 <= member_start(number + 1) < END


def test_another_zips_directory_is_not_taken_for_its_own(make):
    inner = zipped({"in.txt": b"inner\n"})
    outer = zipped({"a.txt": b"a\n", "in.zip": inner, "z.txt": b"z\n" * 500}, compression=0)
    for data in (outer[: outer.index(inner) + len(inner) + 100], outer + inner):
        with pytest.raises(ba.FormatError, match="another zip"):
            ba.lines(make(data, "a.zip")).count()


@pytest.mark.parametrize("size", [0, 3, 200])
@pytest.mark.parametrize(("name", "write"), [("a.zip", zipped), ("a.tar", tarred)])
def test_a_download_that_barely_began(make, name, write, size):
    with pytest.raises(ba.FormatError, match="truncated"):
        ba.lines(make(write({"a.txt": os.urandom(300)})[:size], name)).count()


def test_a_glob_that_ends_with_two_stars(make):
    path = make(zipped({"d/e/a": b"a\n", "b": b"b\n"}), "a.zip")
    assert (ba.lines(f"{path}/**").count(), ba.lines(f"{path}/d/**").count()) == (2, 1)


def test_the_glob_is_named_for_a_member_of_another_kind(make):
    path = make(zipped({"a.jsonl": b"1\n", "b.csv": b"x,y\n"}), "a.zip")
    with pytest.raises(ba.FormatError, match="use a glob"):
        ba.jsonl(path).count()
