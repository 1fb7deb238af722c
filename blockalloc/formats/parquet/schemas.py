"""The one schema that fits all records. It depends only on them, and not on how they came in batches."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from blockalloc.formats.parquet.casts import Misfit, Path, family_of, is_list, unwrapped

Ranges = dict[Path, tuple[Any, Any]]  # the least and greatest of each column's integers or Decimals

MOST_COLUMNS = 10_000

_EXACT_IN_A_FLOAT = 1 << 53
_UNITS = ["s", "ms", "us", "ns"]
NO_INTEGER_TYPE = "which neither int64 nor uint64 holds"
AS_DECIMAL = "Convert them to str, or pass a `schema` in which it is a pyarrow.decimal128(38, 0)"
_CONVERT = "Convert the values to one type first, or pass a `schema` that holds both exactly"


class SchemaUnion:
    """The types that have been seen so far. A checkpoint stores its `state`."""

    def __init__(self) -> None:
        self._type, self._ranges = pa.struct([]), Ranges()
        self._first_seen: dict[Path, tuple[int, ...]] = {}

    def with_added(self, kind: pa.StructType, ranges: Ranges, position: tuple[int, int]) -> "SchemaUnion":
        """`position` is that of the batch, so that columns are in input order however batches arrive."""
        union = SchemaUnion()
        union._ranges = _widened(self._ranges, ranges.items())
        union._type, union._first_seen = common_type(self._type, kind, union._ranges, ()), dict(self._first_seen)
        for index, (path, _) in enumerate(_fields(kind, ())):
            union._first_seen[path] = min(self._first_seen.get(path, (*position, index)), (*position, index))
        if len(union._first_seen) > MOST_COLUMNS:
            problem = f"would bring the columns to over {MOST_COLUMNS:,}, which is the limit"
            raise Misfit((), problem, "Pass a `schema` in which dicts with many keys are a pyarrow.map_")
        return union

    @property
    def is_writable(self) -> bool:
        return not self._only_empty_dicts()

    def schema(self) -> pa.Schema:
        if paths := self._only_empty_dicts():
            remedy = "Leave it out, or pass a `schema` that gives it fields or makes it a pyarrow.map_"
            raise Misfit(paths[0], "has only empty dicts, which Parquet cannot hold", remedy)
        return pa.schema(self._ordered(self._type, ()))

    def first_misfit(self, schema: pa.Schema) -> str | None:
        """A column whose values so far may not fit that schema, with their type."""
        for field in self._type:
            if field.name not in schema.names or not _settles(schema.field(field.name).type, field.type):
                return f"{field.name!r:.200} as {field.type}"
        return None

    def state(self) -> tuple[Any, ...]:
        return pa.schema(self._type).serialize().to_pybytes(), self._ranges, self._first_seen

    def restore(self, state: tuple[Any, ...]) -> None:
        stored, self._ranges, self._first_seen = state
        self._type = pa.struct(pa.ipc.read_schema(pa.py_buffer(stored)))

    def _only_empty_dicts(self) -> list[Path]:
        return [path for path, kind in _fields(self._type, ()) if kind == pa.struct([])]

    def _ordered(self, kind: pa.DataType, path: Path) -> pa.DataType:
        if pa.types.is_struct(kind):
            fields = sorted(kind, key=lambda field: self._first_seen.get((*path, field.name), ()))
            return pa.struct([field.with_type(self._ordered(field.type, (*path, field.name))) for field in fields])
        if pa.types.is_list(kind):
            return pa.list_(kind.value_field.with_type(self._ordered(kind.value_type, (*path, None))))
        return kind


def ranges_of(arrays: Iterable[pa.Array], path: Path) -> Ranges:
    return _widened({}, (found for array in arrays for found in _ranges_in(array, path)))


def common_type(first: pa.DataType, second: pa.DataType, ranges: Ranges, path: Path) -> pa.DataType:
    """The type that holds the values of both exactly, given the `ranges` of all of them."""
    if pa.types.is_null(first) or pa.types.is_null(second):
        return second if pa.types.is_null(first) else first
    if first == second:
        return first
    if pa.types.is_struct(first) and pa.types.is_struct(second):
        ours, theirs = ({field.name: field for field in kind} for kind in (first, second))
        return pa.struct(_common_field(ours, theirs, name, ranges, path) for name in ours | theirs)
    if _are_lists(first, second):
        return pa.list_(common_type(first.value_type, second.value_type, ranges, (*path, None)))
    if pa.types.is_dictionary(first) or pa.types.is_dictionary(second):
        first, second = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (first, second))
        return common_type(first, second, ranges, path)
    family = family_of(first) if family_of(first) == family_of(second) else None
    if family == "number":
        return _common_number(first, second, ranges.get(path, (0, 0)), path)
    if family in ("datetime", "aware datetime", "duration", "time"):
        unit = max(first.unit, second.unit, key=_UNITS.index)
        finer = first if first.unit == unit else second
        return pa.timestamp(unit, "UTC") if family == "aware datetime" and first.tz != second.tz else finer
    if widest := {"text": pa.large_string(), "bytes": pa.large_binary(), "date": pa.date32()}.get(family or ""):
        return widest
    raise Misfit(path, f"has both {first} and {second}", _CONVERT)


def _settles(wanted: pa.DataType, seen: pa.DataType) -> bool:
    """Whether it differs from the type that was seen only where that is still open."""
    if pa.types.is_null(seen) or (seen == pa.struct([]) and pa.types.is_map(wanted)):
        return True
    if pa.types.is_struct(seen) and pa.types.is_struct(wanted):
        types = {field.name: field.type for field in wanted}
        return all(field.name in types and _settles(types[field.name], field.type) for field in seen)
    return _settles(wanted.value_type, seen.value_type) if _are_lists(wanted, seen) else bool(wanted == seen)


def for_other_rows(schema: pa.Schema, loses_order: bool, joins_files: bool) -> pa.Schema:
    """A source's schema, without what holds only for one file's rows as they stand."""
    for place, field in enumerate(schema):
        if pa.types.is_dictionary(kind := field.type):
            index = pa.int32() if joins_files and kind.index_type.bit_width < 32 else kind.index_type
            is_ordered = kind.ordered and not loses_order
            schema = schema.set(place, field.with_type(pa.dictionary(index, kind.value_type, is_ordered)))
        else:
            schema = schema.set(place, _unordered(field))
    if pandas := schema.pandas_metadata:  # a RangeIndex is stored only here
        pandas["index_columns"] = [index for index in pandas.get("index_columns", ()) if isinstance(index, str)]
        schema = schema.with_metadata(schema.metadata | {b"pandas": json.dumps(pandas)})
    return schema


def _unordered(field: pa.Field) -> pa.Field:
    """Records do not know the order of a nested dictionary's values."""
    if pa.types.is_dictionary(kind := field.type):
        kind = pa.dictionary(kind.index_type, kind.value_type)
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_unordered, kind))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = (pa.list_ if pa.types.is_list(kind) else pa.large_list)(_unordered(kind.value_field))
    return field.with_type(kind)


