"""A checkpoint on disk: its lock, and its atomic replacement."""

import contextlib
import hashlib
import io
import os
import stat
import time
from typing import Any

from blockalloc.allocator import heldfile
from blockalloc.checkpoint import layout
from blockalloc.core.errors import CheckpointRefusedError
from blockalloc.io.staging.file import StagedFile, check_file_system, sweep_beside
from blockalloc.io.storage.local import sync_folder
from blockalloc.io.storage.places import Url
from blockalloc.io.urls import is_url

_LOCK_ATTEMPTS = 5  # a scan that is ending removes the file that it had locked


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
            raise layout.foreign(self.path)
        if found.st_uid != os.geteuid() and found.st_uid != self._owner_of_new_files():
            raise CheckpointRefusedError(
                f"the checkpoint {self.path} belongs to another user, and loading it would run their code; "
                "choose another path"
            )
        with open(self.path, "rb") as file:
            return layout.decode(file, self.path)

    def claim(self) -> None:
        """Make it this job's, now that what it holds has been found to be. The lock has done that."""

    def save(self, header: dict[str, Any], pickled: bytes) -> None:
        staged = StagedFile(self.path, private=True)
        try:
            with open(staged.fd, "wb", closefd=False) as file:
                file.write(layout.encode(header, pickled))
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
    if isinstance(path, Url):
        return layout.peek(io.BytesIO(path.folder.parent().get(os.path.basename(path)) or b""))
    if is_url(path):
        raise PermissionError  # another job's, for which we have no credentials
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return layout.peek(file)
