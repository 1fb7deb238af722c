"""What `columns` and `type` make of a line."""

import decimal
import enum
import functools
import json
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import inspect as types

from blockalloc.formats.base import column_names
from blockalloc.formats.json.format import MisfitError, Shape

_JSON_NAMES = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}


class Columns(Shape):
    def __init__(self, columns: Iterable[str]) -> None:
        self._keys = frozenset(column_names(columns))
        self.option = f"columns={sorted(self._keys)!a}"

    @functools.cached_property
    def decode(self) -> Callable[[bytes | str], Any]:
        # A line that has a key with a lone surrogate is refused by msgspec anyway.
        keys = [key for key in sorted(self._keys) if key.encode(errors="replace").decode() == key]
        make: Any = typing.TypedDict
        return _decoder(make("Columns", dict.fromkeys(keys, Any), total=False))

    def fit(self, text: str, refusal: Exception) -> Any:
        if type(value := json.loads(text)) is not dict:
            problem = f"is {_JSON_NAMES.get(type(value), 'a number')}, not an object, so it has no `columns`"
            raise MisfitError(problem, "Leave out `columns`")
        return {key: item for key, item in value.items() if key in self._keys}


class Typed(Shape):
    def __init__(self, kind: Any) -> None:
        import hashlib

        from blockalloc.core.pickling import Portable, settle_annotations

        self.kind, self._name = Portable(kind), _name(kind)
        try:
            settle_annotations(kind)
            parts = list(parts_of(types.type_info(kind)))
            for part in parts:
                if isinstance(part, types.CustomType) and part.cls is not object:
                    raise TypeError(f"msgspec does not decode {_name(part.cls)}")
            _decoder(kind)
        except NameError as error:
            raise TypeError(
                f"`type` cannot be {self._name}, since in an annotation {error}. Define or import that at the top level"
            ) from None
        except TypeError as error:
            raise TypeError(
                f"`type` cannot be {self._name}: {error}. Pass a dataclass, TypedDict, NamedTuple or msgspec.Struct "
                "whose fields JSON can hold, or convert the records with each()"
            ) from None
        self._has_decimals = any(isinstance(part, types.DecimalType) for part in parts)
        digest = hashlib.sha256(ascii(list(map(_describe, parts))).encode()).hexdigest()
        self.option = f"type=<{self._name} with fields {digest:.12}>"

    @functools.cached_property
    def decode(self) -> Callable[[bytes | str], Any]:
        return _decoder(self.kind.value)

    def fit(self, text: str, refusal: Exception) -> Any:
        value = json.loads(text)
        if not isinstance(refusal, msgspec.ValidationError | StopIteration) or "out of range" in str(refusal):
            if self._has_decimals:
                json.loads(text, parse_float=_check_digits)
            try:
                return msgspec.convert(value, self.kind.value, str_keys=True)
            except (msgspec.ValidationError, UnicodeError, StopIteration) as error:
                refusal = error
        raise MisfitError(f"does not fit {self._name} ({str(refusal) or repr(refusal)})", "Mend it or `type`")


def parts_of(node: Any, seen: dict[int, int] | None = None) -> Iterator[Any]:
    """All that a description by msgspec.inspect holds, depth first. A class's second mention is a number."""
    seen = {} if seen is None else seen
    if id(node) in seen:
        yield seen[id(node)]
    elif isinstance(node, types.Type | types.Field):
        yield node
        if hasattr(node, "fields"):
            seen[id(node)] = len(seen)
        for member in msgspec.structs.astuple(node):
            yield from parts_of(member, seen)
    elif type(node) is tuple:
        yield len(node)
        for member in node:
            yield from parts_of(member, seen)
    else:
        yield node


def _decoder(kind: Any) -> Callable[[bytes | str], Any]:
    for part in parts_of(types.type_info(kind)):
        if isinstance(part, types.Field):
            msgspec.json.encode(part.name)  # it misses a name that is not ASCII until Python has cached its UTF-8
    return msgspec.json.Decoder(kind).decode


def _describe(part: Any) -> object:
    """The same in every process: no addresses, no order of a set, and no name of a module."""
    if isinstance(part, types.Type | types.Field):
        return type(part).__name__
    if isinstance(part, enum.EnumType):
        return [(name, _describe(member)) for name, member in vars(part)["_member_map_"].items()]
    if callable(part):
        return getattr(part, "__name__", type(part).__name__)
    try:
        return ascii(msgspec.to_builtins(part, order="deterministic"))
    except (TypeError, ValueError):
        return type(part).__name__


def _name(kind: Any) -> str:
    if (arguments := typing.get_args(kind)) and typing.get_origin(kind) is not typing.Annotated:
        return f"{getattr(kind, '__name__', 'Union')}[{', '.join(map(_name, arguments))}]"
    return _name(arguments[0]) if arguments else getattr(kind, "__name__", None) or f"{kind!r:.80}"


def _check_digits(number: str) -> None:
    """json reads a number as a float, even one that is to be a Decimal."""
    if decimal.Decimal(number) != decimal.Decimal(repr(float(number))):
        problem = f"is not standard JSON, and so its number {number:.80} would lose digits on the way to a Decimal"
        raise MisfitError(problem, "Quote that number")
