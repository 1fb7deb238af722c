"""Prints reference.md, from the docstrings. `make docs` runs it, and a test fails if the page is out of date."""

import ast
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import blockalloc as ba
from blockalloc import reference
from blockalloc.api import options
from blockalloc.api.share import SharedSource
from blockalloc.api.stats import WorkerStats
from blockalloc.io.append.appender import Appender
from blockalloc.io.spill.tapes import Tape

SECTIONS = {
    "Sources": [
        *("lines", "jsonl", "json", "csv", "parquet", "files", "webdataset", "warc"),
        *("records", "npy", "blocks", "items", "Source"),
    ],
    "Batches and records": ["Batch", "File", "WarcRecord", "BadRecord", "merge", "ScanStats", "evict"],
    "The allocator": ["ParallelScan", "Worker", "Schedule", "SyncScanTable", "plan_workers"],
    "Appending and spilling": ["ParallelWriter", "TapeSet"],
    "Errors": [
        "BlockallocError",
        "FormatError",
        "FileChangedError",
        "CheckpointRefusedError",
        "WorkerLostError",
        "StaleHandleError",
        "FormatWarning",
    ],
}
# What a method returns, although it has no public name.
RETURNED = {"Source": SharedSource, "ScanStats": WorkerStats, "ParallelWriter": Appender, "TapeSet": Tape}
NOT_CONSTRUCTED = (
    ba.Source,
    ba.Batch,
    ba.BadRecord,
    ba.File,
    ba.WarcRecord,
    ba.Worker,
    ba.Schedule,
    *RETURNED.values(),
)
OPTION_GROUPS = {
    "For every scan but `head`": options.ShareOptions,
    "For all but `share`": options.ScanOptions,
    "For all but `share` and `aggregate`": options.MapOptions,
    "For `reduce`, `count`, `save` and `write`": options.ReduceOptions,
}


def arguments(function: Any) -> str:
    """Without annotations, which an editor shows."""
    if function is ba.ParallelScan:  # a compiled class has no signature, but its stub does
        stub = ast.parse(Path(inspect.getfile(options)).parents[1].joinpath("allocator/scan.pyi").read_text())
        (init,) = (node.args for node in ast.walk(stub) if getattr(node, "name", "") == "__init__")
        for argument in (*init.args, *init.kwonlyargs):
            argument.annotation = None
        return f"({ast.unparse(init).removeprefix('self, ')})"
    signature = inspect.signature(function) if function is not ba.SyncScanTable else inspect.Signature()
    bare = [p.replace(annotation=p.empty) for name, p in signature.parameters.items() if name not in ("self", "cls")]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def attribute_docs(kind: type) -> Iterator[tuple[str, str]]:
    """The strings that follow its attributes' annotations."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(kind)))
    except (OSError, TypeError):  # it is compiled
        return
    for node in ast.walk(tree):
        for before, after in itertools.pairwise(node.body if isinstance(node, ast.ClassDef | ast.FunctionDef) else ()):
            if isinstance(before, ast.Assign | ast.AnnAssign) and isinstance(getattr(after, "value", 0), ast.Constant):
                target = before.target if isinstance(before, ast.AnnAssign) else before.targets[0]
                if isinstance(after, ast.Expr):
                    yield ast.unparse(target).removeprefix("self."), one_line(after.value.value)


def one_line(text: str) -> str:
    return " ".join(text.split())


def doc(value: Any) -> str:
    return re.sub(r"\A\w+\(.*\)\n--\n\n", "", inspect.cleandoc(value.__doc__ or "")).replace("``", "`")


def describe(name: str, value: Any) -> Iterator[str]:
    yield f"### {name}"
    if not inspect.isclass(value) or not (value in NOT_CONSTRUCTED or issubclass(value, BaseException)):
        yield f"`ba.{name}{arguments(value)}`"
    yield doc(value)
    if not inspect.isclass(value):
        return
    notes = dict(attribute_docs(value))
    members = {key: getattr(value, key) for key in vars(value) if key[0] != "_" and key not in notes}
    members = {key: member for key, member in members.items() if doc(member) and not doc(member).startswith("Alias")}
    notes |= {key: one_line(doc(member)) for key, member in members.items() if not callable(member)}
    if notes:
        yield "\n".join(f"- `{key}`: {text}" for key, text in notes.items())
    for key, member in members.items():
        if callable(member):
            yield f"#### {name}.{key}\n\n`{key}{arguments(member)}`\n\n{doc(member)}"


def page() -> Iterator[str]:
    assert sorted(itertools.chain(*SECTIONS.values())) == sorted(ba.__all__)
    yield "# Reference\n\n<!-- Made from the docstrings by `make docs`; edit those. -->"
    yield "Every public name, after `import blockalloc as ba`. Everything else is private."
    for title, names in SECTIONS.items():
        yield f"## {title}"
        for name in names:
            yield from describe(name, getattr(ba, name))
            if name in RETURNED:
                yield from describe(RETURNED[name].__name__, RETURNED[name])
        if title == "Sources":
            yield "## Options"
            for group, kind in OPTION_GROUPS.items():
                defaults = options.Settings()
                yield f"### {group}"
                yield "\n".join(f"- `{key}={getattr(defaults, key)!r}`: {text}" for key, text in attribute_docs(kind))
    yield "## The oracle and the compiled handle"
    yield f"`blockalloc.reference`: {doc(reference)}"
    yield "`blockalloc/handle.pxd` is described with [the allocator](allocator.md#from-cython-and-numba)."


if __name__ == "__main__":
    print("\n\n".join(page()))
