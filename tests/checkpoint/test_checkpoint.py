import functools
import gzip
import operator
import os
import re
import shutil
import signal
from collections import Counter

import numpy as np
import pytest

import blockalloc as ba
from blockalloc.checkpoint.fingerprint import fingerprint

from support import DATA as TEST_DATA
from support import log_call, numbered, run_python, start_python, total

COUNT = 200_000
DATA = numbered(COUNT)
SUM = sum(range(COUNT))
FAILS_AT = 1_200_000


def fragile(batch):
    """Fails while a file named `broken` lies beside the input, and logs the bytes that it is given."""
    folder = os.path.dirname(batch.path)
    if batch.start <= FAILS_AT < batch.stop and os.path.exists(f"{folder}/broken"):
        raise RuntimeError("broken")
    log_call(f"{folder}/scanned", f"{len(batch.buffer)} ")
    return total(batch)


def interrupt(path, fn=fragile, **options):
    """Leave a checkpoint beside the input, and return its path."""
    (broken := path.with_name("broken")).touch()
    with pytest.raises(RuntimeError, match="broken"):
        ba.lines(path).reduce(
            fn, operator.add, checkpoint=path.with_name("state"), batch_bytes=50_000, **{"workers": 0, **options}
        )
    broken.unlink()
    path.with_name("scanned").write_text("")
    return path.with_name("state")


def scanned(folder):
    return sum(map(int, (folder / "scanned").read_text().split()))


@pytest.mark.parametrize("packing", [bytes, gzip.compress])
@pytest.mark.parametrize(("before", "after"), [(0, 3), (2, 0)])
def test_resume_after_an_exception(make, tmp_path, packing, before, after):
    state = interrupt(path := make(packing(DATA)), workers=before)
    assert state.stat().st_mode & 0o777 == 0o600
    assert ba.lines(path).reduce(fragile, operator.add, 5, checkpoint=state, workers=after) == SUM + 5
    assert scanned(tmp_path) < len(DATA) - (0 if before else FAILS_AT - 50_000)  # a second worker may be anywhere
    assert sorted(os.listdir(tmp_path)) == ["input", "scanned"]


KILLED = """
    import operator
    from blockalloc.checkpoint import saving
    saving._SAVE_SECONDS = 0.02
    saves, system_call = [], getattr(os, sys.argv[3])
    def killing(*args):
        saves.append(None)
        return os.kill(os.getpid(), 9) if len(saves) == int(sys.argv[4]) else system_call(*args)
    setattr(os, sys.argv[3], killing)
    words = {"a", "b", "c"}
    def fn(batch):
        time.sleep(0.02)
        return sum(int(line) for line in batch if line not in words)
    stats = ba.ScanStats()
    options = dict(checkpoint=sys.argv[2], batch_bytes=20_000, stats=stats, workers=2)
    print(ba.lines(sys.argv[1]).reduce(fn, operator.add, **options))
    print(sum(worker.bytes for worker in stats.workers))
"""


@pytest.mark.parametrize(("system_call", "nth"), [("replace", 2), ("fsync", 3), ("fsync", 4)])
@pytest.mark.long
def test_killed_in_the_middle_of_a_save(make, tmp_path, system_call, nth):
    arguments = make(DATA), tmp_path / "state", system_call
    run_python(KILLED, *arguments, nth, returncode=-signal.SIGKILL)
    answer, rescanned = map(int, run_python(KILLED, *arguments, 0).split())
    assert answer == SUM
    assert rescanned < len(DATA)
    assert os.listdir(tmp_path) == ["input"]


