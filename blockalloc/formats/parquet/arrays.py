"""From Python's values to Arrow arrays that hold exactly those. pyarrow's own inference changes some silently."""

import datetime
import decimal
import itertools
import uuid
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from blockalloc.formats.parquet.casts import Misfit, Path, conform, is_list, list_array
from blockalloc.formats.parquet.schemas import MOST_COLUMNS, common_type, decimal_type, ranges_of
from blockalloc.formats.writer import fields_of

MOST_DEPTH = 32
_SIMPLE = {bool: pa.bool_(), float: pa.float64(), str: pa.string(), bytes: pa.binary(), datetime.date: pa.date32()}
_PLAIN = frozenset([*_SIMPLE, int, dict, list, decimal.Decimal, uuid.UUID, type(None)])
_BASES: Any = (str, str.__str__), (bytes, bytes.__bytes__), (int, int.__int__), (float, float.__float__)
_TEMPORAL = datetime.datetime, datetime.time, datetime.timedelta


def array_of(values: list[Any], wanted: pa.DataType | None, path: Path = ()) -> pa.Array:
    """Of the type that the values have. `wanted` only says which dicts and lists are maps."""
    if len(path) > MOST_DEPTH:
        raise Misfit(path[:1], f"nests more than {MOST_DEPTH} deep, which is the limit", "Store it as JSON text")
    if wanted is not None and pa.types.is_map(wanted):
        values = [value if value is None else _entries(value, path) for value in values]
        wanted = pa.list_(pa.struct({"key": wanted.key_type, "value": wanted.item_type}))
    kinds: set[Any] = set(map(type, values))
    if not kinds <= _PLAIN:
        values = list(map(plain, values))
        kinds = set(map(_kind_of, values))
    kinds.discard(type(None))
    if len(kinds) > 1:
        return _mixed_array(values, wanted, path)
    try:
        return _array(values, kinds.pop(), wanted, path) if kinds else pa.nulls(len(values))
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, UnicodeError) as error:
        raise Misfit(path, f"has a value that Parquet cannot hold ({error})", "Convert it first") from None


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
    if isinstance(value, np.ma.MaskedArray) or value.dtype.kind in "SUOT":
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
    array = pa.array(values)
    if values.dtype.kind in "mM" and not np.array_equal(array.to_numpy(zero_copy_only=False), values, equal_nan=True):
        raise pa.ArrowInvalid(f"a {values.dtype} that Arrow has no equal of")
    return array if mask is None else pa.array(values, mask=mask.to_numpy(zero_copy_only=False))


def _mixed_array(values: list[Any], wanted: pa.DataType | None, path: Path) -> pa.Array:
    places: dict[Any, list[int]] = {}
    for index, value in enumerate(values):
        places.setdefault(_kind_of(value), []).append(index)
    arrays = [array_of([values[index] for index in some], wanted, path) for some in places.values()]
    common, ranges = pa.null(), ranges_of(arrays, path)
    for array in arrays:
        common = common_type(common, array.type, ranges, path)
    joined = pa.concat_arrays([conform(array, common, path) for array in arrays])
    return joined.take(np.argsort(np.concatenate(list(places.values()))))


def _array(values: list[Any], kind: Any, wanted: pa.DataType | None, path: Path) -> pa.Array:
    if kind in _SIMPLE:
        return pa.array(values, _SIMPLE[kind])
    present = [value for value in values if value is not None]
    mask = None if len(present) == len(values) else pa.array([value is None for value in values])
    if kind is int:
        return pa.array(values, pa.uint64() if max(present) >> 63 > 0 and min(present) >= 0 else pa.int64())
    if kind is dict:
        return _struct_array([{} if value is None else value for value in values], mask, wanted, path)
    if kind is decimal.Decimal:
        if not all(value.is_finite() for value in present):
            raise pa.ArrowInvalid("a Decimal that is NaN or infinite")
        found = pa.infer_type(present)
        return pa.array(values, decimal_type(found.precision - found.scale, max(0, found.scale), path))
    if kind is uuid.UUID:
        return pa.array([value and value.bytes for value in values], pa.uuid())
    base, *details = kind if type(kind) is tuple else [kind]
    if base is list or base is np.ndarray:
        lengths = [0 if value is None else len(value) for value in values]
        if base is np.ndarray:
            return list_array(lengths, _numpy_array(np.concatenate(present, dtype=details[0])), mask)
        inner = wanted.value_type if wanted is not None and is_list(wanted) else None
        return list_array(lengths, array_of(list(itertools.chain.from_iterable(present)), inner, (*path, None)), mask)
    if base is np.generic:
        filled = np.array([present[0] if value is None else value for value in values], details[0])
        return _numpy_array(filled, mask)
    if base in _TEMPORAL:
        if not all(1 <= getattr(value, "year", 1) <= datetime.MAXYEAR for value in present):  # pandas has such
            raise pa.ArrowInvalid("a year outside 1 to 9999")
        return pa.array(values, _temporal_type(present[0], "ns" if details[1] else "us"))
    raise Misfit(path, f"has a value of type {base.__name__}, which Parquet cannot hold", "Convert it first")


def _temporal_type(value: Any, unit: str) -> pa.DataType:
    if isinstance(value, datetime.timedelta):
        return pa.duration(unit)
    if isinstance(value, datetime.datetime):
        return pa.timestamp(unit, pa.infer_type([value]).tz)
    if value.tzinfo is not None:
        raise pa.ArrowInvalid("a time of day with a time zone")
    return pa.time64(unit)


def _struct_array(dicts: list[dict[Any, Any]], mask: Any, wanted: pa.DataType | None, path: Path) -> pa.Array:
    names = list(dict.fromkeys(itertools.chain.from_iterable(dicts)))
    as_map = "Pass a `schema` in which it is a pyarrow.map_"
    if len(names) > MOST_COLUMNS:
        raise Misfit(path, f"has over {MOST_COLUMNS:,} different keys, which is the limit", as_map)
    for name in names:
        if not isinstance(name, str):
            raise Misfit(path, f"has the key {name!r:.80}, which is not a str", as_map)
    if not names:
        return pa.array([{}] * len(dicts), pa.struct([]), mask=mask and mask.to_numpy(zero_copy_only=False))
    types = {field.name: field.type for field in wanted} if wanted is not None and pa.types.is_struct(wanted) else {}
    fields = [array_of([one.get(name) for one in dicts], types.get(name), (*path, name)) for name in names]
    return pa.StructArray.from_arrays(fields, list(map(str.__str__, names)), mask=mask)
