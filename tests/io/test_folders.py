"""What a folder holds besides its data."""

import operator

import pytest

import blockalloc as ba
from blockalloc.io import folders

LITTER = [
    "_SUCCESS",
    "_committed_1",
    "_started_1",
    "_temporary/0/part-9",
    "_spark_metadata/0",
    "_logs/history/x",
    "a_$folder$",
]


def names(source, folder, **options):
    return [path.removeprefix(f"{folder}/") for path in source.map(lambda batch: batch.path, workers=0, **options)]


def test_what_a_job_leaves_is_left_out(make, tmp_path):
    for name in [*LITTER, "_notes.log", "day=1/part-0", "day=1/_SUCCESS", "part-0"]:
        make(b"1\n", name)
    for paths in (tmp_path, f"{tmp_path}/*", f"{tmp_path}/**"):
        assert names(ba.lines(paths), tmp_path) == ["_notes.log", "day=1/part-0", "part-0"]
    assert names(ba.lines(f"{tmp_path}/**/part-*"), tmp_path) == ["day=1/part-0", "part-0"]
    for paths in ("_temporary", "_temporary/*/*", "_temp*", "_temporary/0/part-9"):
        assert names(ba.lines(f"{tmp_path}/{paths}"), tmp_path) == ["_temporary/0/part-9"]


def test_structured_formats_leave_out_the_paperwork(make, tmp_path):
    data = ["license_plates.txt", "licenses.csv", "readme/a"]
    for name in ["README.md", "LICENSE", "LICENSE-MIT", "readme.txt", *data]:
        make(b"1\n", name)
    assert names(ba.csv(tmp_path, header=False), tmp_path) == names(ba.jsonl(f"{tmp_path}/*"), tmp_path) == data
    assert len(names(ba.lines(tmp_path), tmp_path)) == 7
    assert names(ba.jsonl(tmp_path / "LICENSE"), tmp_path) == ["LICENSE"]


def test_a_file_that_is_reached_twice_is_read_once(make, tmp_path):
    make(b"1\n", "in/v2/a")
    (tmp_path / "in/latest").symlink_to("v2")
    (tmp_path / "in/b").symlink_to("v2/a")
    for name in "cd":
        (tmp_path / "in" / name).symlink_to(make(b"1\n", "outside"))
    for paths in (tmp_path / "in", f"{tmp_path}/in/*"):
        assert names(ba.lines(paths), tmp_path / "in") == ["c", "v2/a"]
    assert names(ba.lines(f"{tmp_path}/in/*/a"), tmp_path / "in") == ["v2/a"]


def test_numbers_that_sort_as_text(make, tmp_path):
    paths = [make(b"1\n", f"part.{number}") for number in (2, 10)]
    with pytest.warns(ba.FormatWarning, match=r"part\.10 is read before .*part\.2"):
        assert names(ba.lines(tmp_path), tmp_path) == ["part.10", "part.2"]
    assert len(names(ba.lines(tmp_path), tmp_path, ordered=False) + names(ba.lines(paths), tmp_path)) == 4
    assert folders.misordered_pair(["10af3.log.1", "2b7c0.log", "part-09-long", "part-10"]) is None


def test_a_job_that_began_with_the_litter_is_finished_with_it(make, tmp_path):
    paths = [make(b"1\n" * 50, f"in/{name}") for name in ("_committed_1", "part-0", "part-1")]
    options = {"checkpoint": tmp_path / "state", "checkpoint_key": 1, "workers": 0}
    with pytest.raises(ZeroDivisionError):
        ba.lines(paths).reduce(
            lambda batch: 1 / 0 if batch.path.endswith("-1") else batch.count(), operator.add, **options
        )
    assert ba.lines(tmp_path / "in").reduce(ba.Batch.count, operator.add, **options) == 150
    assert ba.lines(tmp_path / "in").reduce(ba.Batch.count, operator.add, **options) == 100
