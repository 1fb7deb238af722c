"""A worker behaves like the caller."""

import contextlib
import functools
import io
import logging
import operator
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
import urllib.error
import warnings

import msgspec
import pytest

import blockalloc as ba
from blockalloc.core import machine

from support import die, first_time, numbered, run_python

DATA = numbered(20_000)
ONE = "one = lambda fn, **options: ba.lines(sys.argv[1]).reduce(lambda batch: fn(), max, workers=1, **options)\n"


def in_a_worker(path, fn, **options):
    return ba.lines(path).reduce(lambda batch: fn(), max, workers=1, **options)


@pytest.mark.parametrize("flags", [[], ["-I"]])
def test_one_hash_seed_through_deaths_and_a_resume(make, tmp_path, flags):
    make(DATA)
    code = """if 1:
        import blockalloc as ba, operator, os, sys, time
        def fn(batch):
            if batch.start > 40_000 and not os.path.exists("died"):
                open("died", "w"), os._exit(1)
            if batch.start > 120_000 and sys.argv[1] == "fail":
                raise KeyError
            time.sleep(0.01)
            return {(hash("a"), hash(b"a"), os.environ.get("PYTHONHASHSEED"))}
        options = dict(workers=2, batch_bytes=8000, checkpoint="job", checkpoint_key=1)
        (seen,) = ba.lines("input").reduce(fn, operator.or_, **options)
        print(seen[2])
    """
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    run = functools.partial(subprocess.run, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "KeyError" in run([sys.executable, *flags, "-c", code, "fail"]).stderr
    assert (tmp_path / "job").exists()
    assert run([sys.executable, *flags, "-c", code, "finish"]).stdout == "None\n"


def test_a_seed_that_the_caller_was_given_is_shared(make):
    code = ONE + "print(one(lambda: hash('a')) == hash('a'))"
    assert run_python(code, make(b"a"), env=os.environ | {"PYTHONHASHSEED": "7"}) == "True"


def test_log_records_reach_the_callers_handlers_and_filters(make, caplog):
    def fn(line):
        log = logging.getLogger("job.step")
        log.debug("%s", Unprintable())
        log.info("saw %s", int(line), extra={"where": {"a": 1}, "lock": threading.Lock()})
        try:
            1 / int(line)
        except ZeroDivisionError:
            log.exception("failed")

    class Unprintable:
        def __str__(self):
            os._exit(1)

    caplog.set_level(logging.INFO, "job")
    logging.getLogger("job.step").addFilter(unwanted := lambda record: record.getMessage() != "saw 5")
    try:
        ba.lines(make(numbered(3000))).each(fn).count(workers=2, retries=0)
    finally:
        logging.getLogger("job.step").removeFilter(unwanted)
    (failure,) = [record for record in caplog.records if record.exc_info]
    assert (failure.exc_info[0], "1 / int(line)" in caplog.text) == (ZeroDivisionError, True)
    seen = [record for record in caplog.records if record is not failure]
    assert sorted(int(record.getMessage()[4:]) for record in seen) == [n for n in range(3000) if n != 5]
    assert (seen[0].where, seen[0].funcName, seen[0].process != os.getpid()) == ({"a": 1}, "fn", True)


def test_each_record_is_logged_once_wherever_logging_is_set_up(make, tmp_path):
    make(b"import logging\nlog = logging.getLogger('m')\nlog.addHandler(logging.FileHandler('m.log'))\n", "module.py")
    code = """
        import logging
        sys.path.append(".")
        import module
        logging.basicConfig(filename="root.log", level="INFO", format="%(message)s")
        def init():
            logging.basicConfig(filename="root.log")
            module.log.addHandler(logging.FileHandler("worker.log"))
        def fn(batch):
            module.log.info("last words")
            os._exit(1)
        ba.lines("input").reduce(fn, max, init=init, retries=0)
    """
    make(b"a")
    run_python(code, cwd=tmp_path, returncode=1)
    assert [(tmp_path / f"{name}.log").read_text() for name in ("root", "m", "worker")] == ["last words\n"] * 3


def test_warnings_follow_the_callers_filters(make):
    class Own(UserWarning):
        pass

    source = ba.lines(make(DATA[:80])).each(lambda line: warnings.warn("old", DeprecationWarning, stacklevel=1))
    for action, count in (("always", 10), ("default", 1), ("ignore", 0)):
        with warnings.catch_warnings(record=True, action=action) as caught:
            assert source.count(workers=2, batch_bytes=8) == 10
        assert [(w.category, str(w.message), w.filename) for w in caught] == [
            (DeprecationWarning, "old", __file__)
        ] * count
    rejects = []
    with warnings.catch_warnings(action="error", category=Own):
        warnings.simplefilter("ignore", DeprecationWarning)
        source.each(lambda _: warnings.warn("mine", Own, stacklevel=1)).count(on_error=rejects.append)
    assert [type(reject.error) for reject in rejects] == [Own] * 10


def test_a_handler_that_raises_while_a_record_is_sent(make, caplog):
    def fn(batch):
        signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
        for _ in range(50):
            with contextlib.suppress(ZeroDivisionError):
                signal.setitimer(signal.ITIMER_REAL, 0.002)
                for _ in range(10):
                    logging.getLogger("job").warning("x" * 100_000)
                signal.setitimer(signal.ITIMER_REAL, 0)
        return 1

    logging.getLogger("job").addFilter(short := lambda record: len(record.msg) != 100_000)
    try:
        assert (ba.lines(make(b"a")).reduce(fn, max), caplog.messages) == (1, [])
    finally:
        logging.getLogger("job").removeFilter(short)


def test_waiting_to_log_is_not_a_timeout(make, caplog):
    def fn(line):
        for _ in range(20):
            logging.getLogger("job").info("x" * 1000)

    caplog.set_level(logging.INFO, "job")
    caplog.handler.setLevel(logging.ERROR)
    for number, _ in enumerate(ba.lines(make(DATA[:4000])).each(fn).iter(workers=2, timeout=0.5, batch_bytes=8)):
        time.sleep(0.3 * (number < 6))
    assert number == 499


def test_printing_follows_a_redirection(make, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    ba.lines(make(DATA[:800])).each(lambda line: print("saw", int(line))).count(workers=2, batch_bytes=80)
    assert sorted(sys.stdout.getvalue().splitlines()) == sorted(f"saw {n}" for n in range(100))


def test_settings_that_change_between_scans(make):
    code = """
        import csv, decimal, gc, locale, resource, socket, tempfile
        import numpy as np
        def settings():
            return repr([
                decimal.Decimal(1) / 3, sys.getrecursionlimit(), sys.get_int_max_str_digits(), csv.field_size_limit(),
                sorted(csv.list_dialects()), locale.setlocale(locale.LC_ALL), socket.getdefaulttimeout(), np.geterr(),
                gc.isenabled(), tempfile.gettempdir(), os.sched_getaffinity(0), os.nice(0),
                resource.getrlimit(resource.RLIMIT_NOFILE), sys._xoptions, np.array([1 / 3]),
            ])
        one(settings)
        decimal.getcontext().prec = 5
        sys.setrecursionlimit(1234), sys.set_int_max_str_digits(999), csv.field_size_limit(77), gc.disable()
        csv.register_dialect("mine", delimiter=";"), locale.setlocale(locale.LC_ALL, "C.UTF-8"), np.seterr(all="raise")
        socket.setdefaulttimeout(9), np.set_printoptions(precision=2)
        tempfile.tempdir = "/var/tmp"
        assert one(settings) == settings(), one(settings)
        for change in (
            lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]),
            lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300)),
            lambda: os.nice(1),
        ):
            change()
            assert one(settings) == settings()
        os.umask(0o77)
        print(oct(one(lambda: os.umask(0))))
    """
    command = [sys.executable, "-X", "int_max_str_digits=0", "-X", "own=1", "-c"]
    program = "import blockalloc as ba, os, sys\n" + ONE + textwrap.dedent(code)
    assert subprocess.check_output([*command, program, make(b"a")], text=True) == "0o77\n"


@pytest.mark.parametrize(
    "trace",
    [
        "os.chdir('/')",
        "os.environ.update(A='b')",
        "sys.path.append('x')",
        "os.umask(0o77)",
        "__import__('decimal').getcontext().__setattr__('prec', 3)",
        "__import__('threading').Thread(target=time.sleep, args=(99,)).start()",
        "setattr(os, 'leak', b'x' * 200_000_000)",
        "[os.dup(0) for _ in range(50)]",
        "setattr(module, 'NUMBER', 2)",
        "module.SEEN.add(1)",
        "next(module.IDS)",
        "module.RANDOM.random()",
        "module.remember()",
        "module.BYTES.__setitem__(0, 1)",
        "__import__('logging').getLogger('x').setLevel(50)",
        "__import__('signal').signal(12, print)",
        "module.COUNTS.update(a=1)",
        "setattr(module.Options, 'strict', False)",
    ],
)
@pytest.mark.long
def test_a_worker_that_was_changed_is_not_kept(make, tmp_path, monkeypatch, trace):
    more = b"import itertools, random\nIDS, RANDOM, BYTES = itertools.count(), random.Random(1), bytearray(9)\n"
    more += b"def remember(seen=[]): seen.append(1)\n"
    make(b"NUMBER, SEEN, COUNTS = 1, set(), {'a': 0}\nclass Options: strict = True\n" + more, "stateful.py")
    monkeypatch.syspath_prepend(tmp_path)
    path, names = make(b"a"), {"module": __import__("stateful"), "os": os, "sys": sys, "time": time}
    try:
        pid = in_a_worker(path, lambda: names and os.getpid())
        assert in_a_worker(path, lambda: [eval(trace, dict(names)), os.getpid()][1]) == pid
        assert in_a_worker(path, os.getpid) != pid
    finally:
        del sys.modules["stateful"]


def test_a_worker_that_ran_init_is_not_kept(make):
    assert in_a_worker(path := make(b"a"), os.getpid, init=list) != in_a_worker(path, os.getpid)


def test_cached_functions_of_a_script(make, tmp_path):
    code = """
        import functools
        @functools.cache
        def model():
            os.write(1, b"loaded ")
            return 2
        @functools.lru_cache(3)
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        class Scorer:
            @functools.cached_property
            def weight(self):
                return 3
        scorer = Scorer()
        scores = ba.lines(sys.argv[1]).each(lambda line: model() * fibonacci(10) * scorer.weight)
        print(scores.reduce(sum, lambda a, b: a + b, workers=1, batch_bytes=80))
    """
    assert run_python(code, make(DATA[:800])) == f"loaded {100 * 2 * 55 * 3}"


class Slotted(Exception):
    __slots__ = ("status",)

    def __init__(self, *, status):
        self.status, self.lock = status, threading.Lock()

    def __str__(self):
        return f"status {self.status}, locked: {self.lock.locked()}"


@pytest.mark.parametrize(
    ("make_error", "attributes"),
    [
        (lambda: urllib.error.HTTPError("http://x/", 404, "Gone", {"a": "b"}, io.BytesIO()), ["code", "url", "reason"]),
        (lambda: urllib.error.HTTPError("http://x/", 500, "Bad", None, open(os.devnull, "rb")), ["code"]),  # noqa: SIM115
        (lambda: Slotted(status=3), ["status"]),
        (lambda: FileNotFoundError(2, "missing", "name"), ["errno", "filename"]),
        (lambda: subprocess.CalledProcessError(2, "ls", b"out"), ["returncode", "output"]),
        (lambda: AttributeError("no", name="x", obj=threading.Lock()), ["name"]),
        (lambda: ExceptionGroup("several", [KeyError(1), Slotted(status=1)]), ["message"]),
    ],
)
def test_an_exception_keeps_its_type_text_and_attributes(make, make_error, attributes):
    def fail():
        raise make_error()

    with pytest.raises(type(expected := make_error())) as caught:
        in_a_worker(make(b"a"), fail)
    assert str(caught.value) == str(expected)
    assert operator.attrgetter(*attributes)(caught.value) == operator.attrgetter(*attributes)(expected)


def test_a_note_never_blames_a_good_record(make):
    def in_groups(convert, batch):
        records = iter(batch)
        while group := [convert(record) for _, record in zip(range(32), records, strict=False)]:
            sum(map(int, group))

    source = ba.lines(make(DATA[:72] + b"\x1b[2Jbad\n" + DATA[:800], "in\x1b[2J"))
    for convert, words in ((bytes, "bytes 0-880"), (bytes.decode, "having read up to line 32 (byte 248): 0000021")):
        with pytest.raises(ValueError, match="invalid literal") as caught:
            source.reduce(functools.partial(in_groups, convert), max)
        assert caught.value.__notes__[-1].endswith(words)
    with pytest.raises(ValueError, match="invalid literal") as caught:
        source.each(int).count()
    assert caught.value.__notes__[-1].endswith(r"in\x1b[2J, bytes 72-80, at line 10 (byte 72): \x1b[2Jbad")


def test_a_frozen_program_does_not_start_itself(make, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.raises(ba.BlockallocError, match=r"PyInstaller.*threads=True"):
        in_a_worker(make(b"a"), int)
    assert ba.lines(make(b"a")).count() == 1


def test_a_program_that_is_not_python_does_not_start_itself_either(make, tmp_path):
    script = f"import blockalloc as ba, sys\nsys.executable = {str(tmp_path / 'program')!r}\n"
    script += "print(end='.', flush=True)\nba.lines(sys.executable).reduce(len, max, workers=1, retries=0)\n"
    make(f"#!{sys.executable}\n{script}".encode(), "program").chmod(0o700)
    done = subprocess.run([tmp_path / "program"], capture_output=True, text=True, timeout=50)
    assert (done.stdout, "frozen or embedding" in done.stderr) == ("..", True)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/cpu.max": "50000 100000", "slurm/memory.max": "1000000", "cpu.max": "max 1"},
        ),
        ("0::/docker/id/inner", {"inner/cpu.max": "100000 100000", "memory.high": "1000000"}),
        (
            "4:memory:/a/b\n2:cpu,cpuacct:/a/b\n0::/",
            {
                "cpu/a/cpu.cfs_quota_us": "100000",
                "cpu/a/cpu.cfs_period_us": "100000",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/a/b/memory.limit_in_bytes": "1000000",
            },
        ),
    ],
)
def test_limits_of_nested_cgroups(make, tmp_path, monkeypatch, membership, files):
    for name, text in files.items():
        make(text.encode() + b"\n", f"cgroups/{name}")
    monkeypatch.setattr(machine, "_CGROUPS", str(tmp_path / "cgroups"))
    monkeypatch.setattr(machine, "_MEMBERSHIP", str(make(membership.encode(), "membership")))
    monkeypatch.setattr(machine, "_quota", (0, -1e9))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert machine.available_memory() == 1_000_000
    for threads in (False, True):
        ba.lines(make(DATA)).count(threads=threads, stats=(stats := ba.ScanStats()))
        assert len(stats.workers) == 1
    assert in_a_worker(tmp_path / "input", lambda: os.environ["OMP_NUM_THREADS"]) == "1"


