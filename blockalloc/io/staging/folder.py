"""Unfinished output on a disk: a hidden folder of numbered files, which are renamed."""

import contextlib
import errno
import fcntl
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from blockalloc.allocator import heldfile
from blockalloc.core.errors import BlockallocError, FileChangedError
from blockalloc.io import hints
from blockalloc.io.staging.base import JOURNAL_VERSION, Draft, Entry, Staging, Written, digest
from blockalloc.io.staging.file import StagedFile, mode_to_keep, own_prefix
from blockalloc.io.staging.template import Template
from blockalloc.io.storage.folder import Folder
from blockalloc.io.storage.local import FEW_FILES, LocalFolder, sync_folder
from blockalloc.io.storage.stretches import Stretch, divided, stream

_ORPHAN_SECONDS = 3  # a killed caller's workers exit well within this
_TURN_SECONDS = 30  # whoever holds the folder for longer is not one of us
_SHARE_BYTES = 64 << 20  # a multiple of any page size, so that no two machines cache the same page


def _kept_prefix(template: Template) -> str:
    return f".blockalloc-{digest(str(template))[:16]}"


def kept_name(template: Template, checkpoint: str) -> str:
    return f"{_kept_prefix(template)}{digest(os.path.basename(checkpoint))[:16]}.partial"


class _FileDraft(Draft):
    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder = LocalFolder(folder.path, is_durable=True)

    def divide(self, stretches: list[Stretch]) -> Iterator[tuple[int, list[Stretch]]]:
        return zip(itertools.count(0, _SHARE_BYTES), divided(stretches, itertools.repeat(_SHARE_BYTES)))

    def write(self, buffers: Iterable[Any]) -> Written:
        return Written(self._folder.write(str(self.number), buffers))

    def copy(self, place: int, source: Folder, share: list[Stretch]) -> Written:
        return Written(self._folder.write(str(self.number), stream(source, share), place))


