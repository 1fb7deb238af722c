"""A checkpoint on disk: its format (docs/failures.md), its lock, and its atomic replacement."""

import contextlib
import hashlib
import json
import os
import stat
import time
from typing import Any

from blockalloc.allocator import heldfile
from blockalloc.core.errors import CheckpointRefusedError, FormatError, shown
from blockalloc.io.staging.file import StagedFile, check_file_system, sweep_beside, sync_folder

_MAGIC = b"blockalloc checkpoint "
_VERSION = 3  # every earlier one is read too
_LOCK_ATTEMPTS = 5  # a scan that is ending removes the file that it had locked


class CheckpointFormatError(CheckpointRefusedError, FormatError):
    """The file is not a checkpoint that can be read."""


class CheckpointFile:
    """The file, locked until close(). The lock is on a hidden one beside it, since it is often replaced."""

    def __init__(self, path: str) -> None:
        self.path = path
        sweep_beside(path)
        folder, name = os.path.split(path)
        check_file_system(path, folder)
        self._lock_path = os.path.join(folder, f".blockalloc-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.tmp")
        self._pid = os.getpid()
        for _ in range(_LOCK_ATTEMPTS):
            try:
                self._lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            except OSError as error:
                error.filename = path
                raise
            if heldfile.hold(self._lock, self._lock_path, exclusive=True):
                return
            os.close(self._lock)
            time.sleep(0.02)
        raise CheckpointRefusedError(f"the checkpoint {path} is in use by another scan; give each scan its own")

    def load(self) -> tuple[dict[str, Any], bytes] | None:
        """Its header, with its `version`, and its pickle; None if there is no file."""
        try:
            found = os.stat(self.path)
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(found.st_mode):
            raise self._foreign()
        if found.st_uid != os.geteuid() and found.st_uid != self._owner_of_new_files():
            raise CheckpointRefusedError(
                f"the checkpoint {self.path} belongs to another user, and loading it would run their code; "
                "choose another path"
            )
        with open(self.path, "rb") as file:
            title = file.readline(64)
            if not title.startswith(_MAGIC):
                raise self._foreign()
            checksum, body = file.readline(128), file.read()
        version = title.removeprefix(_MAGIC).strip().decode(errors="replace")
        if version.isdecimal() and not 1 <= int(version) <= _VERSION:
            raise CheckpointFormatError(
                f"the checkpoint {self.path} has format version {version}, but this blockalloc reads versions "
                f"1 to {_VERSION}; resume it with the blockalloc that wrote it"
            )
        if not version.isdecimal() or title + checksum != _preamble(body, int(version)):
            raise CheckpointFormatError(
                f"the checkpoint {self.path}, of format version {shown(title.removeprefix(_MAGIC))}, is corrupt (bad "
                "checksum); delete it to start again"
            )
        header, _, pickled = body.partition(b"\n")
        return json.loads(header) | {"version": int(version)}, pickled

    def save(self, header: dict[str, Any], pickled: bytes) -> None:
        body = json.dumps(header).encode() + b"\n" + pickled
        staged = StagedFile(self.path, private=True)
        try:
            with open(staged.fd, "wb", closefd=False) as file:
                file.writelines([_preamble(body), body])
            staged.publish()
        except OSError as error:
            error.filename = self.path
            raise
        finally:
            staged.close()

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)
            sync_folder(self.path)

    def close(self) -> None:
        try:
            if self._pid == os.getpid():
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._lock_path)
        finally:
            os.close(self._lock)

    def _owner_of_new_files(self) -> int:
        """The user who owns what we create there, since a mount may map owners."""
        with contextlib.closing(StagedFile(self.path, private=True)) as new:
            return os.stat(new.path).st_uid

    def _foreign(self) -> FormatError:
        return CheckpointFormatError(
            f"{self.path} exists and is not a blockalloc checkpoint; choose another path, or delete it"
        )


def _preamble(body: bytes, version: int = _VERSION) -> bytes:
    return b"%s%d\n%s\n" % (_MAGIC, version, hashlib.sha256(body).hexdigest().encode())


def count_stored_inputs(path: str) -> int | None:
    """How many inputs a checkpoint names; None unless it is one."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return len(_peek(path)["inputs"])
    return None


def names_spill(path: str, name: str) -> bool:
    """Whether a checkpoint counts on the folder of runs that has this name. If it cannot be opened, it may."""
    try:
        return name in map(os.path.basename, _peek(path)["spill"])
    except (ValueError, LookupError, TypeError):
        return False
    except OSError:
        return True


def _peek(path: str) -> Any:
    """A checkpoint's header, or None. Whether it is sound is for `load` to say."""
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.readline(64).startswith(_MAGIC) and file.readline(128):
                return json.loads(file.readline())
    return None
