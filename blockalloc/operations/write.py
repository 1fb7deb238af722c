"""Source.write. Only the caller appends, so no worker's death can leave a hole."""

import contextlib
import functools
import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from blockalloc.checkpoint import Checkpoint, open_checkpoint
from blockalloc.engine import driver
from blockalloc.engine.options import Settings
from blockalloc.errors import FileChangedError
from blockalloc.formats.fileplan import FilePlan
from blockalloc.operations.map import each_batch
from blockalloc.storage.staged import StagedFile, sweep_beside, sync_folder
from blockalloc.storage.writer import ParallelWriter, make_durable, resume_writer

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

Output: TypeAlias = "ReadableBuffer | str | Iterable[ReadableBuffer | str | None] | None"


def write(plan: FilePlan, path: str, fn: Callable[[Any], Output], ordered: bool, settings: Settings) -> None:
    target = os.path.realpath(path)
    if target == settings.checkpoint:
        raise ValueError(f"the checkpoint and the output are both {path}; give the checkpoint a path of its own")
    work = each_batch(functools.partial(_bytes_from, fn), ordered)
    operation = f"write({os.path.basename(target)!r}, ordered={bool(ordered)})"
    _refuse_own_input(plan, path)
    with open_checkpoint(plan, settings, operation, {"fn": fn}) as checkpoint:
        if settings.checkpoint is None:
            writer, name = ParallelWriter(path), ""
        elif _was_published(checkpoint, target):
            return
        else:
            name = checkpoint.state["name"] if checkpoint.state else _kept_name(settings.checkpoint, target)
            writer = _resume(checkpoint, path, name)

        def snapshot() -> dict[str, Any]:
            return {"name": name, "length": make_durable(writer, appender)}

        try:
            with writer, writer.appender() as appender:
                with contextlib.closing(driver.run(plan, work, settings, checkpoint.start)) as reports:
                    for report in checkpoint.follow(reports, snapshot):
                        for data in report.values():
                            appender.write(data)
                if name:
                    checkpoint.record(snapshot())  # so that a kill just after publishing is recognised
        except BaseException:
            if name and checkpoint.state is None:
                os.unlink(os.path.join(os.path.dirname(target), name))
            raise


def _refuse_own_input(plan: FilePlan, path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        found = os.stat(path)
        if plan.has_file(found.st_dev, found.st_ino):
            raise ValueError(f"the output {path} is one of the scan's inputs; write to a path outside them")


def _kept_name(checkpoint: str, target: str) -> str:
    """The same on each try, so that starting again overwrites the abandoned output."""
    return f".blockalloc-{zlib.crc32(os.fsencode(checkpoint)):08x}{zlib.crc32(os.fsencode(target)):08x}.partial"


def _size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.exists(path) else None


def _was_published(checkpoint: Checkpoint, target: str) -> bool:
    if checkpoint.start.gaps or not checkpoint.state:
        return False
    partial = os.path.join(os.path.dirname(target), checkpoint.state["name"])
    return _size(partial) is None and _size(target) == checkpoint.state["length"]


def _resume(checkpoint: Checkpoint, path: str, name: str) -> ParallelWriter:
    length = checkpoint.state["length"] if checkpoint.state else 0
    partial = os.path.join(os.path.dirname(os.path.realpath(path)), name)
    if (_size(partial) or 0) < length:
        raise FileChangedError(
            f"the checkpoint counts on {length} bytes of unfinished output in {partial}, which is missing or shorter; "
            "delete the checkpoint to start again"
        )
    sweep_beside(path)
    writer = resume_writer(StagedFile(path, kept_name=name), length)
    sync_folder(partial)
    return writer


def _bytes_from(fn: Callable[[Any], Output], batch: Any) -> bytes:
    result = fn(batch)
    if (data := _as_bytes(result)) is not None:
        return data
    if not isinstance(result, Iterable) or isinstance(result, Mapping):
        raise _not_writable(result)
    items: list[Any] = result if isinstance(result, list) else list(result)
    kinds = set(map(type, items))
    if kinds <= {bytes, bytearray}:
        return b"".join(items)
    if kinds == {str}:
        return "".join(items).encode()
    pieces = []
    for item in items:
        if (data := _as_bytes(item)) is None:
            raise _not_writable(item)
        pieces.append(data)
    return b"".join(pieces)


def _as_bytes(value: Any) -> bytes | None:
    """None if `value` is not a single piece of output."""
    if value is None:
        return b""
    if type(value) is bytes:
        return value
    if isinstance(value, str):
        return value.encode()
    dtype = getattr(value, "dtype", None)
    if getattr(dtype, "hasobject", False) or getattr(dtype, "kind", "") == "U":  # its buffer is addresses, or UTF-32
        return None
    if getattr(dtype, "kind", "") in ("M", "m", "V") and hasattr(value, "tobytes"):  # dates export no buffer
        return bytes(value.tobytes())
    try:
        return memoryview(value).tobytes()
    except TypeError:
        return None


def _not_writable(value: object) -> TypeError:
    return TypeError(
        f"write() cannot write {type(value).__name__}; fn must return bytes or another buffer, a str, an iterable of "
        "those, or None"
    )
