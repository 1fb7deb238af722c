"""From Python's values to Arrow arrays that hold exactly those. pyarrow's own inference changes some silently."""

import datetime
import decimal
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from blockalloc.formats.batch import Column
from blockalloc.formats.parquet.casts import Misfit, Path, conform, is_list
from blockalloc.formats.parquet.cells import (
    buffers_of,
    columns_of,
    integers_in,
    items_of,
    offsets_of,
    types_of,
    validity_of,
)
from blockalloc.formats.parquet.schemas import (
    AS_DECIMAL,
    MOST_COLUMNS,
    NO_INTEGER_TYPE,
    common_type,
    decimal_type,
    ranges_of,
)
from blockalloc.formats.writer import fields_of

MOST_DEPTH = 32
_SIMPLE = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_PLAIN = frozenset([*_SIMPLE, datetime.date, dict, list, decimal.Decimal, uuid.UUID, type(None)])
_BASES: Any = (str, str.__str__), (bytes, bytes.__bytes__), (int, int.__int__), (float, float.__float__)
_TEMPORAL = datetime.datetime, datetime.time, datetime.timedelta


def array_of(values: list[Any], wanted: pa.DataType | None, path: Path = ()) -> pa.Array:
    """Of the type that the values have. `wanted` only settles maps, large ints and mixtures."""
    if len(path) > MOST_DEPTH:
        raise Misfit(path[:1], f"nests more than {MOST_DEPTH} deep, which is the limit", "Store it as JSON text")
    if wanted is not None and pa.types.is_map(wanted):
        values = [value if value is None else _entries(value, path) for value in values]
        wanted = pa.list_(pa.struct({"key": wanted.key_type, "value": wanted.item_type}))
    kinds = types_of(values)
    if not kinds <= _PLAIN:
        values = list(map(plain, values))
        kinds = set(map(_kind_of, values))
    kinds.discard(type(None))
    if len(kinds) > 1:
        return _mixed_array(values, wanted, path)
    try:
        return _array(values, kinds.pop(), wanted, path) if kinds else pa.nulls(len(values))
    except UnicodeError:
        remedy = "Replace it in a last each(), with text.encode(errors='replace').decode()"
        raise Misfit(path, "has text with a lone surrogate, which Parquet cannot hold", remedy) from None
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError) as error:
        raise Misfit(path, f"has a value that Parquet cannot hold ({error})", "Convert it first") from None


def table_of_columns(columns: list[Column]) -> pa.Table:
    """The same as `array_of` gives for their dicts."""
    return pa.Table.from_arrays(list(map(_column_array, columns)), [column.name for column in columns])


def _column_array(column: Column) -> pa.Array:
    _, kind, has_lists, present, offsets, values = column
    validity = _bitmap(present) if 0 in present else None
    if has_lists:
        items = _numpy_array(np.frombuffer(values, "i8" if kind is int else "f8")) if kind else pa.nulls(0)
        return pa.Array.from_buffers(
            pa.list_(items.type), len(present), [validity, pa.py_buffer(offsets)], -1, 0, [items]
        )
    if kind is None:
        return pa.nulls(len(present))
    data = _bitmap(values) if kind is bool else pa.py_buffer(values)
    buffers = [validity, pa.py_buffer(offsets), data] if kind in (str, bytes) else [validity, data]
    return pa.Array.from_buffers(_SIMPLE[kind], len(present), buffers)


def _bitmap(flags: bytes | memoryview) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.frombuffer(flags, np.uint8), bitorder="little"))


def plain(value: Any) -> Any:
    """The equal value of a type that has an Arrow array, if there is one."""
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _plain_numpy(value)
    if isinstance(value, Mapping):
        return dict(value)
    if (fields := fields_of(kind)) is not None:
        return {key: getattr(value, name) for name, key in fields.items()}
    if isinstance(value, list | tuple):
        names = getattr(value, "_fields", None)  # of a named tuple
        return list(value) if names is None else dict(zip(names, value, strict=True))
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, _TEMPORAL):
        return value if value == value else None  # pandas' NaT
    return next((convert(value) for base, convert in _BASES if isinstance(value, base)), value)


