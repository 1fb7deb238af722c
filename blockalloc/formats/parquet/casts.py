"""Giving an Arrow array another type, but only if every value stays equal."""

import contextlib
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from blockalloc.core.errors import FormatError

Path = tuple[str | None, ...]  # of a column; None stands for a list's items

_ListView = pa.ListViewType | pa.LargeListViewType
_DEFAULT = " (an unchanged Parquet source has that of its first 100 files)"
_SHOWN = 300  # characters of a record
_MEND_OR_SCHEMA = "Convert the values first, or pass a `schema` that fits them"
_FAMILIES = {
    "number": ("int", "uint", "halffloat", "float", "double", "decimal"),
    "text": ("string", "large_string"),
    "bytes": ("binary", "large_binary", "fixed_size_binary"),
    "date": ("date32", "date64"),
    "time": ("time32", "time64"),
    "duration": ("duration",),
}


class Misfit(Exception):
    """A column has something that cannot be written. The arguments are its path, the problem and the remedy."""

    def error(self, record: object = None) -> FormatError:
        path, problem, remedy = self.args
        name = "".join("[]" if key is None else f".{key}" for key in path).removeprefix(".")
        where = "" if record is None else f" The record is {_abridged(record, path)}."
        subject = f"the column {name!r:.200}" if path else "a record"
        return FormatError(f"save() cannot write Parquet, since {subject} {problem}.{where} {remedy}")


def _abridged(record: object, path: Path) -> str:
    """A long one has the column at fault first, and a little of each other, so that it can be found."""
    if len(text := repr(record)) <= _SHOWN or not isinstance(record, dict):
        return text[:_SHOWN]
    names = sorted(record, key=lambda name: (name,) != path[:1])
    values = [f"{record[names[0]]!r:.150}", *(reprlib.repr(record[name]) for name in names[1:_SHOWN])]
    fields = ", ".join(f"{name!r}: {value}" for name, value in zip(names, values, strict=False))
    return f"{{{fields[: 2 * _SHOWN]}}}"


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        raise misfit.error() from None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise FormatError(
            f"save() cannot write Parquet, since pyarrow refuses a column ({error}). Convert it, or pass a `schema`"
        ) from error


