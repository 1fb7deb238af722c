"""Saving records as JSON Lines."""

import contextlib
import copy
import datetime
import enum
import functools
import json
import math
import re
import types
from collections.abc import Mapping
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.formats.batch import Batch, notices_of
from blockalloc.formats.json.format import JsonlFormat
from blockalloc.formats.json.values import NESTING_LIMIT
from blockalloc.formats.pieces import Encoder, JsonEncoder, terminated
from blockalloc.formats.text.writer import LinesWriter
from blockalloc.formats.writer import NO_RETURN, SaveOptions, fields_of, from_numpy

_DUMPED = (
    "save() wrote records that are JSON text as JSON strings, so they are encoded twice. It encodes records itself: "
    "leave out json.dumps, or return bytes, which are copied as they are"
)
_NOT_FINITE = (
    "save() wrote NaN or Infinity, as Python's json does, but most other readers of JSON refuse them. Replace them "
    "with None first"
)


class JsonlWriter(LinesWriter):
    def __init__(self, options: SaveOptions) -> None:
        super().__init__(options)
        self.copies |= options.unchanged and options.rearranged and isinstance(options.source, JsonlFormat)

    def encoder(self, batch: Batch[Any]) -> Encoder:
        computed = not (self.options.unchanged and isinstance(self.options.source, JsonlFormat))
        text_encoder = super().encoder(batch) if computed and self.options.suffix == ".json" else None
        return JsonLineEncoder(notices_of(batch), computed, text_encoder)


class JsonLineEncoder(JsonEncoder):
    def __init__(self, notices: Notices, computed: bool, text_encoder: Encoder | None) -> None:
        """The records are `computed` if a function made them. With a `text_encoder`, a str is a line already."""
        import msgspec

        super().__init__(_fast_json().encode, _check_for, msgspec.UNSET, computed)
        self._notices, self._text_encoder = notices, text_encoder

    def encode_scalar(self, record: str | None) -> bytes | None:
        if record is None:
            self._notices["null"] = "save() wrote lines of `null`, for records that are None. " + NO_RETURN
        elif self._text_encoder:
            return self._text_encoder.encode(record, None)
        elif record[:1] in ("{", "[") and "dumps" not in self._notices:
            with contextlib.suppress(ValueError, RecursionError):
                json.loads(record)
                self._notices["dumps"] = _DUMPED
        return None

    def encode(self, record: Any, heading: Any) -> bytes:
        """The slow, exact way. msgspec would write NaN as null, and bytes and sets as other things."""
        if isinstance(record, bytes | bytearray):
            return terminated(record)
        if self._text_encoder and isinstance(record, str):
            return self._text_encoder.encode(record, None)
        value = _json_value(record, 0, self._notices)
        try:
            return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
        except UnicodeEncodeError:
            return json.dumps(value, separators=(",", ":")).encode() + b"\n"


@functools.cache
def _fast_json() -> Any:
    import msgspec

    return msgspec.json.Encoder()


@functools.lru_cache(256)
def _check_for(kind: Any) -> Any:
    """When msgspec writes a value of this class exactly, in the terms of JsonEncoder."""
    if kind in (datetime.datetime, datetime.time):
        return _has_whole_minutes
    if issubclass(kind, enum.Enum):
        return ("_value_",)
    if issubclass(kind, tuple):
        return getattr(kind, "_fields", False) if "_field_defaults" in vars(kind) else False
    if (fields := fields_of(kind)) is not None and not issubclass(kind, Mapping | list | str | int | float):
        return tuple(fields) if _stores_its_fields(kind) else False
    return kind in (datetime.date, datetime.timedelta, *_text_kinds())


def _stores_its_fields(kind: Any) -> bool:
    """msgspec leaves out a dataclass's field that only its class has, as a default or a descriptor."""
    for name, field in getattr(kind, "__dataclass_fields__", {}).items():
        shared = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), field)
        is_own = shared is field or isinstance(shared, types.MemberDescriptorType)
        if not is_own and (not field.init or hasattr(shared, "__set__")):
            return False
    return True


@functools.cache
def _text_kinds() -> tuple[type, ...]:
    import decimal
    import uuid

    return decimal.Decimal, uuid.UUID


def _has_whole_minutes(value: datetime.datetime | datetime.time) -> bool:
    """msgspec would round any other offset from UTC."""
    return not ((offset := value.utcoffset()) and (offset.seconds % 60 or offset.microseconds))