def test_a_replacement_is_like_the_others(make, tmp_path, caplog):
    def fn(batch):
        logging.getLogger("job").info("called")
        return die() if first_time(tmp_path / "died") else 1

    caplog.set_level(logging.INFO)
    assert ba.lines(make(b"a")).reduce(fn, max) == 1
    assert caplog.messages == ["called"] * 2


def test_a_scripts_classes_come_back(make):
    code = """
        import dataclasses, functools, typing

        @dataclasses.dataclass(slots=True)
        class Slotted:
            number: int

        @dataclasses.dataclass(slots=True, frozen=True)
        class Frozen:
            number: int

        class ByHand:
            __slots__ = ("number", "__hidden", "__weakref__")
            def __init__(self, number):
                self.number = self.__hidden = number

        class Derived(ByHand):
            @functools.cached_property
            def double(self):
                return 2 * self.number

        class Row(typing.NamedTuple):
            number: int

        for kind in (Slotted, Frozen, ByHand, Derived, Row):
            found = list(ba.lines(sys.argv[1]).each(int).each(kind))
            assert [(type(record), record.number) for record in found] == [(kind, 1), (kind, 2)]
    """
    assert run_python(code, make(b"1\n2\n")) == ""


def test_a_struct_that_cannot_be_imported_is_copied(make):
    event = msgspec.defstruct("Event", [("level", int, 0)])
    source = ba.lines(make(b'{"level": 3}')).each(lambda line: msgspec.json.decode(line, type=event))
    assert list(source) == [event(3)]


def test_a_touched_module_is_not_said_to_be_surely_edited(make, tmp_path, monkeypatch):
    path = make(b"def fn(line): return 1\n", "touched.py")
    monkeypatch.syspath_prepend(tmp_path)
    source = ba.lines(path).each(__import__("touched").fn)
    time.sleep(0.02)
    os.utime(path)
    try:
        with pytest.warns(ba.FormatWarning, match="or only touched.* Restart, or reload it and its importers"):
            source.count(workers=1)
    finally:
        del sys.modules["touched"]
