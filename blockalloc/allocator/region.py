"""Shared regions: small files in a private folder, which any process of the same user can map.

A region is a checksummed header, holding the constants its creator chose, followed by words that start at zero.
"""

import errno
import os
import stat
import struct
import time
import weakref
import zlib
from typing import Any, Self

from blockalloc.allocator import heldfile
from blockalloc.allocator.mapping import Mapping
from blockalloc.core.errors import ClosedError, StaleHandleError

_MAGIC = b"BLKALLOC"
_LAYOUT_VERSION = 1
_HEADER = struct.Struct("<8sI16s16sQ456p")  # magic, layout, kind, nonce, number of words, settings
_HEADER_BYTES = _HEADER.size + 4  # and a CRC; 512 in all, so that the words start on a cache line
_SUFFIX = ".region"
_MAX_NAME_BYTES = 200
_SWEEP_SECONDS = 0.02

_swept = "", 0.0


def _shared_folder() -> str:
    """This user's folder of regions, created if need be."""
    parent = os.environ.get("BLOCKALLOC_SHM_DIR")
    if not parent and os.access("/dev/shm", os.W_OK | os.X_OK):
        parent = "/dev/shm"
    elif not parent:
        import tempfile

        parent = tempfile.gettempdir()
    folder = os.path.join(os.path.abspath(parent), f"blockalloc-{os.geteuid()}")
    try:
        _check_private(folder)
    except FileNotFoundError:
        os.makedirs(folder, 0o700, exist_ok=True)
        _check_private(folder)
    return folder


def _sweep(folder: str, always: bool) -> None:
    """Not more often than a process can start and be killed, since each scan makes several regions."""
    global _swept
    if always or _swept[0] != folder or time.monotonic() - _swept[1] > _SWEEP_SECONDS:
        heldfile.sweep(folder, lambda entry: entry.endswith(_SUFFIX))
        _swept = folder, time.monotonic()


def _check_private(folder: str) -> None:
    found = os.lstat(folder)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(
            errno.EACCES,
            "shared state needs a real folder of your own with mode 0700; remove this one or set BLOCKALLOC_SHM_DIR",
            folder,
        )


def _named_path(kind: str, name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a str, not {type(name).__name__}")
    if not 0 < len(os.fsencode(name)) <= _MAX_NAME_BYTES or "/" in name or "\0" in name or name in (".", ".."):
        raise ValueError(f"name must be a file name of 1 to {_MAX_NAME_BYTES} bytes without '/', not {name!r}")
    return os.path.join(_shared_folder(), f"{kind}.{name}{_SUFFIX}")


def _release(fd: int, path: str, creator: int | None) -> None:
    try:
        if creator == os.getpid():
            heldfile.unlink_if_same(path, fd)
    finally:
        os.close(fd)


class Region:
    """A handle that pickles as a path and a nonce.

    It attaches on first use, because an exception during unpickling hangs a Pool.
    """

    def __init__(self, kind: str, path: str, nonce: bytes | None) -> None:
        self.kind = kind
        self.path = path
        self.nonce = nonce
        self._mapping: Mapping | None = None
        self._finalizer: weakref.finalize[..., Any] | None = None
        self._closed = False

    @classmethod
    def create(cls, kind: str, nwords: int, settings: bytes = b"", name: str | None = None) -> Self:
        """Make a region, which lasts until this handle is closed or collected."""
        named = None if name is None else _named_path(kind, name)
        folder = _shared_folder()
        _sweep(folder, always=named is not None)
        nonce = os.urandom(16)
        header = _HEADER.pack(_MAGIC, _LAYOUT_VERSION, kind.encode(), nonce, nwords, settings)
        fd, path = heldfile.create_held(os.path.join(folder, f"{kind}-"), _SUFFIX, 0o600)
        try:
            # Written, not truncated to size: on a full tmpfs the first store into a hole is a SIGBUS.
            with open(fd, "wb", closefd=False) as file:
                file.write(header + zlib.crc32(header).to_bytes(4, "little") + bytes(8 * nwords))
            mapping = Mapping(fd, _HEADER_BYTES, nwords, settings)
            if named is not None:
                os.link(path, named)  # the name appears only once the region is whole
                os.unlink(path)
        except BaseException as error:
            _release(fd, path, os.getpid())
            if isinstance(error, FileExistsError):
                raise FileExistsError(f"a {kind} named {name!r} is in use; close it or choose another name") from None
            if isinstance(error, OSError):
                error.add_note(f"while creating shared state in {folder}; BLOCKALLOC_SHM_DIR chooses another place")
            raise
        region = cls(kind, named or path, nonce)
        region._adopt(fd, mapping, creator=os.getpid())
        return region

    @classmethod
    def attach(cls, kind: str, name: str) -> Self:
        region = cls(kind, _named_path(kind, name), None)
        region.mapping()
        return region

    def disown(self) -> None:
        """Leave the file for other processes. A sweep removes it once none of them holds it."""
        if self._finalizer is not None and (pending := self._finalizer.detach()):
            self._adopt(pending[2][0], self.mapping(), creator=None)

    def mapping(self) -> Mapping:
        if self._closed:
            raise ClosedError(f"this {self.kind} is closed; use it before close(), inside its `with` block")
        return self._mapping or self._open()

    def close(self) -> None:
        self._closed = True
        self._mapping = None
        if self._finalizer is not None:
            self._finalizer()

    def __reduce__(self) -> tuple[Any, ...]:
        if self._closed:
            raise ClosedError(f"this {self.kind} is closed, so it cannot be sent to another process")
        return Region, (self.kind, self.path, self.nonce)

    def _adopt(self, fd: int, mapping: Mapping, creator: int | None) -> None:
        self._mapping = mapping
        self._finalizer = weakref.finalize(self, _release, fd, self.path, creator)

    def _open(self) -> Mapping:
        try:
            _check_private(os.path.dirname(self.path))
            fd = os.open(self.path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        except FileNotFoundError:
            raise self._gone() from None
        try:
            if not heldfile.hold(fd, self.path):
                raise self._gone()
            mapping = Mapping(fd, _HEADER_BYTES, *self._read_header(fd))
        except BaseException:
            os.close(fd)
            raise
        self._adopt(fd, mapping, creator=None)
        return mapping

    def _read_header(self, fd: int) -> tuple[int, bytes]:
        header = os.pread(fd, _HEADER_BYTES, 0)
        if len(header) < _HEADER_BYTES or not header.startswith(_MAGIC):
            raise self._stale("it is corrupt, or not ours. Create it afresh")
        _, layout, kind, nonce, nwords, settings = _HEADER.unpack_from(header)
        if layout != _LAYOUT_VERSION:
            raise self._stale(
                f"it has layout {layout}, but this blockalloc reads layout {_LAYOUT_VERSION}. "
                "Use one blockalloc version in every process"
            )
        intact = zlib.crc32(header[:-4]) == int.from_bytes(header[-4:], "little")
        if not intact or os.fstat(fd).st_size != _HEADER_BYTES + 8 * nwords:
            raise self._stale("it is corrupt or cut short. Create it afresh")
        if kind.rstrip(b"\0") != self.kind.encode() or self.nonce not in (None, nonce):
            raise self._stale("the one this handle came from was closed, and its name reused. Send a new handle")
        self.nonce = nonce
        return nwords, settings

    def _gone(self) -> StaleHandleError:
        return self._stale(
            "it was closed, never created, or made on another host. Keep it open in its creator while others use it"
        )

    def _stale(self, reason: str) -> StaleHandleError:
        return StaleHandleError(f"cannot attach to the {self.kind} at {self.path!r}: {reason}.")
