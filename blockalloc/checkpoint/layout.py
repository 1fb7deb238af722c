"""A checkpoint's bytes, as docs/stored-formats.md describes them."""

import hashlib
import json
from typing import IO, Any

from blockalloc.core.errors import CheckpointRefusedError, FormatError, shown

_MAGIC = b"blockalloc checkpoint "
_VERSION = 3  # every earlier one is read too


class CheckpointFormatError(CheckpointRefusedError, FormatError):
    """The file is not a checkpoint that can be read."""


def encode(header: dict[str, Any], pickled: bytes) -> bytes:
    """A header that was loaded keeps its `version`."""
    fields = dict(header)
    version = fields.pop("version", _VERSION)
    body = json.dumps(fields).encode() + b"\n" + pickled
    return _preamble(body, version) + body


def decode(file: IO[bytes], path: str) -> tuple[dict[str, Any], bytes]:
    """Its header, with its `version`, and its pickle."""
    title = file.readline(64)
    if not title.startswith(_MAGIC):
        raise foreign(path)
    checksum, body = file.readline(128), file.read()
    version = title.removeprefix(_MAGIC).strip().decode(errors="replace")
    if version.isdecimal() and not 1 <= int(version) <= _VERSION:
        raise CheckpointFormatError(
            f"the checkpoint {path} has format version {version}, but this blockalloc reads versions "
            f"1 to {_VERSION}; resume it with the blockalloc that wrote it"
        )
    if not version.isdecimal() or title + checksum != _preamble(body, int(version)):
        raise CheckpointFormatError(
            f"the checkpoint {path}, of format version {shown(title.removeprefix(_MAGIC))}, is corrupt (bad "
            "checksum); delete it to start again"
        )
    header, _, pickled = body.partition(b"\n")
    return json.loads(header) | {"version": int(version)}, pickled


def peek(file: IO[bytes]) -> Any:
    """Its header, or None. Whether it is sound is for `decode` to say."""
    return json.loads(file.readline()) if file.readline(64).startswith(_MAGIC) and file.readline(128) else None


def foreign(path: str) -> FormatError:
    return CheckpointFormatError(f"{path} exists and is not a blockalloc checkpoint; choose another path, or delete it")


def _preamble(body: bytes, version: int) -> bytes:
    return b"%s%d\n%s\n" % (_MAGIC, version, hashlib.sha256(body).hexdigest().encode())
