"""From a user's key to one harmless file name."""

import datetime
import decimal
import enum
import hashlib
import os
import uuid
from typing import Any

EMPTY_KEY = "%empty"

_MAX_BYTES = 120  # of the 255 that a name may have; the rest is the template's
_RESERVED = frozenset('%~/\\:*?"<>|')  # the first two are ours, and SMB refuses the others
_REMEMBERED = 1 << 17
_PRINTED = (int, float, type(None), datetime.date, datetime.time, decimal.Decimal, uuid.UUID, os.PathLike)


class KeyNames(dict[Any, str]):
    """A cache of keys' names: the escaped text and, unless the key is a str, a slash and its type, as 1 is not "1"."""

    def __init__(self, key_for_none: str | None = None, reserved: str = "") -> None:
        self._key_for_none, self._reserved = key_for_none, _RESERVED.union(reserved)

    def __missing__(self, key: str) -> str:
        return self._remember(key, _escape(key, self._reserved))

    def of(self, key: Any) -> str:
        known = (type(key), key) if key is None or type(key) in (int, bool) else None
        if name := self.get(known):
            return name
        text, kind = _describe(self._key_for_none if key is None else key)
        name = _escape(text, self._reserved) + (kind and f"/{kind}")
        return self._remember(known, name) if known else name

    def _remember(self, key: Any, name: str) -> str:
        if len(self) >= _REMEMBERED:
            self.clear()
        self[key] = name
        return name


def text_of(name: str) -> str:
    return name.partition("/")[0]


def set_apart(name: str) -> str:
    """A text that no other key has, for when two would share a file."""
    return f"{text_of(name)}~{_digest(name)[:8]}"


def _describe(key: Any) -> tuple[str, str]:
    if isinstance(key, enum.Enum):
        return _describe(key.value)
    if isinstance(key, str):
        return str.__str__(key), ""
    if type(key).__module__ == "numpy" and getattr(key, "ndim", 1) == 0:
        return (str(key), "datetime64") if key.dtype.kind in "mM" else _describe(key.item())
    if isinstance(key, bytes):
        return key.decode(errors="surrogateescape"), "bytes"
    if isinstance(key, tuple):
        parts = list(map(_describe, key))
        return ",".join(text for text, _ in parts), _digest(ascii(parts))
    if isinstance(key, _PRINTED):
        return str(key), type(key).__name__
    raise TypeError(
        f"`by` returned {key!r:.80}, which cannot name a file; return a str, a number, a date, None or a tuple of those"
    )


def _escape(text: str, reserved: frozenset[str]) -> str:
    last = len(text) - 1
    pieces = [
        "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))
        if character in reserved
        or not character.isprintable()
        or (character == "." and index in (0, last))
        or (character == " " and index == last)
        else character
        for index, character in enumerate(text[: _MAX_BYTES + 1])
    ]
    if len((name := "".join(pieces)).encode()) <= _MAX_BYTES:
        return name or EMPTY_KEY
    return f"{name.encode()[: _MAX_BYTES - 33].decode(errors='ignore')}~{_digest(text)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