def decimal_type(digits: int, scale: int, path: Path) -> pa.DataType:
    """For that many digits before the point, and after it."""
    if digits + scale > 76:
        raise Misfit(path, "has Decimals that need over 76 digits, which is the limit", "Round them first")
    return pa.decimal128(38, scale) if digits + scale <= 38 else pa.decimal256(76, scale)


def _common_field(
    ours: dict[str, pa.Field], theirs: dict[str, pa.Field], name: str, ranges: Ranges, path: Path
) -> pa.Field:
    first, second = (side.get(name, pa.field(name, pa.null())) for side in (ours, theirs))
    common = (first if name in ours else second).with_type(common_type(first.type, second.type, ranges, (*path, name)))
    return common.with_nullable(first.nullable or second.nullable)


def _common_number(first: pa.DataType, second: pa.DataType, bounds: tuple[Any, Any], path: Path) -> pa.DataType:
    (low, high), kinds = bounds, (first, second)
    if all(map(pa.types.is_decimal, kinds)):
        digits = max(len(str(abs(int(bound))).lstrip("0")) for bound in bounds)
        return decimal_type(digits, max(first.scale, second.scale), path)
    if any(map(pa.types.is_decimal, kinds)):
        raise Misfit(path, f"has both {first} and {second}", _CONVERT)
    if all(map(pa.types.is_integer, kinds)):
        if low < 0 and high >> 63 > 0:
            raise Misfit(path, f"has both {low} and {high}, {NO_INTEGER_TYPE}", AS_DECIMAL)
        return pa.uint64() if high >> 63 > 0 else pa.int64()
    if max(-low, high) > _EXACT_IN_A_FLOAT:
        problem = f"has both {first} and {second}, and a float might round the integer {max(low, high, key=abs)}"
        raise Misfit(path, problem, _CONVERT)
    return pa.float64()


def _are_lists(*kinds: pa.DataType) -> bool:
    return all(is_list(kind) and not pa.types.is_map(kind) for kind in kinds)


def _fields(kind: pa.DataType, path: Path) -> Iterator[tuple[Path, pa.DataType]]:
    """Each that is nested in it, at any depth."""
    if pa.types.is_struct(kind) or pa.types.is_list(kind):
        for field in map(kind.field, range(kind.num_fields)):
            inner = (*path, field.name if pa.types.is_struct(kind) else None)
            yield inner, field.type
            yield from _fields(field.type, inner)


def _ranges_in(array: pa.Array, path: Path) -> Iterator[tuple[Path, tuple[Any, Any]]]:
    if pa.types.is_struct((array := unwrapped(array)).type):
        for field, inner in zip(array.type, array.flatten(), strict=True):
            yield from _ranges_in(inner, (*path, field.name))
    elif is_list(array.type):
        yield from _ranges_in(array.flatten(), (*path, None))
    elif (pa.types.is_integer(array.type) or pa.types.is_decimal(array.type)) and array.null_count < len(array):
        yield path, tuple(pc.min_max(array).as_py().values())


def _widened(ranges: Ranges, others: Iterable[tuple[Path, tuple[Any, Any]]]) -> Ranges:
    ranges = dict(ranges)
    for path, (low, high) in others:
        known = ranges.get(path, (low, high))
        ranges[path] = min(low, known[0]), max(high, known[1])
    return ranges
