"""Scans that a timeout, Ctrl-C, a bad record or a memory limit cuts into."""

import functools
import gzip
import io
import json
import operator
import os
import signal
import subprocess
import time

import psutil
import pytest

import blockalloc as ba

from support import CARRIERS, numbered, run_python, start_python, wait_until


@functools.cache
def model():
    time.sleep(0.7)


@pytest.mark.parametrize("records", [2, 1000])
def test_a_slow_first_call_is_not_blamed_on_the_records(make, tmp_path, records):
    rejects, options = [], {"timeout": 0.15, "checkpoint": tmp_path / "job", "workers": 2}
    source = ba.lines(make(numbered(records))).filter(bool).each(lambda line: model())
    with pytest.raises(TimeoutError, match=r"first call never finishes.*`init`"):
        source.count(on_error=rejects.append, **options)
    assert rejects == []
    assert source.count(on_error=rejects.append, init=model, checkpoint_key=1, **options) == records


def test_a_timeout_that_is_raised_names_the_remedy(make):
    with pytest.raises(TimeoutError, match="`init`"):
        ba.lines(make(b"a\n")).each(lambda line: model()).count(timeout=0.15)


def test_first_records_that_hang_are_still_only_bad(make):
    source, rejects = ba.lines(make(numbered(9))).each(lambda line: int(line) < 2 and time.sleep(60)), []
    assert source.count(timeout=0.15, on_error=rejects.append, workers=1) == 7
    assert [bad.line for bad in rejects] == [1, 2]


def test_a_resumed_job_may_begin_with_records_that_hang(make, tmp_path):
    source = ba.lines(make(numbered(12))).each(lambda line: 3 <= int(line) < 9 and time.sleep(60))
    options = {"timeout": 0.15, "workers": 1, "checkpoint": tmp_path / "job"}
    with pytest.raises(TimeoutError):
        source.count(**options)
    with pytest.warns(ba.FormatWarning, match="skipped 6 .*`init`"):
        assert source.count(on_error="skip", **options) == 6


def is_gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("cause", ["timeout", "another's error"])
def test_subprocesses_die_with_their_worker(make, tmp_path, cause):
    def fn(batch):
        if batch.start:
            wait_until(lambda: (tmp_path / "pid").exists() and cause != "timeout")
            raise TimeoutError
        subprocess.run(
            "sleep 60 & echo $! >pid.tmp; mv pid.tmp pid; wait", shell=True, cwd=tmp_path, start_new_session=True
        )

    with pytest.raises(TimeoutError):
        ba.blocks(make(bytes(128)), 64).reduce(
            fn, max, batch_bytes=64, workers=2, timeout=0.5 if cause == "timeout" else 30
        )
    wait_until(lambda: is_gone(int((tmp_path / "pid").read_text())), 5)


@pytest.mark.parametrize(
    ("scan", "to_group"),
    [
        ("source.count()", False),
        ("source.save(sys.argv[1] + '.gz')", False),
        ("[time.sleep(1) for _ in source]", True),
        ("list(source.iter(threads=True))", False),
    ],
)
def test_nothing_is_left_after_ctrl_c(make, scan, to_group):
    code = f"""
        import psutil, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        source = ba.lines(sys.argv[1]).each(lambda line: int(line) == 9 and os.write(1, b"!\\n"))
        source = source.each(lambda _: time.sleep(0.001) or "a")
        try:
            {scan}
        except KeyboardInterrupt:
            time.sleep(0.3)
        print(psutil.Process().children(), threading.active_count())
    """
    with start_python(code, make(numbered(100_000)), start_new_session=True) as process:
        process.stdout.readline()
        time.sleep(0.2)
        (os.killpg if to_group else os.kill)(process.pid, signal.SIGINT)
        assert process.communicate(timeout=20) == ("[] 1\n", "")


class Trickle(io.RawIOBase):
    def __init__(self, count):
        self.lines = [b"%d\n" % n for n in range(count)]

    def readable(self):
        return True

    def read(self, size):
        time.sleep(0.06)
        return self.lines.pop(0) if self.lines else b""


@pytest.mark.parametrize("carrier", [*CARRIERS, {"workers": 1}, {"workers": 1, "threads": True}], ids=str)
def test_a_pipes_records_come_before_a_later_files_error(make, carrier):
    found, files = [], [make(b"4\nx\n5\n", str(n)) for n in range(3)]
    with pytest.raises(ba.FormatError, match="0: the record at byte 2"):
        found.extend(ba.jsonl([Trickle(4), *files]).iter(**carrier))
    assert found == [0, 1, 2, 3, 4]


def test_leaving_a_wrapped_standard_input_early():
    code = "import gzip; print(ba.lines(gzip.open(sys.stdin.buffer)).head(1))"
    with start_python(code, stdin=subprocess.PIPE) as process:
        process.stdin.buffer.write(gzip.compress(os.urandom(15_000).hex("\n").encode())[:-99])
        process.stdin.flush()
        assert (process.wait(20), process.stderr.read()) == (0, "")


def test_the_deepest_json_reaches_the_caller(make):
    lines = ["[" * 800 + "]" * 800, '{"a":' * 600 + "1" + "}" * 600]
    code = "import json; print(*(json.dumps(value, separators=',:') for value in ba.jsonl(sys.argv[1])))"
    assert run_python(code, make("\n".join([*lines, ""]).encode())).split() == lines


@pytest.mark.parametrize(("ordered", "workers"), [(False, 1), (True, 2)])
@pytest.mark.long
def test_replacing_workers_does_not_decode_a_file_again_and_again(make, tmp_path, ordered, workers):
    leaked, lines = [], [json.dumps([n, os.urandom(2000).hex()]) + "\n" for n in range(3000)]

    def leak(record):
        leaked.append(b"x" * 200_000)
        return record[0]

    path, me = make(gzip.compress("".join(lines).encode(), 1)), psutil.Process()
    options = {"worker_memory": 60 << 20, "workers": workers, "batch_bytes": 100_000}
    (source := ba.jsonl(path).each(leak)).head(1)
    before = me.io_counters().read_chars  # which includes those of children that have ended
    found = list(source.iter(ordered, init=lambda: (tmp_path / str(os.getpid())).touch(), **options))
    total = me.io_counters().read_chars - before
    assert (found if ordered else sorted(found)) == list(range(3000))
    started = len(os.listdir(tmp_path)) - 1
    before = me.io_counters().read_chars
    ba.jsonl(make(b"1\n", "tiny")).each(abs).reduce(sum, operator.add, init=int, workers=1)
    assert started > 8
    assert total - started * (me.io_counters().read_chars - before) < 3 * path.stat().st_size