def _plain_numpy(value: Any) -> Any:
    has_no_type = value.shape == (0,) and value.dtype == np.float64  # which is what np.array([]) gives
    if isinstance(value, np.ma.MaskedArray) or value.dtype.kind in "SUOT" or has_no_type:
        return value.tolist()
    if value.ndim == 0:
        return {name: value[name] for name in value.dtype.names} if value.dtype.names else value[()]
    return list(value) if value.ndim > 1 or value.dtype.names else value


def _kind_of(value: Any) -> Any:
    """Values of one kind have one Arrow type."""
    if isinstance(value, np.ndarray | np.generic):
        return np.ndarray if value.ndim else np.generic, value.dtype.newbyteorder("=").str
    if isinstance(value, _TEMPORAL):
        has_nanoseconds = bool(getattr(value, "nanosecond", 0) or getattr(value, "nanoseconds", 0))
        base = next(base for base in _TEMPORAL if isinstance(value, base))
        return base, str(getattr(value, "tzinfo", None)), has_nanoseconds
    return type(value)


def _entries(value: Any, path: Path) -> list[dict[str, Any]]:
    pairs = list(value.items()) if isinstance(value, Mapping) else value
    if not (isinstance(pairs, list | tuple) and all(isinstance(two, list | tuple) and len(two) == 2 for two in pairs)):
        raise Misfit(path, f"is a map in the schema, but has {value!r:.80}", "Give a dict, or a list of pairs")
    return [{"key": key, "value": item} for key, item in pairs]


def _numpy_array(values: Any, mask: Any = None) -> pa.Array:
    if mask is None and values.dtype.kind in "iuf" and values.dtype.itemsize <= 8:
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, pa.py_buffer(values)])
    array = pa.array(values)
    if values.dtype.kind in "mM" and not np.array_equal(array.to_numpy(zero_copy_only=False), values, equal_nan=True):
        raise pa.ArrowInvalid(f"a {values.dtype} that Arrow has no equal of")
    return array if mask is None else pa.array(values, mask=mask)


def _mixed_array(values: list[Any], wanted: pa.DataType | None, path: Path) -> pa.Array:
    places: dict[Any, list[int]] = {}
    for index, value in enumerate(values):
        places.setdefault(_kind_of(value), []).append(index)
    arrays = [array_of([values[index] for index in some], wanted, path) for some in places.values()]
    if wanted is not None and not wanted.num_fields and not pa.types.is_dictionary(wanted):
        arrays = [conform(array, wanted, path) for array in arrays]
    common, ranges = pa.null(), ranges_of(arrays, path)
    for array in arrays:
        common = common_type(common, array.type, ranges, path)
    joined = pa.concat_arrays([conform(array, common, path) for array in arrays])
    return joined.take(np.argsort(np.concatenate(list(places.values()))))


def _assembled(kind: pa.DataType, values: list[Any], buffers: Sequence[bytes], *children: pa.Array) -> pa.Array:
    """Unlike pyarrow.array, this does not import pandas, which would take each worker half a second."""
    wrapped = [None if data is None else pa.py_buffer(data) for data in (validity_of(values), *buffers)]
    return pa.Array.from_buffers(kind, len(values), wrapped, children=children or None)


def _list_array(values: list[Any], items: pa.Array) -> pa.Array:
    return _assembled(pa.list_(items.type), values, [offsets_of(values)], items)


