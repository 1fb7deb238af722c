"""Runs are private, are kept while a checkpoint needs them, and are then removed."""

import gc
import os
import shutil
import signal
import stat

import pytest

import blockalloc as ba

from support import CARRIERS, log_call, numbered, run_python, start_python, wait_until

COUNT = 3000


@pytest.fixture
def spill(tmp_path):
    (folder := tmp_path / "spill").mkdir()
    return folder


class Job:
    """Three exchanges. The function that is named in the file `fail` raises, late in its stage."""

    def __init__(self, folder, has_step=True):
        def step(name):
            def function(record):
                if int(record) % 10 == 0:
                    log_call(folder / "calls", name)
                if int(record) == 2500 and (folder / "fail").read_text() == name:
                    raise ValueError(name)
                return int(record)

            return function

        (folder / "input").write_bytes(numbered(COUNT) + numbered(COUNT // 3))
        source = ba.lines(folder / "input").each(bytes) if has_step else ba.lines(folder / "input")
        self.source = source.unique(step("a")).each(step("b")).shuffle().sort(step("c")).each(step("d"))
        self.folder = folder

    def run(self, fail="", **options):
        """Returns the functions that were called."""
        (self.folder / "fail").write_text(fail)
        (calls := self.folder / "calls").write_text("")
        options = {"checkpoint": self.folder / "job", "workers": 2, "memory": 100_000, "batch_bytes": 2000} | options
        if fail:
            with pytest.raises(ValueError, match=fail):
                self.source.save(self.folder / "out.jsonl", **options)
        else:
            self.source.save(self.folder / "out.jsonl", **options)
            assert list(map(int, (self.folder / "out.jsonl").read_text().split())) == list(range(COUNT))
        return "".join(sorted(set(calls.read_text())))

    def leftovers(self):
        return {path.name for path in self.folder.iterdir()} - {"input", "fail", "calls", "out.jsonl"}


@pytest.mark.parametrize("options", CARRIERS)
@pytest.mark.parametrize("has_step", [False, True])
def test_a_finished_stage_is_never_redone(tmp_path, options, has_step):
    job = Job(tmp_path, has_step)
    assert [job.run(fail, **options) for fail in "abcd"] == ["a", "ab", "bc", "cd"]
    assert job.run(stats=(stats := ba.ScanStats()), **options) == "d"
    assert [row[1:3] for row in stats.steps[has_step:]] == [(COUNT * 4 // 3, COUNT), *[(COUNT, COUNT)] * 4]
    assert not job.leftovers()


def test_a_resume_may_change_its_memory_workers_and_folder(tmp_path, spill):
    job = Job(tmp_path)
    job.run("b", spill=spill / "first")
    job.run("c", spill=spill / "second", workers=0, memory=1 << 30, batch_bytes=None)
    assert job.run(workers=3, threads=True) == "cd"
    assert job.leftovers() == {"spill"} and not list(spill.glob("*/*"))


def test_runs_may_be_moved_to_the_new_folder(tmp_path, spill):
    (job := Job(tmp_path)).run("d", spill=spill / "first")
    (spill / "first").rename(spill / "second")
    assert job.run(spill=spill / "second") == "d"
    assert not list(spill.glob("*/*"))


def test_a_kept_checkpoint_keeps_no_runs(tmp_path):
    job = Job(tmp_path)
    assert [job.run(keep_checkpoint=True) for _ in range(2)] == ["abcd", ""]
    assert job.leftovers() == {"job"}


@pytest.mark.parametrize("options", [{}, {"checkpoint_key": 1}])
def test_a_checkpoint_of_another_exchange_is_refused(tmp_path, options):
    source, options = ba.items([1, 0, 2]), options | {"checkpoint": tmp_path / "job", "workers": 0}
    with pytest.raises(ZeroDivisionError):
        source.shuffle(1).each(lambda number: 1 / number).count(**options)
    for other in source.shuffle(2), source.sort(), source:
        with pytest.raises(ba.CheckpointRefusedError):
            other.each(lambda number: 1 / number).count(**options)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    for at in range(100, len(data), 1000):
        data[at] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    "harm", [os.unlink, lambda path: os.truncate(path, 10), flip_a_bit, lambda path: shutil.rmtree(path.parent, True)]
)
def test_a_lost_run_is_an_error(tmp_path, spill, harm):
    (job := Job(tmp_path)).run("d", spill=spill, batch_bytes=None)
    for path in list(spill.glob("*/*")):
        harm(path)
    with pytest.raises(ba.FileChangedError, match="delete the checkpoint"):
        job.run(spill=spill, on_error="skip")
    (tmp_path / "job").unlink()
    assert job.run(spill=spill) == "abcd"
    assert job.leftovers() == {"spill"} and not os.listdir(spill)


def test_an_input_that_changes_between_the_passes_of_unique_is_an_error(make):
    path = make(numbered(100))

    def rewrite(done, total):
        if done >= total // 2 and path.read_bytes()[0] != ord("x"):
            path.write_bytes(b"x" + numbered(100))

    with pytest.raises(ba.FileChangedError):
        ba.lines(path).unique().each(len).count(workers=0, progress=rewrite)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_full_disk_names_spill_and_the_job_resumes(make, tmp_path, spill, workers):
    make(numbered(200_000))
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
        try:
            print(ba.lines("input").shuffle().count(checkpoint="job", spill="spill", memory=1 << 20, workers={workers}))
        except OSError as error:
            print(error)
    """
    assert "make room, or set TMPDIR or pass another folder as `spill`" in run_python(code, 1_500_000, cwd=tmp_path)
    assert run_python(code, -1, cwd=tmp_path) == "200000"
    assert not os.listdir(spill)


@pytest.mark.parametrize("options", CARRIERS)
def test_nothing_is_left_by_an_error_or_an_abandoned_iterator(spill, options):
    source = ba.items(range(COUNT))
    for failing in source.sort(lambda n: 1 / (n - 2000)), source.shuffle().each(lambda n: 1 / n):
        with pytest.raises(ZeroDivisionError):
            failing.count(spill=spill, **options)
        assert not os.listdir(spill)
    source.shuffle().iter(spill=spill, **options)
    next(records := source.shuffle().iter(spill=spill, **options))
    assert os.listdir(spill)
    del records
    gc.collect()
    assert not os.listdir(spill)


def test_runs_are_private(spill):
    mask = os.umask(0)
    try:
        next(_records := ba.items(range(9)).shuffle().iter(spill=spill, workers=0))
    finally:
        os.umask(mask)
    assert {stat.S_IMODE(path.stat().st_mode) for path in spill.rglob("*")} == {0o600, 0o700}


def start_waiting(spill, checkpoint=""):
    code = """
        def wait(_):
            open("waiting", "w").close()
            time.sleep(60)
        ba.items(range(99)).shuffle().each(wait).count(spill="spill", workers=1, checkpoint=sys.argv[1] or None)
    """
    process = start_python(code, checkpoint, cwd=spill.parent, start_new_session=True)
    wait_until((spill.parent / "waiting").exists)
    return process


def test_nothing_is_left_by_ctrl_c(spill):
    with start_waiting(spill) as process:
        os.killpg(process.pid, signal.SIGINT)
    assert not os.listdir(spill)


@pytest.mark.parametrize("checkpoint", ["", "job"])
def test_the_next_job_sweeps_only_what_nobody_needs(spill, checkpoint):
    def sweep():
        assert ba.items([1]).shuffle().count(spill=spill, workers=0) == 1
        return len(os.listdir(spill))

    (spill / "mine.runs").mkdir()
    with start_waiting(spill, checkpoint) as process:
        assert sweep() == 3
        os.killpg(process.pid, signal.SIGKILL)
    if checkpoint:
        assert sweep() == 3
        (spill.parent / checkpoint).unlink()
    assert sweep() == 1