def is_list(kind: pa.DataType) -> bool:
    """A map is a list of entries."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType | _ListView)


def family_of(kind: pa.DataType) -> str:
    """Values of different families are never equal in Python, whatever Arrow would cast."""
    if pa.types.is_timestamp(kind):
        return "aware datetime" if kind.tz else "datetime"
    return next((family for family, names in _FAMILIES.items() if str(kind).startswith(names)), str(kind))


def unwrapped(array: pa.Array) -> pa.Array:
    """Its values, without a dictionary or an extension type. A map becomes the list of its entries."""
    if array.type == pa.bool8():
        return array.storage.cast(pa.bool_())
    if isinstance(array, pa.ExtensionArray):
        return unwrapped(array.storage)
    if isinstance(array, pa.MapArray):
        return array.cast(pa.list_(pa.struct({"key": array.type.key_type, "value": array.type.item_type})))
    return array.dictionary_decode() if isinstance(array, pa.DictionaryArray) else array


def rows_of(table: pa.Table) -> pa.Array:
    """As one array of structs."""
    if not table.num_columns:
        return pa.array([{}] * table.num_rows, pa.struct([]))
    return pa.StructArray.from_arrays(list(map(contiguous, table.columns)), fields=table.schema)


def contiguous(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which always copies


def table_of(rows: pa.Array, schema: pa.Schema) -> pa.Table:
    """An array of structs, as a table with that schema."""
    return pa.Table.from_struct_array(conform(rows, pa.struct(schema), ())).replace_schema_metadata(schema.metadata)


def conform(array: pa.Array, wanted: pa.DataType, path: Path) -> pa.Array:
    if array.type == wanted:
        return array
    if array.null_count and pa.types.is_fixed_size_list(wanted):
        problem = "is None or missing in a list of fixed size, which pyarrow cannot read back"
        raise Misfit(path, problem, "Filter it out, or give the list no size in `schema`")
    if array.null_count == len(array) and pa.types.is_struct(wanted):
        return _conform_struct(pa.nulls(len(array), pa.struct([])), wanted, path)
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    array, given = unwrapped(array), array.type
    try:
        if wanted == pa.bool8():
            return wanted.wrap_array(conform(array, pa.bool_(), path).cast(pa.int8()))
        if isinstance(wanted, pa.BaseExtensionType):
            return wanted.wrap_array(conform(array, wanted.storage_type, path))
        if pa.types.is_dictionary(wanted):
            return conform(array, wanted.value_type, path).dictionary_encode().cast(wanted)
        if pa.types.is_struct(wanted) and pa.types.is_struct(array.type):
            return _conform_struct(array, wanted, path)
        if pa.types.is_map(wanted) and array.type == pa.struct([]):  # empty dicts, staged before there was a schema
            return pa.array([None if value is None else [] for value in array.to_pylist()], wanted)
        if is_list(wanted) and is_list(array.type):
            return _conform_list(array, wanted, path)
        if family_of(wanted) == family_of(array.type):
            return _cast_exactly(array, wanted)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError):
        problem = f"has a value of type {given} that the schema's {wanted} cannot hold exactly"
        is_narrow_float = pa.types.is_floating(wanted) and wanted.bit_width < 64
        remedy = f"To round them, give numpy.float{wanted.bit_width}" if is_narrow_float else _MEND_OR_SCHEMA
        raise Misfit(path, problem, remedy) from None
    raise Misfit(path, f"has {given} where the schema has {wanted}", _MEND_OR_SCHEMA)


def _conform_struct(array: pa.Array, wanted: pa.StructType, path: Path) -> pa.Array:
    given = dict(zip([field.name for field in array.type], array.flatten(), strict=True))
    if len(given) < array.type.num_fields:
        raise Misfit(path, "has two fields with one name", "Rename one")
    for name in given.keys() - {field.name for field in wanted}:
        raise Misfit((*path, name), "is not in the schema", f"Drop it first, or pass a `schema` that has it{_DEFAULT}")
    mask = array.is_null() if array.null_count else None
    fields = [
        _conform_field(given.get(field.name, pa.nulls(len(array))), field, array.null_count, (*path, field.name))
        for field in wanted
    ]
    return pa.StructArray.from_arrays(fields, fields=list(wanted), mask=mask)


def _conform_list(array: pa.Array, wanted: pa.DataType, path: Path) -> pa.Array:
    offsets, mask = _offsets(array.value_lengths().fill_null(0)), array.is_null() if array.null_count else None
    items, path = array.flatten(), (*path, None)
    if pa.types.is_map(wanted):
        entry = pa.struct([wanted.key_field.with_name("key"), wanted.item_field.with_name("value")])
        return pa.MapArray.from_arrays(offsets, *conform(items, entry, path).flatten(), type=wanted, mask=mask)
    items = _conform_field(items, wanted.value_field, 0, path)
    if isinstance(wanted, _ListView):
        kind = pa.ListViewArray if pa.types.is_list_view(wanted) else pa.LargeListViewArray
        return kind.from_arrays(offsets[:-1], array.value_lengths().fill_null(0), items, wanted, mask=mask)
    return pa.ListArray.from_arrays(offsets, items, pa.list_(wanted.value_field), mask=mask).cast(wanted)


def _conform_field(array: pa.Array, field: pa.Field, absent: int, path: Path) -> pa.Array:
    """So many of its nulls only stand for their parents'. Some versions of pyarrow refuse even those."""
    if not field.nullable and array.null_count > absent:
        raise Misfit(path, "is None or missing, which the schema does not allow", _MEND_OR_SCHEMA)
    array = conform(array, field.type, path)
    if field.nullable or not array.null_count or field.type.num_fields or pa.types.is_dictionary(field.type):
        return array
    return pa.Array.from_buffers(field.type, len(array), [None, *array.buffers()[1:]], 0, array.offset)


def _cast_exactly(array: pa.Array, wanted: pa.DataType) -> pa.Array:
    if pa.types.is_float16(array.type):  # which Arrow cannot compare
        array = array.cast(pa.float32())
    if pa.types.is_integer(array.type) and pa.types.is_decimal(wanted):  # Arrow goes by the type's digits
        array = array.cast(pa.decimal128(38))
    cast = array.cast(wanted)
    if pa.types.is_decimal(wanted) != pa.types.is_decimal(array.type):  # Arrow takes 0.1 for Decimal("0.1")
        if cast.to_pylist() != array.to_pylist():
            raise pa.ArrowInvalid("a number would be rounded")
    elif family_of(wanted) == "number":
        is_same = pc.or_(pc.equal(cast.cast(array.type, safe=False), array), pc.not_equal(array, array))
        if is_same.false_count:
            raise pa.ArrowInvalid("a number would be rounded")
    return cast


def _offsets(lengths: Any) -> pa.Array:
    return pa.array(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), pa.int32())