def flip_a_bit(path, state):
    data = bytearray(state.read_bytes())
    data[-3] ^= 1
    state.write_bytes(data)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda path, state: path.write_bytes(DATA + b"1\n"), ba.FileChangedError, "input has changed"),
        (lambda path, state: os.utime(path, (1, 1)), ba.FileChangedError, "input has changed"),
        (flip_a_bit, ba.FormatError, "corrupt"),
        (lambda path, state: os.truncate(state, 100), ba.FormatError, "corrupt"),
        (lambda path, state: state.write_bytes(b"precious\n"), ba.FormatError, "not a blockalloc checkpoint"),
        (lambda path, state: state.write_bytes(b"blockalloc checkpoint 4\n"), ba.FormatError, "version 4, but"),
    ],
)
def test_refusals_leave_the_file_as_it_is(make, change, error, words):
    state = interrupt(path := make(DATA))
    change(path, state)
    before = state.read_bytes()
    with pytest.raises(error, match=words) as raised:
        ba.lines(path).reduce(fragile, operator.add, checkpoint=state)
    assert isinstance(raised.value, ba.CheckpointRefusedError)
    assert state.read_bytes() == before


def test_another_scan_is_refused_until_a_key_vouches_for_it(make, tmp_path):
    state = interrupt(path := make(DATA))
    before = state.read_bytes()
    for words, attempt in {
        "functions have changed.*`fn.*checkpoint_key": lambda: ba.lines(path).reduce(
            total, operator.add, checkpoint=state
        ),
        "`combine`": lambda: ba.lines(path).reduce(fragile, max, checkpoint=state),
        "skip=1": lambda: ba.lines(path, skip=1).reduce(fragile, operator.add, checkpoint=state, checkpoint_key=1),
        "is for reduce": lambda: ba.lines(path).write(tmp_path / "out", fragile, checkpoint=state),
    }.items():
        with pytest.raises(ba.BlockallocError, match=words):
            attempt()
    assert state.read_bytes() == before
    assert ba.lines(path).reduce(total, operator.add, checkpoint=state, checkpoint_key="mended") == SUM


def test_keys_must_agree(make):
    state = interrupt(path := make(DATA), checkpoint_key="v1")
    for key in ("v2", None):
        with pytest.raises(ba.BlockallocError, match="another checkpoint_key"):
            ba.lines(path).reduce(fragile, operator.add, checkpoint=state, checkpoint_key=key)
    assert ba.lines(path).reduce(total, operator.add, checkpoint=state, checkpoint_key="v1") == SUM


def test_a_cache_that_the_scan_fills_is_not_a_change(make):
    seen = []

    def fn(batch):
        seen.append(batch.start)
        return fragile(batch)

    state = interrupt(path := make(DATA), fn)
    assert ba.lines(path).reduce(fn, operator.add, checkpoint=state) == SUM


def test_a_counter_on_a_callable_does_not_hide_its_settings(make):
    class Scaled:
        def __init__(self, scale):
            self.scale, self.calls = scale, 0

        def __call__(self, batch):
            self.calls += 1
            return self.scale * fragile(batch)

    state = interrupt(path := make(DATA), Scaled(1))
    with pytest.raises(ba.BlockallocError, match=r"fn\.scale"):
        ba.lines(path).reduce(Scaled(2), operator.add, checkpoint=state)
    assert ba.lines(path).reduce(Scaled(1), operator.add, checkpoint=state) == SUM


def test_checkpoint_inside_the_scanned_folder(make, tmp_path):
    interrupt(make(DATA)).with_name("scanned").unlink()
    assert ba.lines(tmp_path).reduce(total, operator.add, checkpoint=tmp_path / "state", checkpoint_key=1) == SUM