def _array(values: list[Any], kind: Any, wanted: pa.DataType | None, path: Path) -> pa.Array:
    if kind in _SIMPLE and (buffers := buffers_of(values, kind)):
        return _assembled(_SIMPLE[kind], values, buffers)
    if kind is dict:
        return _struct_array(values, wanted, path)
    if kind is list and len(path) < MOST_DEPTH and (data := integers_in(values)):  # in one pass, for tokens
        return _list_array(values, pa.Array.from_buffers(pa.int64(), len(data) // 8, [None, pa.py_buffer(data)]))
    if kind is list:
        inner = wanted.value_type if wanted is not None and is_list(wanted) else None
        return _list_array(values, array_of(items_of(values), inner, (*path, None)))
    present = [value for value in values if value is not None]
    if kind is int:
        return _large_integers(values, present, wanted, path)
    if kind is datetime.date:
        return pa.array(values, pa.date32())
    if kind is decimal.Decimal:
        if not all(value.is_finite() for value in present):
            raise pa.ArrowInvalid("a Decimal that is NaN or infinite")
        found = pa.infer_type(present)
        return pa.array(values, decimal_type(found.precision - found.scale, max(0, found.scale), path))
    if kind is uuid.UUID:
        return pa.array([value and value.bytes for value in values], pa.uuid())
    base, *details = kind if type(kind) is tuple else [kind]
    if base is np.ndarray:
        return _list_array(values, _numpy_array(np.concatenate(present, dtype=details[0])))
    if base is np.generic:
        filled = np.array([present[0] if value is None else value for value in values], details[0])
        return _numpy_array(
            filled, np.array([value is None for value in values]) if len(present) < len(values) else None
        )
    if base in _TEMPORAL:
        if not all(1 <= getattr(value, "year", 1) <= datetime.MAXYEAR for value in present):  # pandas has such
            raise pa.ArrowInvalid("a year outside 1 to 9999")
        return pa.array(values, _temporal_type(present[0], "ns" if details[1] else "us"))
    raise Misfit(path, f"has a value of type {base.__name__}, which Parquet cannot hold", "Convert it first")


def _large_integers(values: list[Any], present: list[int], wanted: pa.DataType | None, path: Path) -> pa.Array:
    if wanted is not None and pa.types.is_decimal(wanted):
        return pa.array(values, pa.decimal256(76, 0))
    low, high = min(present), max(present)
    if low < 0 or high >> 64:
        if max(-low, high).bit_length() > 250:  # too long for a decimal, and perhaps to print
            raise pa.ArrowInvalid("an integer of over 75 digits")
        found = f"both {low} and {high}" if low >= -(1 << 63) and not high >> 64 else max(low, high, key=abs)
        raise Misfit(path, f"has {found}, {NO_INTEGER_TYPE}", AS_DECIMAL)
    return pa.array(values, pa.uint64())


def _temporal_type(value: Any, unit: str) -> pa.DataType:
    if isinstance(value, datetime.timedelta):
        return pa.duration(unit)
    if isinstance(value, datetime.datetime):
        return pa.timestamp(unit, pa.infer_type([value]).tz)
    if value.tzinfo is not None:
        raise pa.ArrowInvalid("a time of day with a time zone")
    return pa.time64(unit)


def _struct_array(dicts: list[Any], wanted: pa.DataType | None, path: Path) -> pa.Array:
    columns, as_map = columns_of(dicts, MOST_COLUMNS), "Pass a `schema` in which it is a pyarrow.map_"
    if len(columns) > MOST_COLUMNS:
        raise Misfit(path, f"has over {MOST_COLUMNS:,} different keys, which is the limit", as_map)
    for name in columns:
        if not isinstance(name, str):
            raise Misfit(path, f"has the key {name!r:.80}, which is not a str", as_map if path else "Make it a str")
    types = {field.name: field.type for field in wanted} if wanted is not None and pa.types.is_struct(wanted) else {}
    fields = {str.__str__(name): array_of(values, types.get(name), (*path, name)) for name, values in columns.items()}
    return _assembled(pa.struct({name: array.type for name, array in fields.items()}), dicts, [], *fields.values())
