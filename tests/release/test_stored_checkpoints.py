"""What a release stored opens in every later one."""

import contextlib
import shutil
import sys

import pytest

import blockalloc as ba

import jobs_f031abd as second
from jobs_05df1b5 import CASES, JOBS, SOURCES, STORED, Pipeline, copy_inputs
from packings import read_saved
from support import CARRIERS


@pytest.mark.parametrize("options", CARRIERS, ids=str)
@pytest.mark.parametrize(("job", "source"), CASES)
def test_resumes_to_the_right_answer(tmp_path, job, source, options):
    if job == "method" and sys.version_info[:2] != (3, 11):
        pytest.skip("its fingerprint is of Python 3.11's bytecode")
    copy_inputs(tmp_path)
    run, source_here = JOBS[job], SOURCES[source](tmp_path)
    whole, resumed = ba.ScanStats(), ba.ScanStats()
    expected = run(source_here, tmp_path, checkpoint=tmp_path / "state", workers=0, batch_bytes=1, stats=whole)
    (tmp_path / "out").unlink(missing_ok=True)

    shutil.copytree(STORED / f"{job}-{source}", tmp_path, dirs_exist_ok=True)
    assert (
        run(source_here, tmp_path, checkpoint=tmp_path / "state", batch_bytes=1, stats=resumed, **options) == expected
    )
    assert 0 < sum(worker.batches for worker in resumed.workers) < whole.workers[0].batches
    assert {path.name for path in tmp_path.iterdir()} <= {"rows.csv", "rows.csv.gz", "out"}


def test_a_stored_fingerprint_still_refuses_other_functions(tmp_path):
    copy_inputs(tmp_path)
    shutil.copytree(STORED / "count-plain", tmp_path, dirs_exist_ok=True)
    with pytest.raises(ba.BlockallocError, match="`combine`"):
        SOURCES["plain"](tmp_path).reduce(ba.Batch.count, max, checkpoint=tmp_path / "state")


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="its fingerprint is of Python 3.11's bytecode")
def test_a_source_does_not_hide_a_change_beside_it(tmp_path):
    copy_inputs(tmp_path)
    shutil.copytree(STORED / "method-plain", tmp_path, dirs_exist_ok=True)
    (pipeline := Pipeline()).settings[0] = ba.Schedule.fixed(4)
    with pytest.raises(ba.BlockallocError, match=r"fn\.self\.settings"):
        SOURCES["plain"](tmp_path).reduce(pipeline.tally, ba.merge, checkpoint=tmp_path / "state")


def run_second(job, folder, stats, **options):
    """The result and the outputs of a job whose checkpoint release f031abd stored."""
    skips = pytest.warns(ba.FormatWarning, match="skipped 3") if job == "count-skipping" else contextlib.nullcontext()
    with skips:
        result = second.JOBS[job](folder, checkpoint=folder / "state", batch_bytes=1, stats=stats, **options)
    outputs = {path.name: read_saved(path) for path in folder.iterdir() if path.name not in second.INPUTS}
    for name in outputs:
        (folder / name).unlink()
    return result, outputs


def store_second(job, folder):
    if job in second.BYTECODE and sys.version_info[:2] != (3, 11):
        pytest.skip("its fingerprint is of Python 3.11's bytecode")
    second.copy_inputs(folder)
    shutil.copytree(second.STORED / job, folder, dirs_exist_ok=True)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("job", second.JOBS)
def test_version_2_resumes_to_the_right_answer(tmp_path, job, workers):
    store_second(job, tmp_path)
    whole, resumed = ba.ScanStats(), ba.ScanStats()
    assert run_second(job, tmp_path, resumed, workers=workers) == run_second(job, tmp_path, whole, workers=0)
    assert 0 < sum(worker.batches for worker in resumed.workers) < whole.workers[0].batches


def test_version_2_still_refuses_what_it_refused(tmp_path, monkeypatch):
    store_second("reduce-tables", tmp_path)
    monkeypatch.setitem(second.ORDERED, "b", 7)
    with pytest.raises(ba.BlockallocError, match="ORDERED"):
        run_second("reduce-tables", tmp_path, None)
