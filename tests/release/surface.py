"""Describes the public surface. `python surface.py` prints it, to be kept in tests/data when a release is made."""

import inspect
import io
import json
import tempfile
from pathlib import Path

import blockalloc as ba
from blockalloc import reference

CONSTRUCTED_BY_US = ("Source", "Batch", "BadRecord")


def parameters(value):
    """Each as [name, kind, default], where a required one has no default. None if it has no signature."""
    try:
        found = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])] for p in found]


def members(value):
    protocols = ("__iter__", "__next__", "__enter__", "__exit__")
    names = (name for name in dir(value) if not name.startswith("_") or name in protocols)
    inherited = {
        name for base in (Exception, tuple, io.BufferedIOBase) if isinstance(value, base) for name in dir(base)
    }
    return [name for name in names if name not in inherited or name in vars(type(value))]


def instances(folder):
    """An object of each type that a user can get hold of, exported or not."""
    (path := folder / "input").write_bytes(b"a\n")
    source, stats, scan, tapes = ba.lines(path), ba.ScanStats(), ba.ParallelScan(1), ba.TapeSet()
    (batch,) = source.map(lambda batch: batch, workers=0, stats=stats)
    ba.jsonl(path).count(on_error=(rejected := []).append, workers=0)
    with ba.ParallelWriter(folder / "out") as writer, writer.appender() as appender, source.share() as shared:
        oracle = reference.ParallelScan(1)
        return {
            "Source": source,
            "Batch": batch,
            "BadRecord": rejected[0],
            "ScanStats": stats,
            "ScanStats.workers[0]": stats.workers[0],
            "Source.share()": shared,
            "Schedule": ba.Schedule.postgres(),
            "ParallelScan": scan,
            "Worker": scan.worker(),
            "Worker.ctypes": scan.worker().ctypes,
            "SyncScanTable": ba.SyncScanTable(),
            "ParallelWriter": writer,
            "ParallelWriter.appender()": appender,
            "TapeSet": tapes,
            "TapeSet.create()": tapes.create(),
            "reference.ParallelScan": oracle,
            "reference.ParallelScan.worker()": oracle.worker(),
            "reference.SyncScanTable": reference.SyncScanTable(),
        }


def describe():
    """Each public name, with its parameters if it can be called, or with its bases if it is an exception."""
    surface = {}
    for prefix, module in (("", ba), ("reference.", reference)):
        for name in module.__all__:
            value = getattr(module, name)
            surface[prefix + name] = None if name in CONSTRUCTED_BY_US else parameters(value)
            if isinstance(value, type) and issubclass(value, BaseException):
                surface |= {f"{name} is a {base.__name__}": None for base in value.__mro__[1:-1]}
    with tempfile.TemporaryDirectory() as folder:
        for label, value in instances(Path(folder)).items():
            for name in members(value):
                surface[f"{label}.{name}"] = parameters(getattr(type(value), name, None))
    return surface


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(value)}" for name, value in describe().items()) + "\n}")
