"""Calls of `save` that could lose data, or that are probably not what was meant."""

import gzip
import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import blockalloc as ba

from support import CARRIERS, numbered, run_python


@pytest.fixture(params=["attributes", "no attributes"])
def file_system(request, monkeypatch):
    def unsupported(*args):
        raise OSError(95, "Operation not supported")

    if request.param == "no attributes":
        monkeypatch.setattr(os, "setxattr", unsupported)


@pytest.mark.parametrize("name", ["{shard}.txt", "all.txt", "{key}.txt"])
def test_a_shard_never_replaces_another(make, tmp_path, file_system, name):
    def save(index, count=2):
        return source.shard(index, count).save(tmp_path / "o" / name, by=len if "key" in name else None, workers=0)

    source = ba.lines(make(numbered(100)))
    assert save(0) == save(0)
    with pytest.raises(FileExistsError, match=r"shard 1/2 .* shard 0/2 .* Put the index in the path"):
        save(1)
    assert b"".join(ba.lines(tmp_path / "o")) == numbered(50)
    os.remove(*save(0))
    assert list(save(1).values()) == [50]
    assert list(save(3, 4).values()) == [25]


def test_shards_of_shards_are_compared_where_they_first_differ(make, tmp_path, file_system):
    source, out = ba.lines(make(numbered(100))), tmp_path / "o/a.txt"
    source.shard(0, 2).save(out, workers=0)
    with pytest.raises(FileExistsError, match="shard 1/2 0/2 "):
        source.shard(1, 2).shard(0, 2).save(out, workers=0)
    source.shard(0, 2).shard(1, 2).save(out, workers=0)
    for other in (source.shard(1, 2), source.shard(0, 2).shard(0, 2), source.shard(1, 2).shard(1, 3)):
        with pytest.raises(FileExistsError, match="shard 0/2 1/2 was"):
            other.save(out, workers=0)
    source.shard(2, 3).save(out, workers=0)
    assert list(ba.lines(out)) == list(source.shard(2, 3))


def test_of_shards_that_run_at_once_only_one_is_saved(make, tmp_path, file_system):
    source = ba.lines(make(numbered(30_000))).each(bytes)
    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(source.shard(n, 3).save, tmp_path / "o/{shard}.txt", workers=0) for n in range(3)]
    (winner,) = (n for n, job in enumerate(jobs) if not isinstance(job.exception(), FileExistsError))
    assert list(ba.lines(tmp_path / "o")) == list(source.shard(winner, 3))


@pytest.mark.parametrize("name", ["all.txt", "{shard}.txt"])
@pytest.mark.long
def test_shards_in_a_store(make, s3, name):
    (fs, options), source = s3, ba.lines(make(numbered(100)))
    fs.mkdirs("shards", exist_ok=True)
    url = f"s3://shards/{len(name)}/{name}"
    for _ in range(2):
        source.shard(0, 2).save(url, storage_options=options, workers=0)
    with pytest.raises(FileExistsError, match="shard 0/2"):
        source.shard(1, 2).save(url, storage_options=options, workers=0)
    assert b"".join(ba.lines(f"s3://shards/{len(name)}", storage_options=options).iter(workers=0)) == numbered(50)


@pytest.mark.parametrize("name", ["a.gz", "no-suffix"])
def test_one_compressed_file_cannot_be_sharded(make, name):
    source, counts = ba.lines(make(gzip.compress(numbered(100)), name)), []
    for index in range(2):
        with pytest.warns(ba.FormatWarning, match=f"cannot divide .*{name}, which is compressed"):
            counts.append(source.shard(index, 2).count())
    assert sorted(counts) == [0, 100]


@pytest.mark.parametrize("header", [["b", "a"], ["a"], ["a", "b", "c"], ["b", "x"]])
def test_a_header_cannot_move_the_columns_of_rows(make, tmp_path, header):
    path, out = make(b"a,b\n1,2\n"), tmp_path / "o.csv"
    with pytest.raises(ba.FormatError, match="dicts=True"):
        ba.csv(path).filter(bool).save(out, header=header, workers=0)
    assert not out.exists()
    ba.csv(path).save(out, header=["a", "x"], workers=0)
    assert out.read_text() == "a,x\n1,2\n"
    ba.csv(path, dicts=True).save(out, header=["b", "a"], workers=0)
    assert out.read_text() == "b,a\n2,1\n"


