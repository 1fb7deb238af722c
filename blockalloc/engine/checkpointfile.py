"""A checkpoint on disk: its format (docs/failures.md), its lock, and its atomic replacement."""

import hashlib
import json
import os
import stat
from typing import Any

from blockalloc.allocator import heldfile
from blockalloc.errors import BlockallocError, FormatError
from blockalloc.storage.staged import StagedFile, sweep_beside, sync_folder

_MAGIC = b"blockalloc checkpoint "
_VERSION = 1


class CheckpointRefusedError(BlockallocError, ValueError):
    """The checkpoint is sound, but not this scan's to use."""


class CheckpointFile:
    """Whichever file has the name is locked for as long as its scan runs: each new one is locked before it is named."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._fd: int | None = None

    def load(self) -> tuple[dict[str, Any], bytes] | None:
        """Take over the file, and return its header and its pickle; None if there is no file."""
        sweep_beside(self.path)
        try:
            found = os.stat(self.path)
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(found.st_mode):
            raise self._foreign()
        if found.st_uid != os.geteuid():
            raise CheckpointRefusedError(
                f"the checkpoint {self.path} belongs to another user, and loading it would run their code; "
                "choose another path"
            )
        self._fd = os.open(self.path, os.O_RDWR)
        if not heldfile.hold(self._fd, exclusive=True):
            raise self._in_use()
        with open(self._fd, "rb", closefd=False) as file:
            title = file.readline(64)
            if not title.startswith(_MAGIC):
                raise self._foreign()
            checksum, body = file.readline(128), file.read()
        version = title.removeprefix(_MAGIC).strip().decode(errors="replace")
        if version.isdecimal() and version != str(_VERSION):
            raise FormatError(
                f"the checkpoint {self.path} has format version {version}, but this blockalloc reads version "
                f"{_VERSION}; resume it with the blockalloc that wrote it"
            )
        if title + checksum != _preamble(body):
            raise FormatError(f"the checkpoint {self.path} is corrupt (bad checksum); delete it to start again")
        header, _, pickled = body.partition(b"\n")
        return json.loads(header), pickled

    def save(self, header: dict[str, Any], pickled: bytes) -> None:
        body = json.dumps(header).encode() + b"\n" + pickled
        staged = StagedFile(self.path, private=True)
        try:
            with open(staged.fd, "wb", closefd=False) as file:
                file.writelines([_preamble(body), body])
            staged.publish(replace=self._fd is not None)
            replaced, self._fd = self._fd, os.dup(staged.fd)
        except FileExistsError:
            raise self._in_use() from None
        except OSError as error:
            error.filename = self.path
            raise
        finally:
            staged.close()
        if replaced is not None:
            os.close(replaced)

    def remove(self) -> None:
        if self._fd is not None:
            heldfile.unlink_if_same(self.path, self._fd)
            sync_folder(self.path)

    def close(self) -> None:
        if self._fd is not None:
            fd, self._fd = self._fd, None
            os.close(fd)

    def _foreign(self) -> FormatError:
        return FormatError(f"{self.path} exists and is not a blockalloc checkpoint; choose another path, or delete it")

    def _in_use(self) -> CheckpointRefusedError:
        return CheckpointRefusedError(f"the checkpoint {self.path} is in use by another scan; give each scan its own")


def _preamble(body: bytes) -> bytes:
    return b"%s%d\n%s\n" % (_MAGIC, _VERSION, hashlib.sha256(body).hexdigest().encode())
