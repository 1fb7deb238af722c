"""A program written against a release keeps working."""

import json
import operator
import subprocess
import sys

import pytest

import blockalloc as ba

from support import DATA
from surface import describe

RELEASES = {
    name: json.loads((DATA / f"release-{name}" / "surface.json").read_text()) for name in ("05df1b5", "f031abd")
}
ADDED_SINCE = {
    *("items", "Source.flat_map", "Source.each_batch", "ScanStats.steps", "BadRecord.step"),
    *("Source.sort", "Source.shuffle", "Source.unique", "Source.group_by", "ScanStats.spilled"),
    *("parquet", "Batch.arrow", "CheckpointRefusedError"),
    *("files", "webdataset", "warc", "json", "File", "WarcRecord"),
    *(
        f"CheckpointRefusedError is a {base}"
        for base in ("BlockallocError", "ValueError", "Exception", "BaseException")
    ),
}

# The options are keywords that no signature shows. Each has its default, then another value.
SHARE = {
    "batch_bytes": (None, 9),
    "schedule": (None, ba.Schedule.fixed(1)),
    "steal": (True, False),
    "sync": (None, False),
}
LOCAL = SHARE | {
    "workers": (None, 1),
    "threads": (False, True),
    "init": (None, int),
    "progress": (False, max),
    "retries": (2, 0),
    "stats": (None, ba.ScanStats()),
    "on_error": ("raise", "skip"),
}
KILLING = {"timeout": (None, 60), "worker_memory": (None, 2**32)}  # not with threads
CHECKPOINT = {"checkpoint": (None, "state"), "checkpoint_key": (None, "key")}
CLIENT = {"client": (None, None)}


def accepts_every_call(released, current):
    def positional(parameters):
        return [parameter for parameter in parameters if "POSITIONAL" in parameter[1]]

    in_place = positional(current)[: len(positional(released))] == positional(released)
    added = [parameter for parameter in current if parameter not in released]
    optional = all(len(parameter) == 3 or parameter[1].startswith("VAR_") for parameter in added)
    return in_place and optional and all(parameter in current for parameter in released)


@pytest.mark.parametrize("release", RELEASES)
def test_names_parameters_and_defaults(release):
    current, released = describe(), RELEASES[release]
    assert current.keys() >= released.keys()
    inspectable = [name for name, parameters in released.items() if parameters is not None]
    assert [name for name in inspectable if not accepts_every_call(released[name], current[name])] == []


def test_nothing_else_has_become_public():
    assert describe().keys() - RELEASES["f031abd"].keys() == ADDED_SINCE


@pytest.mark.parametrize(
    ("run", "options"),
    [
        (lambda source, **options: source.reduce(ba.Batch.count, operator.add, **options), LOCAL | CHECKPOINT | CLIENT),
        (lambda source, **options: sum(source.map(ba.Batch.count, **options)), LOCAL | CLIENT),
        (
            lambda source, **options: source.write("out", list, **options) or sum(ba.lines("out").map(ba.Batch.count)),
            LOCAL | CHECKPOINT,
        ),
        (lambda source, **options: len(dict(source.aggregate(dict.fromkeys, max, **options))), LOCAL),
        (lambda source, **options: sum(map(ba.Batch.count, source.share(**options))), SHARE),
        (lambda source, **options: source.count(**options), LOCAL | CHECKPOINT | CLIENT),
        (lambda source, **options: len(list(source.iter(**options))), LOCAL | CLIENT),
        (lambda source, **options: source.save("out", **options)["out"], LOCAL | CHECKPOINT),
    ],
    ids=["reduce", "map", "write", "aggregate", "share", "count", "iter", "save"],
)
def test_options(make, tmp_path, monkeypatch, run, options):
    monkeypatch.chdir(tmp_path)
    source = ba.lines(make(b"a\nb\nc\n"))
    defaults = {name: default for name, (default, _) in (LOCAL | KILLING | CHECKPOINT | CLIENT).items()}
    assert run(source, **defaults) == 3  # every method takes every option at its default
    assert run(source, **{name: other for name, (_, other) in options.items()}) == 3
    if "workers" in options:
        assert run(source, **{name: other for name, (_, other) in KILLING.items()}) == 3


def test_parameters_of_compiled_constructors():
    table = ba.SyncScanTable()
    with ba.ParallelScan(nblocks=9, schedule=ba.Schedule.fixed(size=2), steal=True, sync=table, key=1, name="n"):
        assert ba.ParallelScan.attach(name="n").worker().next_chunk(limit=None) == range(2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("count input input", "6"),
        ("count input --match a -j 1 --stats --plot scan.png", "1"),
        ("count input --jobs 0", "3"),
        *((f"plan 1G --schedule {name}", f"Schedule.{name}") for name in ("fixed", "ramp", "guided", "static")),
        ("plan input", "Schedule.postgres"),
        ("evict input input", ""),
        ("head input", "c"),
        ("head input input -n 1 --format lines", "a"),
        ("count input --format csv", "2"),
    ],
)
def test_command_line(make, tmp_path, arguments, words):
    make(b"a\nb\nc\n")
    command = [sys.executable, "-Pm", "blockalloc", *arguments.split()]
    assert words in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
