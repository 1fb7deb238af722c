"""keep_checkpoint: a script of several jobs can simply be run again."""

import operator
import os

import pytest

import blockalloc as ba

from support import log_call, numbered


@pytest.fixture
def job(make, tmp_path):
    """Gives a job's result, and whether it called its function."""
    make(numbered(100))

    def run(method, *arguments, scale=2, **options):
        source = ba.lines(tmp_path / "input").each(lambda line: log_call(tmp_path / "calls") or int(line) * scale)
        options = {"checkpoint": tmp_path / "job", "keep_checkpoint": True, "workers": 0} | options
        (tmp_path / "calls").write_text("")
        return getattr(source, method)(*arguments, **options), (tmp_path / "calls").stat().st_size > 0

    return run


def test_a_reduce_is_recalled_until_something_changes(job, make):
    assert job("reduce", sum, operator.add) == (9900, True)
    assert job("reduce", sum, operator.add, stats=(stats := ba.ScanStats())) == (9900, False)
    assert stats.steps[0][1:3] == (100, 100)
    assert job("reduce", sum, operator.add, 5) == (9905, False)
    assert job("reduce", sum, operator.add, scale=1) == (4950, True)
    make(numbered(3))
    assert job("reduce", sum, operator.add, scale=1) == (3, True)
    assert [job("count"), job("count")] == [(3, True), (3, False)]


def test_a_result_that_is_changed_in_place_is_not_kept(job):
    for _ in range(3):
        assert job("reduce", list, operator.iadd, [-1])[0] == [-1, *range(0, 200, 2)]


@pytest.mark.parametrize(
    "change", [os.unlink, lambda path: path.write_text("1\n"), lambda path: os.utime(path, (1, 1))]
)
def test_a_save_is_recalled_while_its_outputs_stand(job, tmp_path, change):
    template, first = tmp_path / "out/{shard}.jsonl", tmp_path / "out/0.jsonl"
    counts, _ = job("save", template, shard_bytes=200)
    written, content = first.stat().st_mtime_ns, first.read_bytes()
    assert job("save", template, shard_bytes=200) == (counts, False)
    assert first.stat().st_mtime_ns == written
    change(first)
    assert job("save", template, shard_bytes=200) == (counts, True)
    assert first.read_bytes() == content
    assert sorted(os.listdir(tmp_path / "out")) == sorted(map(os.path.basename, counts))


def test_an_object_in_a_store_is_watched_too(job):
    fs = pytest.importorskip("fsspec").filesystem("memory")
    assert [job("save", "memory://kept/a.jsonl")[1] for _ in range(2)] == [True, False]
    fs.rm("kept/a.jsonl")
    assert job("save", "memory://kept/a.jsonl")[1]


def test_a_call_that_does_not_keep_it_removes_it(job, tmp_path):
    job("count")
    assert job("count", keep_checkpoint=False) == (100, False)
    assert not (tmp_path / "job").exists()


def test_an_unfinished_job_is_still_refused(job, make):
    make(numbered(100) + b"x\n")
    with pytest.raises(ValueError, match="invalid literal"):
        job("count")
    with pytest.raises(ba.CheckpointRefusedError):
        job("count", scale=3)
    with pytest.raises(ValueError, match="keep_checkpoint has no effect"):
        job("count", checkpoint=None)


def test_a_result_that_left_records_out_is_not_recalled_for_a_stricter_call(job, make):
    make(numbered(9) + b"x\ny\n")
    assert [job("count", on_error=id), job("count", on_error=id)] == [(9, True), (9, False)]
    with pytest.raises(ba.FormatError, match="max_bad=1"):
        job("count", on_error=id, max_bad=1)
    with pytest.raises(ValueError, match="invalid literal"):
        job("count")


def test_lists_of_another_size_are_another_job(tmp_path):
    options = {"checkpoint": tmp_path / "job", "keep_checkpoint": True, "workers": 0}
    lengths = lambda size: ba.items(range(8)).each_batch(lambda records: [len(records)] * len(records), size)  # noqa: E731
    assert [lengths(size).reduce(max, max, **options) for size in (2, 4)] == [2, 4]