@pytest.mark.parametrize(
    ("data", "header", "written"),
    [
        (b"a,b\nr1,1,2\n", ["id", "a", "b"], "id,a,b\nr1,1,2\n"),
        (b"name,title\n1,2\n", ["id", "name"], "id,name\n1,2\n"),
        (b"Name, Age\n1,2\n", ["age", "name"], "age,name\n1,2\n"),
        (b"a,A\n1,2\n", ["A", "a"], "A,a\n1,2\n"),
    ],
)
def test_a_header_that_is_refused_can_be_forced(make, tmp_path, data, header, written):
    path, out = make(data), tmp_path / "o.csv"
    with pytest.raises(ba.FormatError, match="header=False, skip=1"):
        ba.csv(path).save(out, header=header, workers=0)
    ba.csv(path, header=False, skip=1).save(out, header=header, workers=0)
    assert out.read_text() == written


def test_a_header_may_tidy_names_in_their_places(make, tmp_path):
    ba.csv(make(b"Name, Age\n1,2\n")).save(tmp_path / "o.csv", header=["name", "age"], workers=0)
    assert (tmp_path / "o.csv").read_text() == "name,age\n1,2\n"


@pytest.mark.parametrize(("dicts", "pick"), [(False, lambda row: row[:1]), (True, lambda row: [row["a"]])])
def test_columns_are_chosen_with_each(make, tmp_path, dicts, pick):
    source, out = ba.csv(make(b"a,b\n1,2\n"), dicts=dicts), tmp_path / "o.csv"
    with pytest.raises(ba.FormatError, match=r"with each\(\)") as raised:
        source.save(out, header=["a"], workers=0)
    assert ("dicts=True" in str(raised.value)) != dicts
    source.each(pick).save(out, header=["a"], workers=0)
    assert out.read_text() == "a\n1\n"


@pytest.mark.filterwarnings("ignore:the headers of")
def test_files_with_other_columns_are_joined_by_name(make, tmp_path):
    paths, out = [make(b"a,b\n1,2\n", "1.csv"), make(b"a,c\n3,4\n", "2.csv")], tmp_path / "o.csv"
    with pytest.raises(ba.FormatError, match="dicts=True and pass every column as `header`"):
        ba.csv(paths).save(out, workers=0)
    ba.csv(paths, dicts=True).save(out, header=["a", "b", "c"], workers=0)
    assert out.read_text() == "a,b,c\n1,2,\n3,,4\n"


def test_a_row_of_only_spaces_is_read_back(make, tmp_path):
    ba.jsonl(make(b'[" "]\n["a"]\n')).save(tmp_path / "o.csv", header=["x"], workers=0)
    assert list(ba.csv(tmp_path / "o.csv")) == [[" "], ["a"]]


@pytest.mark.parametrize("name", ["{key}/{shard}.jsonl", "{key}", "{key}.jsonl"])
def test_every_key_is_read_back(make, tmp_path, name):
    keys = ["_temporary", "_SUCCESS", "%5FSUCCESS", "_logs", "part-0", "a_$folder$", "a._COPYING_", "_started_1", "_id"]
    source = ba.jsonl(make("".join(json.dumps(key) + "\n" for key in keys).encode()))
    saved = source.each(lambda key: f"{key}".encode()).save(tmp_path / "o" / name, by=bytes.decode, workers=0)
    assert sorted(ba.lines(tmp_path / "o", encoding="utf-8").iter(ordered=False)) == sorted(key + "\n" for key in keys)
    assert any(path.startswith(f"{tmp_path}/o/_id") for path in saved)


def test_a_hidden_input_is_not_a_hidden_output(make, tmp_path):
    ba.lines([make(b"1\n", ".a.txt"), make(b"2\n", "b.txt")]).save(tmp_path / "o/{input}.txt", workers=0)
    assert list(ba.lines(tmp_path / "o")) == [b"1\n", b"2\n"]


@pytest.mark.parametrize("name", ["o.txt", "o.txt.gz", "{shard:02}.txt"])
def test_a_first_record_keeps_its_byte_order_mark(make, tmp_path, name):
    records = ["\ufeffa\n", "\ufeffb\n", "c\n"]
    source = ba.lines(make(b"0\n1\n2\n")).each(lambda line: records[int(line)])
    source.save(tmp_path / "o" / name, shard_bytes=1 if "{" in name else None, workers=0)
    assert list(ba.lines(tmp_path / "o", encoding="utf-8")) == records


