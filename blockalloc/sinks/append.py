"""Source.write."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from blockalloc.core.errors import FormatWarning
from blockalloc.core.notices import warn_user
from blockalloc.formats.filescan import FileScan
from blockalloc.formats.pieces import Whole
from blockalloc.io.codecs import codec_for_name, detect_codec, named_codec
from blockalloc.io.listing.inputs import Inputs
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.files.sink import Request, check_shard_bytes, template_for, write_files
from blockalloc.sinks.files.tops import Tops

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

Output: TypeAlias = "ReadableBuffer | str | Iterable[ReadableBuffer | str | None] | None"


def write(
    inputs: Inputs,
    scan_for: Callable[[Inputs], FileScan],
    path: str,
    fn: Callable[[Any], Output],
    ordered: bool,
    compression: str | None,
    shard_bytes: int | None,
    settings: Settings,
) -> None:
    literal = compression is None and shard_bytes is None  # as in release 0.1, a brace is then just a brace
    codec, template = (
        None if compression is None else named_codec(compression).name,
        template_for(path, literal, inputs, settings),
    )
    shard_bytes = check_shard_bytes(template, shard_bytes)
    if "key" in template.fields:
        raise ValueError("write() has no records to take a {key} from; use save() with `by`")
    if literal and re.search(r"\{shard(:\w*)?\}", path):
        warn_user(
            f"{template.path} is written as one file of just that name; pass `shard_bytes` to get shards", FormatWarning
        )
    extras = "" if literal else f", {compression=}, {shard_bytes=}"
    operation = f"write({str(template)!r}, ordered={bool(ordered)}{extras})"

    def prepare(scan: FileScan) -> tuple[Callable[[Any], Any], Tops]:
        return functools.partial(_one_piece, fn), Tops()

    request = Request(operation, {"fn": fn}, template, codec, shard_bytes, ordered, False, inputs, scan_for, prepare)
    written = write_files(request, settings)
    if written and not template.url and (named := codec_for_name(path)) and named.name != codec:
        with contextlib.suppress(OSError), open(first := next(iter(written)), "rb") as file:
            if detect_codec(file.read(16)) is not named:
                remedy = f"pass `compression`={named.name!r}, or use save()"
                warn_user(f"{first} is not {named.name} data, whatever its name says; {remedy}", FormatWarning)


def _one_piece(fn: Callable[[Any], Output], batch: Any) -> list[Whole]:
    return [Whole(data)] if (data := _bytes_from(fn, batch)) else []


def _bytes_from(fn: Callable[[Any], Output], batch: Any) -> bytes | memoryview:
    result = fn(batch)
    if type(result) is memoryview and result.readonly and result.format == "B" and result.strides == (1,):
        return result
    if (data := _as_bytes(result)) is not None:
        return data
    if not isinstance(result, Iterable) or isinstance(result, Mapping) or hasattr(result, "columns"):
        raise _not_writable(result)
    items: Any = result
    if not isinstance(result, list):  # a generator may fill one buffer again and again
        items = [item if type(item) is bytes or type(item) is str else _copied(item) for item in result]
    kinds = set(map(type, items))
    if kinds <= {bytes, bytearray}:
        return b"".join(items)
    if kinds == {str}:
        return "".join(items).encode()
    return b"".join(map(_copied, items))


def _copied(item: Any) -> bytes:
    if (data := _as_bytes(item)) is None:
        raise _not_writable(item)
    return data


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