class LocalStaging(Staging):
    """It is locked until close(). One that has a `checkpoint` is never swept."""

    def __init__(self, template: Template, checkpoint: str | None) -> None:
        self.template = template
        self._pid = os.getpid()
        self._renaming = True  # if it has a journal
        name = checkpoint and kept_name(template, checkpoint)
        while True:
            fresh = f"{own_prefix(template.root)}{digest(str(template))[:8]}{os.urandom(8).hex()}.tmp"
            self.folder = os.path.join(template.root, name or fresh)
            self.files = LocalFolder(self.folder, is_durable=bool(checkpoint))
            with contextlib.suppress(FileExistsError):
                os.mkdir(self.folder, 0o700)
            if self._acquire(_ORPHAN_SECONDS if checkpoint else 0):
                return
            if name:  # else a sweep came between the mkdir and the lock
                raise BlockallocError(f"{template.path} is being written by another scan; let that finish first")

    @classmethod
    def abandoned(cls, template: Template) -> Iterator[Self]:
        """The folders of this template that killed runs left with a journal. Any without one are removed."""
        try:
            names, prefix = os.listdir(template.root), re.escape(own_prefix(template.root))
        except OSError:
            return
        for found in filter(None, map(re.compile(prefix + r"([0-9a-f]{8})[0-9a-f]{16}\.tmp").fullmatch, names)):
            staging = cls.__new__(cls)
            staging.template, staging._pid, staging._renaming = template, os.getpid(), True
            staging.folder = os.path.join(template.root, found[0])
            try:
                if not staging._acquire(0, without_locks=False):
                    continue
            except OSError:
                continue
            if not os.path.exists(staging._journal_path):
                staging.close(keep=False)
            elif found[1] == digest(str(template))[:8]:
                yield staging
            else:
                staging.close(keep=True)

    def path(self, number: int) -> str:
        return f"{self.folder}/{number}"

    def create(self, number: int, data: bytes) -> None:
        fd = os.open(self.path(number), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666)
        with open(fd, "wb") as file:
            file.write(data)

    def cut_back(self, number: int, length: int) -> None:
        """Truncate a file to the `length` that a checkpoint covers."""
        if (size := _size(path := self.path(number))) is None or size < length:
            raise FileChangedError(
                f"the checkpoint counts on {length} bytes of unfinished output in {path}, which is missing or shorter; "
                "delete the checkpoint to start again"
            )
        if size > length:
            os.truncate(path, length)

    def token(self, expected: str | None) -> str:
        if expected is None:
            os.pwrite(self.lock, (token := os.urandom(8).hex()).encode(), 0)
            os.fsync(self.lock)
            return token
        if os.pread(self.lock, 64, 0) != expected.encode():
            raise self._not_ours()
        return expected

    def folds_case(self) -> bool:
        return os.path.exists(f"{self.folder}/LOCK")

    def draft(self, name: str) -> Draft:
        self.create((draft := _FileDraft(self.files)).number, b"")
        return draft

    def sync(self, numbers: Sequence[int]) -> None:
        self.files.sync(list(map(str, numbers)))
        sync_folder(self.folder)

    def journal(self) -> list[Entry] | None:
        try:
            with open(self._journal_path, "rb") as file:
                journal = json.load(file)
        except FileNotFoundError:
            return None
        return self._entries_of(journal)

    def turn_to_publish(self) -> contextlib.AbstractContextManager[None]:
        return self._root_locked()

    @contextlib.contextmanager
    def _root_locked(self) -> Iterator[None]:
        """Lock the output's folder, where that is possible: two runs that renamed at once would leave a mixture."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(PermissionError):
                stack.callback(os.close, fd := os.open(self.template.root, os.O_RDONLY))
                deadline = time.monotonic() + _TURN_SECONDS
                while not _try_lock(fd) and time.monotonic() < deadline:
                    time.sleep(0.02)
            yield

    def publish(self, entries: list[Entry], journalled: bool) -> None:
        for entry in entries:
            if _size(staged := self.path(entry.number)) != entry.length:
                raise FileChangedError(f"the unfinished output {staged} was changed or removed; run the scan again")
        self.prepare(entries)
        self._cancel_other_journals()
        if journalled:
            with open(unfinished := self._journal_path + ".tmp", "w") as file:
                json.dump({"version": JOURNAL_VERSION, "files": entries}, file)
                file.flush()
                os.fsync(file.fileno())
            self._renaming = True
            os.replace(unfinished, self._journal_path)
            sync_folder(self._journal_path)
        self.finish(entries)

    def finish(self, entries: list[Entry]) -> None:
        self._renaming = True
        self.deliver(entries)
        self._renaming = False

    def prepare(self, entries: list[Entry]) -> None:
        folders, owners = {os.path.dirname(self._target(entry)) for entry in entries}, dict[tuple[str, str], str]()
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        real = {folder: os.path.realpath(folder) for folder in folders}
        for entry in entries:
            folder, name = os.path.split(target := self._target(entry))
            if (other := owners.setdefault((real[folder], name), entry.name)) != entry.name:
                raise ValueError(f"the outputs {other} and {entry.name} are one file, through a link; remove that")
            if (mode := mode_to_keep(target)) is not None:
                with contextlib.suppress(PermissionError):  # file systems without modes
                    os.chmod(self.path(entry.number), mode)

    def deliver(self, entries: list[Entry]) -> None:
        """Rename the files that are still here."""
        folders = set()
        for entry in entries:
            target = self._target(entry)
            if os.path.exists(staged := self.path(entry.number)):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                _move(staged, target)
            folders.add(os.path.dirname(target))
            name = entry.name
            while name := os.path.dirname(name):
                folders.add(os.path.join(self.template.root, os.path.dirname(name)).rstrip("/") or "/")
        if len(folders) > FEW_FILES:
            hints.sync_file_system(self.lock)
        for folder in folders:
            sync_folder(folder + "/")

    @property
    def half_published(self) -> bool:
        return self._renaming and os.path.exists(self._journal_path)

    def start_afresh(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._journal_path)
            sync_folder(self._journal_path)

    def close(self, keep: bool) -> None:
        try:
            if self._pid == os.getpid():
                with contextlib.suppress(OSError):
                    keep = keep and (os.listdir(self.folder) != ["lock"] or os.fstat(self.lock).st_size > 0)
                if not keep:
                    self._remove()
                with contextlib.suppress(OSError):
                    fcntl.flock(self.lock, fcntl.LOCK_UN)  # idle workers may still have a copy
        finally:
            os.close(self.lock)

    @property
    def _journal_path(self) -> str:
        return f"{self.folder}/journal"

    def _cancel_other_journals(self) -> None:
        """Remove other runs' journals for this template: what they have yet to rename is older than this output."""
        with contextlib.suppress(PermissionError):
            for name in os.listdir(root := self.template.root):
                if name.startswith(_kept_prefix(self.template)) and name != os.path.basename(self.folder):
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(os.path.join(root, name, "journal"))

    def _remove(self) -> None:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(self.folder), key=lambda name: (name != "journal", name == "lock")):
                path = f"{self.folder}/{name}"
                if name == "lock":  # NFS and FUSE keep a file that a worker still has open, and so its folder
                    os.rename(path, path := f"{self.template.root}/{own_prefix(self.folder)}{os.urandom(8).hex()}.lock")
                os.unlink(path)
            os.rmdir(self.folder)

    def _acquire(self, seconds: float, without_locks: bool = True) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            try:
                self.lock = os.open(f"{self.folder}/lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            except FileNotFoundError:
                return False
            if heldfile.hold(self.lock, f"{self.folder}/lock", exclusive=True, without_locks=without_locks):
                return True
            os.close(self.lock)
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)

    def _target(self, entry: Entry) -> str:
        path = os.path.join(self.template.root, entry.name)
        return os.path.realpath(path) if os.path.islink(path) else path


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)
    return True


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return None


def _move(staged: str, target: str) -> None:
    try:
        os.replace(staged, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with contextlib.closing(StagedFile(target)) as copy:  # a link or a mount leads to another file system
            with open(staged, "rb") as source, open(copy.fd, "wb", closefd=False) as destination:
                shutil.copyfileobj(source, destination, 1 << 20)
            copy.publish()
        os.unlink(staged)
