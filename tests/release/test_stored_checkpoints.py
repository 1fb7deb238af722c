"""What a release stored opens in every later one."""

import shutil
import sys

import pytest

import blockalloc as ba

from released_jobs import CASES, JOBS, SOURCES, STORED, Pipeline, copy_inputs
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
