"""A program written against a release keeps working."""

import json
import operator
import subprocess
import sys

import pytest

import blockalloc as ba

from support import DATA
from surface import describe

RELEASED = json.loads((DATA / "release-0.1" / "surface.json").read_text())
ADDED_SINCE = {
    "jsonl",
    "BadRecord",
    *(f"BadRecord.{name}" for name in ("path", "offset", "line", "data", "error")),
    *(f"Source.{name}" for name in ("each", "filter", "iter", "__iter__", "count", "head", "save", "shard")),
    "Batch.sep",
    "FormatWarning",
    *(f"FormatWarning is a {base}" for base in ("UserWarning", "Warning", "Exception", "BaseException")),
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
}
CHECKPOINT = {"checkpoint": (None, "state"), "checkpoint_key": (None, "key")}
CLIENT = {"client": (None, None)}


def accepts_every_call(released, current):
    def positional(parameters):
        return [parameter for parameter in parameters if "POSITIONAL" in parameter[1]]

    in_place = positional(current)[: len(positional(released))] == positional(released)
    added = [parameter for parameter in current if parameter not in released]
    optional = all(len(parameter) == 3 or parameter[1].startswith("VAR_") for parameter in added)
    return in_place and optional and all(parameter in current for parameter in released)


def test_names_parameters_and_defaults():
    current = describe()
    assert current.keys() - ADDED_SINCE == RELEASED.keys()
    inspectable = [name for name, parameters in RELEASED.items() if parameters is not None]
    assert [name for name in inspectable if not accepts_every_call(RELEASED[name], current[name])] == []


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
    ],
    ids=["reduce", "map", "write", "aggregate", "share"],
)
def test_options(make, tmp_path, monkeypatch, run, options):
    monkeypatch.chdir(tmp_path)
    source = ba.lines(make(b"a\nb\nc\n"))
    defaults = {name: default for name, (default, _) in (LOCAL | CHECKPOINT | CLIENT).items()}
    assert run(source, **defaults) == 3  # every method takes every option at its default
    assert run(source, **{name: other for name, (_, other) in options.items()}) == 3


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
    ],
)
def test_command_line(make, tmp_path, arguments, words):
    make(b"a\nb\nc\n")
    command = [sys.executable, "-Pm", "blockalloc", *arguments.split()]
    assert words in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
