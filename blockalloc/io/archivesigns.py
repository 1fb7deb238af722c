"""How zip and tar files are recognised. Every scan of files needs that, and few need to open one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from blockalloc.core.errors import FormatError

TAR_BLOCK = 512

_SUFFIX = r"\.(?:zip|tar|tgz|tbz2?|txz|tzst)(?:\.(?:gz|bz2|xz|zstd?))?"
_NAME = re.compile(_SUFFIX + r"\Z", re.IGNORECASE)
_FOLDER = re.compile(_SUFFIX + r"(?=/)", re.IGNORECASE)
_ENDINGS = frozenset(["zip", "tar", "tgz", "tbz", "bz2", "txz", "zst", "std", ".gz", ".xz"])  # quicker to rule out


class ArchiveFound(FormatError):
    """A file that was opened as one of records is an archive. Whoever can read its members catches this."""

    @classmethod
    def of(cls, path: str) -> "ArchiveFound":
        return cls(f"{path} is an archive inside an archive, but its name does not say so; unpack or rename it")


class Inside(NamedTuple):
    """What a path says beyond the archive that it goes on into."""

    pattern: str
    must_match: bool  # else it is one of several archives, and the others may have the members


def has_archive_suffix(path: str) -> bool:
    return path[-3:].lower() in _ENDINGS and _NAME.search(path, max(0, len(path) - 12)) is not None


def without_archive_suffix(path: str) -> str:
    return _NAME.sub("", path)


def ways_into_archives(path: str) -> Iterator[tuple[str, str]]:
    """Each way to take a path as that of an archive, and then of what is in it."""
    return ((path[: found.end()], path[found.end() :].strip("/")) for found in _FOLDER.finditer(path))


def is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06", b"PK00PK\x03\x04", b"PK\x07\x08PK\x03\x04"))


def is_archive(path: str, head: bytes) -> bool:
    """By its first bytes, after any decompression. The oldest tar files have no signature, nor has an empty one."""
    if is_zip(head) or head[257:265] in (b"ustar\x0000", b"ustar  \x00"):
        return True
    is_cut_short = len(head) < TAR_BLOCK and not re.search(rb"[\n<{]", head)  # nor a server's message
    return (is_cut_short or b"\0" in head[:156]) and has_archive_suffix(path)


def glob_remedy(path: str, suffix: str) -> str:
    """A sentence for the end of a message, if the path is that of a member whose name lacks the suffix."""
    archive, member = next(ways_into_archives(path), ("", suffix))
    return "" if suffix in member.lower() else f". To read only some members, use a glob: {archive}/**/*{suffix}*"