def test_a_tilde_is_the_home_folder(make, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    source, stats = ba.lines(make(b"1\n" * 99 + b"x\n")), ba.ScanStats()
    source.save("~/a.txt", workers=0, stats=stats)
    source.save("file://~/a.txt", workers=0)
    source.write(Path("~/b"), list, workers=0)
    stats.plot("~/c.png")
    with pytest.raises(ValueError):
        source.each(int).count(checkpoint="~/d", workers=0)
    with ba.ParallelWriter("~/e"), ba.TapeSet("~"):
        pass
    assert sorted(name for name in os.listdir(home) if name[0] != ".") == ["a.txt", "b", "c.png", "d", "e"]
    assert sorted(os.listdir()) == ["home", "input"]
    assert ba.lines("~/a.txt").count() == 100


def test_a_url_in_a_path_is_refused(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, url = ba.lines(make(b"a\n")), Path("s3://bucket/o.txt")
    for attempt in (source.save, ba.ParallelWriter, lambda path: source.count(checkpoint=path)):
        with pytest.raises(ValueError, match=r"s3://bucket/o\.txt has lost a slash.* str"):
            attempt(url)
    with pytest.raises(ValueError, match="lost a slash"):
        source.save(str(url))
    assert os.listdir() == ["input"]
    assert source.save("run:/o.txt", workers=0) == {"run:/o.txt": 1}


def test_json_is_json_lines(make, tmp_path):
    source, out = ba.jsonl(make(b'{"a": 1}\n"b"\n')), tmp_path / "o.json.gz"
    source.save(out, workers=0)
    assert gzip.decompress(out.read_bytes()) == b'{"a":1}\n"b"\n'
    source.each(json.dumps).save(out, workers=0)
    assert gzip.decompress(out.read_bytes()) == b'{"a": 1}\n"b"\n'


@pytest.mark.parametrize("carrier", CARRIERS, ids=str)
@pytest.mark.parametrize(
    ("fn", "name", "options", "words", "written"),
    [
        (json.dumps, "o.jsonl", {}, "encoded twice", b'"[1]"\n'),
        (lambda record: None, "o.jsonl", {}, "`null`.*returns a value", b"null\n"),
        (lambda record: {"a": [float("nan")]}, "o.jsonl", {}, "NaN", b'{"a":[NaN]}\n'),
        (lambda record: np.float32("inf"), "o.jsonl", {}, "Infinity", b"Infinity\n"),
        (lambda record: np.array(record, "<u2").tobytes(), "tokens.bin", {}, r"write\(\)", b"\1\0\n"),
        (lambda record: record * 2, "o.csv", {"header": ["a"]}, "2 fields under a header of 1", b"1,1\n"),
    ],
)
def test_likely_mistakes_get_one_warning(make, tmp_path, carrier, fn, name, options, words, written):
    with pytest.warns(ba.FormatWarning, match=words) as caught:
        ba.jsonl(make(b"[1]\n" * 50)).each(fn).save(tmp_path / name, batch_bytes=64, **options, **carrier)
    assert len(caught) == 1
    assert (tmp_path / name).read_bytes().removeprefix(b"a\n") == written * 50


def test_a_sources_own_nulls_and_strings_are_no_mistake(make, tmp_path):
    source = ba.jsonl(make(data := b'null\n"[1]"\n'))
    with warnings.catch_warnings(action="error"):
        source.save(tmp_path / "a.jsonl", workers=0)
        source.each(lambda record: "[citation needed]").save(tmp_path / "b.jsonl", workers=0)
    assert (tmp_path / "a.jsonl").read_bytes() == data


@pytest.mark.parametrize("call", ["each(grow).save(out", "save(out, lambda batch: list(map(grow, batch))"])
def test_batch_bytes_does_not_lift_the_bound_on_memory(make, tmp_path, call):
    code = f"""
        import resource
        grow, out = lambda line: line[:-1] * 200, sys.argv[2]
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(*ba.lines(sys.argv[1]).{call}, batch_bytes=1 << 20, workers=0).values())
        print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10)
    """
    records, megabytes = map(int, run_python(code, make(numbered(100_000)), tmp_path / "o.txt").split())
    assert records == 100_000
    assert megabytes < 80  # of an output of 140
