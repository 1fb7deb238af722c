"""Saving records as JSON Lines."""

import contextlib
import functools
import json
import math
import re
from collections.abc import Mapping
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.core.notices import Notices
from blockalloc.formats.batch import Batch, notices_of
from blockalloc.formats.json.format import JsonlFormat
from blockalloc.formats.json.values import NESTING_LIMIT
from blockalloc.formats.pieces import Encoder, JsonEncoder, terminated
from blockalloc.formats.text.writer import LinesWriter
from blockalloc.formats.writer import NO_RETURN, from_numpy

_DUMPED = (
    "save() wrote records that are JSON text as JSON strings, so they are encoded twice. It encodes records itself: "
    "leave out json.dumps, or return bytes, which are copied as they are"
)
_NOT_FINITE = (
    "save() wrote NaN or Infinity, as Python's json does, but most other readers of JSON refuse them. Replace them "
    "with None first"
)


class JsonlWriter(LinesWriter):
    def encoder(self, batch: Batch[Any]) -> Encoder:
        computed = not (self.options.unchanged and isinstance(self.options.source, JsonlFormat))
        text_encoder = super().encoder(batch) if computed and self.options.suffix == ".json" else None
        return JsonLineEncoder(notices_of(batch), computed, text_encoder)


class JsonLineEncoder(JsonEncoder):
    def __init__(self, notices: Notices, computed: bool, text_encoder: Encoder | None) -> None:
        """The records are `computed` if a function made them. With a `text_encoder`, a str is a line already."""
        super().__init__(_fast_json().encode, computed)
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
        """The slow, exact way. msgspec would write NaN as null, and bytes, sets and dates as other things."""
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


def _json_value(value: Any, depth: int, notices: Notices) -> Any:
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
            items.append(_json_value(item, depth + 1, notices))
        return items
    if isinstance(value, Mapping):
        members = {}
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"save() cannot write the key {key!r:.80} as JSON, whose keys are text; make it a str")
            members[_json_value(key, depth, notices)] = _json_value(item, depth + 1, notices)
        return members
    if type(native := from_numpy(value)) is not type(value):
        return _json_value(native, depth + 1, notices)
    raise TypeError(
        f"save() cannot write {type(value).__name__} as JSON, since it would be read back as something else; convert "
        "it to a dict, list, str or number"
    )
