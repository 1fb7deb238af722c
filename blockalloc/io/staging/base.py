"""Unfinished output, on a disk or in a store: files that take their names together.

Naming many files cannot be atomic, so a journal of the names is made durable first. From then on the output counts as
done, and the next run for the same template finishes the naming.
"""

import contextlib
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from blockalloc.core.errors import BlockallocError, FileChangedError
from blockalloc.io.staging.template import Template
from blockalloc.io.storage.folder import Folder
from blockalloc.io.storage.stretches import Stretch, stream

JOURNAL_VERSION = 1


class Entry(NamedTuple):
    """One line of a journal."""

    number: int
    name: str
    length: int
    records: int


class Written(NamedTuple):
    """What a worker has put into a draft."""

    length: int
    receipts: Sequence[tuple[int, str]] = ()  # places, each with the store's word for what is there


class Draft:
    """A file that has its final bytes, or is getting them, but not its name. Workers are sent copies to write to."""

    def __init__(self) -> None:
        self.number = int.from_bytes(os.urandom(6))  # a worker that is late can never write into a later run's
        self.length = 0
        self.receipts: list[tuple[int, str]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"receipts": []}

    def begin(self) -> None:
        """In the caller, before any write."""

    def divide(self, stretches: list[Stretch]) -> Iterator[tuple[int, list[Stretch]]]:
        """All its remaining bytes, in shares that can be written side by side. Each comes with its place."""
        yield 0, stretches

    def write(self, buffers: Iterable[Any]) -> Written:
        """Write the whole of it. As with `copy`, doing so twice does no harm."""
        raise NotImplementedError

    def copy(self, place: int, source: Folder, share: list[Stretch]) -> Written:
        return self.write(stream(source, share))

    def add(self, written: Written) -> None:
        """In the caller, once for each share."""
        self.length += written.length
        self.receipts += written.receipts


class Staging:
    """One output's hidden folder. With a checkpoint, each try of the job finds the same one."""

    template: Template
    folder: str
    files: Folder  # the same, for whatever is not yet in a draft
    takes_parts = False  # whether a draft can be given its bytes a part at a time, as they come

    def journal(self) -> list[Entry] | None:
        """Of a run that was stopped while it published."""
        raise NotImplementedError

    def claim(self) -> list[Entry] | None:
        """Make the folder this run's, now that the checkpoint is. Returns the journal as it is now."""
        return self.journal()

    def start_afresh(self) -> None:
        """Forget the journal."""
        raise NotImplementedError

    def token(self, expected: str | None) -> str:
        """Make or check the token that tells these files from another job's whose checkpoint has the same name."""
        raise NotImplementedError

    def share(self) -> None:
        """Get ready for `files` to be written to."""

    def draft(self, name: str) -> Draft:
        raise NotImplementedError

    def sync(self, numbers: Sequence[int]) -> None:
        """Make these drafts or staged files durable."""

    def folds_case(self) -> bool:
        return False

    def turn_to_publish(self) -> contextlib.AbstractContextManager[None]:
        """Keep other runs from publishing meanwhile, where that is possible."""
        return contextlib.nullcontext()

    def publish(self, entries: list[Entry], journalled: bool) -> None:
        """Give the files, already synced, their names. Whatever is likely to fail is tried before any has its name."""
        raise NotImplementedError

    def finish(self, entries: list[Entry]) -> None:
        """Name those that have no name yet."""
        raise NotImplementedError

    @property
    def half_published(self) -> bool:
        raise NotImplementedError

    def close(self, keep: bool) -> None:
        raise NotImplementedError

    def _entries_of(self, journal: Any) -> list[Entry]:
        if journal["version"] != JOURNAL_VERSION:
            raise BlockallocError(f"another version of blockalloc left {self.folder}; finish that job with it")
        return [Entry(*entry) for entry in journal["files"]]

    def _not_ours(self) -> Exception:
        return FileChangedError(
            f"the unfinished output in {self.folder} is not the checkpoint's; save to the same place as before, or "
            "delete the checkpoint to start again"
        )


def digest(*texts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()