@functools.lru_cache(256)
def _declared_fields(kind: Any) -> frozenset[str]:
    """The fields whose types say all that they hold, so that `type` restores their sets, bytes and keys."""
    from msgspec import inspect

    from blockalloc.formats.json.shapes import parts_of

    def is_declared(field: inspect.Field) -> bool:
        parts = list(parts_of(field.type))
        return not any(isinstance(part, inspect.AnyType | inspect.CustomType) for part in parts) and any(
            isinstance(part, inspect.SetType | inspect.FrozenSetType | inspect.BytesType | inspect.ByteArrayType)
            or (isinstance(part, inspect.DictType) and not isinstance(part.key_type, inspect.StrType))
            for part in parts
        )

    try:
        described: Any = inspect.type_info(kind)
    except (NameError, TypeError):
        return frozenset()
    return frozenset(field.name for field in described.fields if is_declared(field))


def _json_fields(record: Any, fields: Mapping[str, str], depth: int, notices: Notices) -> Any:
    import msgspec

    kind: Any = type(record)
    declared, members = _declared_fields(kind), {}
    for name in fields:
        if (item := getattr(record, name, msgspec.UNSET)) is not msgspec.UNSET:
            members[name] = _json_value(item, depth + 1, notices, name in declared)
    if not isinstance(record, msgspec.Struct):
        return members
    record = copy.copy(record)  # so that msgspec sees to its names, tag and other options
    defaults = dict(zip(reversed(kind.__struct_fields__), reversed(kind.__struct_defaults__), strict=False))
    for name, item in members.items():
        if (was := getattr(record, name)) is not defaults.get(name) and not (type(was) is set and not was):
            msgspec.structs.force_setattr(record, name, item)  # those two are left for `omit_defaults` to know
    return msgspec.to_builtins(record, enc_hook=lambda subclassed: json.loads(json.dumps(subclassed)))


def _json_value(value: Any, depth: int, notices: Notices, declared: bool = False) -> Any:
    """The value in JSON's own types. It is `declared` if it is in one of the `_declared_fields`."""
    if isinstance(value, float) and not math.isfinite(value):
        notices["NaN"] = _NOT_FINITE
    if isinstance(value, str) and re.search("[\ud800-\udbff][\udc00-\udfff]", value):
        raise FormatError(f"save() cannot write {value!a:.80} as JSON, which would join its surrogates; mend it first")
    if value is None or isinstance(value, str | int | float):
        return value
    if depth >= NESTING_LIMIT:
        raise FormatError(f"save() cannot write a record that holds itself, or nests more than {NESTING_LIMIT} deep")
    # Loops, since a comprehension would take a second frame at each level.
    if isinstance(value, list | tuple):
        items = []
        for item in value:
            items.append(_json_value(item, depth + 1, notices, declared))
        return items
    if isinstance(value, Mapping):
        members = {}
        for key, item in value.items():
            if declared and not isinstance(key, str):
                (key,) = json.loads(_fast_json().encode({key: None}))
            if not isinstance(key, str):
                raise TypeError(f"save() cannot write the key {key!r:.80} as JSON, whose keys are text; make it a str")
            members[_json_value(key, depth, notices)] = _json_value(item, depth + 1, notices, declared)
        return members
    if isinstance(value, enum.Enum):
        return _json_value(value.value, depth + 1, notices)
    kind: Any = type(value)
    if (fields := fields_of(kind)) is not None:
        return _json_fields(value, fields, depth, notices)
    if declared and isinstance(value, set | frozenset):  # in an order that no hash seed changes
        return sorted(_json_value(list(value), depth, notices, declared), key=_order)
    check = _check_for(kind)
    if (check(value) if callable(check) else check) or (declared and isinstance(value, bytes | bytearray)):
        return json.loads(_fast_json().encode(value))
    if isinstance(value, datetime.date | datetime.time):  # a subclass may be finer, as pandas.Timestamp is
        return value.isoformat()
    if isinstance(value, _text_kinds()):
        return str(value)
    if type(native := from_numpy(value)) is not type(value):
        return _json_value(native, depth + 1, notices)
    raise TypeError(
        f"save() cannot write {type(value).__name__} as JSON, since it would be read back as something else; convert "
        "it to a dict, list, str or number"
    )


def _order(item: Any) -> tuple[bool, Any]:
    return (False, item) if isinstance(item, int | float) else (True, str(item))
