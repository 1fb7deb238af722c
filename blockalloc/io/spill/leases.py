"""Folders of runs in a store, which has no locks. Each holds a lease instead: who made it, and when it last lived."""

import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from blockalloc.io.remote.requests import wait
from blockalloc.io.staging.file import kernel_id
from blockalloc.io.storage.folder import MARKER
from blockalloc.io.storage.places import Url
from blockalloc.io.urls import is_url

RENEWAL_SECONDS, LEASE_SECONDS = 300, 3600

_NAME = re.compile(r"\.blockalloc-[0-9a-f]{24}\.runs")


class LeasedFolder:
    """It has the methods of a LockedFolder."""

    def __init__(self, place: str) -> None:
        assert isinstance(place, Url)
        self.place, self._closed = place, threading.Event()
        self._renewing: threading.Thread | None = None

    @classmethod
    def create(cls, parent: str, checkpoint: str | None) -> Self:
        assert isinstance(parent, Url)
        folder = cls(Url.of(parent.folder.child(f".blockalloc-{os.urandom(12).hex()}.runs")))
        folder._renew(checkpoint)
        if not checkpoint:  # else it lasts for as long as that names it
            folder._renewing = threading.Thread(target=folder._keep_alive, name="blockalloc-lease", daemon=True)
            folder._renewing.start()
        return folder

    @staticmethod
    def sweep(parent: str, checkpoint: str | None, is_named: Callable[[str, str], bool]) -> None:
        """Remove those whose jobs are known to be dead, unless their checkpoints name them."""
        assert isinstance(parent, Url)
        names = parent.folder.children(".blockalloc-")
        for name in filter(_NAME.fullmatch, names):
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                folder = parent.folder.child(name)
                if (lease := folder.get(MARKER)) is None or _is_abandoned(
                    json.loads(lease), name, checkpoint, is_named
                ):
                    folder.delete_all()

    @staticmethod
    def exists(place: str) -> bool:
        return isinstance(place, Url) and place.folder.has(MARKER)

    def close(self, keep: bool) -> None:
        self._closed.set()
        if self._renewing:
            self._renewing.join()
        if not keep:
            self.place.folder.discard()

    def _renew(self, checkpoint: str | None) -> None:
        lease = {"checkpoint": checkpoint, "machine": _machine(), "pid": os.getpid(), "time": time.time()}
        wait(self.place.folder.put(MARKER, json.dumps(lease).encode()))

    def _keep_alive(self) -> None:
        while not self._closed.wait(RENEWAL_SECONDS):
            with contextlib.suppress(OSError):
                self._renew(None)


def _is_abandoned(lease: Any, name: str, checkpoint: str | None, is_named: Callable[[str, str], bool]) -> bool:
    owner, is_here = lease["checkpoint"], lease["machine"] == _machine()
    is_dead = is_here and not _is_running(lease["pid"])
    if not owner:
        return is_dead or bool(time.time() - lease["time"] > LEASE_SECONDS)
    if checkpoint and owner == checkpoint and (is_here or is_url(owner)):  # which is ours now
        return not is_named(checkpoint, name)
    return is_dead and not is_named(owner, name)


def _machine() -> str:
    """The same for those who share process numbers."""
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return kernel_id().decode(errors="replace").strip() + namespace


def _is_running(pid: int) -> bool:
    with contextlib.suppress(PermissionError):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
    return True
