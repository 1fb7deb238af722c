"""A hidden folder of numbered files that take their names together.

Renaming many files cannot be atomic, so a journal of the names is made durable first. From then on the output counts as
done, and the next run for the same template finishes the renaming.
"""

import contextlib
import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

from blockalloc.allocator import heldfile
from blockalloc.core.errors import BlockallocError, FileChangedError
from blockalloc.io import hints
from blockalloc.io.staging.file import StagedFile, mode_to_keep, own_prefix, sync_folder
from blockalloc.io.staging.template import Template

_JOURNAL_VERSION = 1
_ORPHAN_SECONDS = 3  # a killed caller's workers exit well within this
_FEW_FILES = 16
_TURN_SECONDS = 30  # whoever holds the folder for longer is not one of us


class Entry(NamedTuple):
    """One line of a journal."""

    number: int
    name: str
    length: int
    records: int


def _digest(*texts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()


def _kept_prefix(template: Template) -> str:
    return f".blockalloc-{_digest(str(template))[:16]}"


class Staging:
    """One output's hidden folder, locked until close(). With a `checkpoint` each try finds it, and none sweeps it."""

    def __init__(self, template: Template, checkpoint: str | None) -> None:
        self.template = template
        self._pid = os.getpid()
        self._renaming = True  # if it has a journal
        name = checkpoint and f"{_kept_prefix(template)}{_digest(os.path.basename(checkpoint))[:16]}.partial"
        while True:
            fresh = f"{own_prefix(template.root)}{_digest(str(template))[:8]}{os.urandom(8).hex()}.tmp"
            self.folder = os.path.join(template.root, name or fresh)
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
            elif found[1] == _digest(str(template))[:8]:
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
        """Make or check the token that tells these files from another job's whose checkpoint has the same name."""
        if expected is None:
            os.pwrite(self.lock, (token := os.urandom(8).hex()).encode(), 0)
            os.fsync(self.lock)
            return token
        if os.pread(self.lock, 64, 0) != expected.encode():
            raise FileChangedError(
                f"the unfinished output in {self.folder} is not the checkpoint's; delete the checkpoint to start again"
            )
        return expected

    def folds_case(self) -> bool:
        return os.path.exists(f"{self.folder}/LOCK")

    def sync(self, numbers: Collection[int]) -> None:
        """Make these files durable. Never retry a failure: a second fsync would succeed without the data."""
        paths = list(map(self.path, numbers))
        if len(paths) > _FEW_FILES:
            from concurrent.futures import ThreadPoolExecutor

            hints.sync_file_system(self.lock)  # one commit for all; only fsync is sure to reach a file server
            with ThreadPoolExecutor(_FEW_FILES) as threads:
                list(threads.map(_sync_files, [paths[first::_FEW_FILES] for first in range(_FEW_FILES)]))
        else:
            _sync_files(paths)
        sync_folder(self.path(0))
        sync_folder(self.folder)

    def journal(self) -> list[Entry] | None:
        try:
            with open(self._journal_path, "rb") as file:
                journal = json.load(file)
        except FileNotFoundError:
            return None
        if journal["version"] != _JOURNAL_VERSION:
            raise BlockallocError(f"another version of blockalloc left {self.folder}; finish that job with it")
        return [Entry(*entry) for entry in journal["files"]]

    @contextlib.contextmanager
    def turn_to_publish(self) -> Iterator[None]:
        """Lock the output's folder, where that is possible: two runs that renamed at once would leave a mixture."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(PermissionError):
                stack.callback(os.close, fd := os.open(self.template.root, os.O_RDONLY))
                deadline = time.monotonic() + _TURN_SECONDS
                while not _try_lock(fd) and time.monotonic() < deadline:
                    time.sleep(0.02)
            yield

    def publish(self, entries: list[Entry], journalled: bool) -> None:
        """Give the files, already synced, their names. Whatever is likely to fail is tried before any has its name."""
        for entry in entries:
            if _size(staged := self.path(entry.number)) != entry.length:
                raise FileChangedError(f"the unfinished output {staged} was changed or removed; run the scan again")
        self.prepare(entries)
        self._cancel_other_journals()
        if journalled:
            with open(unfinished := self._journal_path + ".tmp", "w") as file:
                json.dump({"version": _JOURNAL_VERSION, "files": entries}, file)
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
        if len(folders) > _FEW_FILES:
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


def _sync_files(paths: list[str]) -> None:
    for path in paths:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb", buffering=0) as file:
            os.fsync(file.fileno())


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
