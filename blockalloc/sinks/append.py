"""What `write` adds to the file sink: from whatever a function returns to bytes, with nothing between them."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from blockalloc.formats.pieces import Whole

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

Output: TypeAlias = "ReadableBuffer | str | Iterable[ReadableBuffer | str | None] | None"


def one_piece(fn: Callable[[Any], Output], batch: Any) -> list[Whole]:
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
    """Its bytes; None if `value` is not a single piece of output."""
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
