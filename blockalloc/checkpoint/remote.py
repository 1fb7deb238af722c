"""A checkpoint at a URL. It has the methods of a CheckpointFile."""

import contextlib
import io
import os
from typing import Any

from blockalloc.checkpoint import layout
from blockalloc.core.errors import CheckpointRefusedError
from blockalloc.io.storage.claimed import ClaimedObject
from blockalloc.io.storage.places import Url


class CheckpointObject:
    """Until a job has progress to record, the object holds only its claim."""

    def __init__(self, url: Url) -> None:
        self.path = str(url)
        self._object = ClaimedObject(url.folder.parent(), os.path.basename(url), self._overtaken)
        self._claim = {"claim": os.urandom(8).hex()}
        self._found: tuple[dict[str, Any], bytes] | None = None
        self._holds_only_claim, self._pid = False, os.getpid()

    def load(self) -> tuple[dict[str, Any], bytes] | None:
        if (data := self._object.read()) is not None:
            found = layout.decode(io.BytesIO(data), self.path)
            self._found = found if "operation" in found[0] else None
        return self._found

    def claim(self) -> None:
        found, self._found = self._found, None
        self.save(*found or ({}, b""))
        self._holds_only_claim = found is None

    def save(self, header: dict[str, Any], pickled: bytes) -> None:
        self._holds_only_claim = False
        self._object.replace(layout.encode(header | self._claim, pickled))

    def remove(self) -> None:
        self._holds_only_claim = False
        try:
            self._object.remove()
        except PermissionError as error:
            error.add_note("The job is finished, but has no right to delete its checkpoint")
            raise

    def close(self) -> None:
        if self._holds_only_claim and self._pid == os.getpid():
            with contextlib.suppress(OSError, CheckpointRefusedError):
                self.remove()

    def _overtaken(self) -> Exception:
        return CheckpointRefusedError(
            f"the checkpoint {self.path} is in use by another scan, or was deleted, so this one has stopped; give "
            "each scan its own"
        )