@pytest.mark.parametrize(
    "source",
    [
        "def fn(b):\n import helper\n return helper.K",
        "def fn(b):\n from package import module\n return module.K",
        "import package.module\ndef fn(b): return package.module.K",
        "class C:\n @classmethod\n def k(c): return {k}\nfn = lambda b: C.k()",
        "class C:\n @functools.cached_property\n def k(c): return {k}\nfn = lambda b: C().k",
        "class C:\n def __getitem__(c, i): return {k}\nfn = lambda b: C()[0]",
        "@dataclasses.dataclass(slots=True)\nclass C: k: int\nc = C({k})\nfn = lambda b: c",
        "import numpy\nv = numpy.vectorize(lambda x: {k})\nfn = lambda b: v",
        "v = collections.defaultdict(lambda: {k}), {{'a', 'b', 'c'}}, os.environ, sys.stdout\nfn = lambda b: v",
        "v = struct.Struct('{k}I'), threading.Lock(), logging.getLogger('x')\nfn = lambda b: v",
        "v = ipaddress.ip_network('{k}.0.0.0/8')\nfn = lambda b: v",
        "v = configparser.ConfigParser(); v['a'] = dict(k={k})\nfn = lambda b: v",
        "v = pathlib.Path('{k}'), datetime.date(2020, 1, 1), decimal.Decimal(1)\nfn = lambda b: v",
        "@functools.cache\ndef k(): return {k}\nfn = lambda b: k()",
    ],
    ids=range(14),
)
@pytest.mark.long
def test_fingerprint_changes_with_the_program_and_not_with_the_process(make, tmp_path, source):
    def digests(k):
        for name in ("helper.py", "package/module.py"):
            make(b"K = %d" % k, name)
        imports = "collections, configparser, dataclasses, datetime, decimal, functools, ipaddress, logging, pathlib"
        header = f"import {imports}, struct, threading; sys.path.append('.'); sys.dont_write_bytecode = True\n"
        footer = "\nfrom blockalloc.checkpoint.fingerprint import fingerprint; print(fingerprint(dict(fn=fn)))"
        return run_python(
            header + source.format(k=k) + footer, cwd=tmp_path, env=os.environ | {"X": os.urandom(4).hex()}
        )

    assert digests(1) == digests(1) != digests(2)


def test_second_scan_is_refused(make, tmp_path):
    code = """
        fn = lambda batch: print(flush=True) or time.sleep(60)
        ba.lines(sys.argv[1]).reduce(fn, max, checkpoint=sys.argv[2], workers=0)
    """
    with start_python(code, path := make(DATA), tmp_path / "state") as other:
        try:
            other.stdout.readline()
            with pytest.raises(ba.BlockallocError, match="in use"):
                ba.lines(path).reduce(total, max, checkpoint=tmp_path / "state")
        finally:
            other.kill()
    assert ba.lines(path).reduce(total, operator.add, checkpoint=tmp_path / "state") == SUM
    assert os.listdir(tmp_path) == ["input"]


def test_failure_before_any_progress_leaves_nothing_in_the_way(make, tmp_path):
    source = ba.lines(make(DATA))
    with pytest.raises(ZeroDivisionError):
        source.reduce(lambda batch: 1 / 0, max, checkpoint=tmp_path / "state")
    with pytest.raises(ZeroDivisionError):
        source.reduce(lambda batch: 1 / 0, max, checkpoint=tmp_path / "new" / "folder" / "state")
    assert os.listdir(tmp_path) == ["input"]


def test_fingerprint_sees_what_decides_a_result():
    def closing_over(value):
        return lambda batch: value

    class Above:
        def __init__(self, limit):
            self.limit = limit

        def __call__(self, batch):
            return self.limit

    def variants():
        values = [1, 2, "1", [1], {1}, {1: 2}, {1: 3}, np.arange(3), np.arange(4), re.compile("a").search]
        values += [re.compile("b").search, total, fragile, operator.itemgetter(0), operator.itemgetter(1), Counter]
        others = [Above(1), Above(2), functools.partial(max, 1), functools.partial(max, 2), np.add, np.maximum]
        return [*map(closing_over, values), *others, lambda batch: 1, lambda batch: 2, lambda batch, scale=3: 2]

    prints = [repr(fingerprint({"fn": fn})) for fn in variants()]
    assert len(set(prints)) == len(prints)
    assert prints == [repr(fingerprint({"fn": fn})) for fn in variants()]


def test_version_1_fixture_resumes(make, tmp_path):
    os.utime(path := make(DATA), ns=(10**18, 10**18))
    shutil.copy(TEST_DATA / "release-05df1b5" / "reduce-v1.checkpoint", state := tmp_path / "state")
    result = ba.lines(path).reduce(
        lambda batch: Counter(total=total(batch), after=batch.count()), ba.merge, checkpoint=state, checkpoint_key="v1"
    )
    assert result["total"] == SUM
    assert 0 < result["before"] == COUNT - result["after"]
