"""Unfinished output in a store: drafts, and a hidden folder beside the output whose marker holds the journal."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

from blockalloc.core.errors import CheckpointRefusedError, FileChangedError
from blockalloc.io.remote.requests import wait
from blockalloc.io.staging.base import JOURNAL_VERSION, Entry, Staging, digest
from blockalloc.io.staging.drafts import HiddenObject, StoreDraft, Upload, abort_upload, open_uploads
from blockalloc.io.staging.urltemplate import RemoteTemplate
from blockalloc.io.storage.claimed import ClaimedObject
from blockalloc.io.storage.folder import MARKER
from blockalloc.io.storage.remote import StoreFolder, for_each
from blockalloc.io.urls import is_url

_KEPT, _FRESH = ".partial", ".tmp"


class RemoteStaging(Staging):
    """The folder is made only if it is needed, so that one file can be saved with no right but to write it."""

    template: RemoteTemplate
    files: StoreFolder

    def __init__(self, template: RemoteTemplate, checkpoint: str | None, shards: str, name: str = "") -> None:
        """`shards` sets apart the jobs that may write to one template together."""
        self.template, self._root, self._shards = template, template.folder, shards
        self._prefix = f".blockalloc-{digest(template.relative, shards)[:16]}"
        checkpoint = checkpoint and (
            checkpoint if is_url(checkpoint) else os.path.basename(checkpoint)
        )  # that may move
        own = digest(checkpoint)[:16] + _KEPT if checkpoint else os.urandom(8).hex() + _FRESH
        self._name = name or self._prefix + own
        self.files, self.takes_parts = self._root.child(self._name), self._root.is_s3
        self.folder, self._kind = self.files.path, Upload if self.takes_parts else HiddenObject
        self._claimed = ClaimedObject(self.files, MARKER, self._overtaken) if checkpoint else None
        self._is_found = bool(checkpoint or name)  # else nobody can have written to it
        self._marker: dict[str, Any] | None = None  # as we last read or wrote it
        self._drafts: dict[int, StoreDraft] = {}  # that are not published
        self._pid, self._is_ours, self._is_publishing = os.getpid(), False, False

    def abandoned(self) -> Iterator["RemoteStaging"]:
        """The folders of runs with no checkpoint that were stopped while they published."""
        for name in self._others() if self.template.fields else ():
            if name.endswith(_FRESH):
                other = RemoteStaging(self.template, None, self._shards, name)
                with contextlib.suppress(PermissionError):
                    if other.claim() is not None:
                        yield other

    def journal(self) -> list[Entry] | None:
        if self._is_found:
            data = self._claimed.read() if self._claimed else self.files.get(MARKER)
            self._marker = None if data is None else _parsed(data)
        journal = (self._marker or {}).get("journal")
        return journal and self._entries_of(journal)

    def claim(self) -> list[Entry] | None:
        entries = self.journal()
        self._is_ours, self._is_publishing = True, entries is not None
        return entries

    def start_afresh(self) -> None:
        if self._claimed:
            self._write({"token": (self._marker or {}).get("token")})
        self._is_publishing = False

    def token(self, expected: str | None) -> str:
        if expected is None:
            self._write({"token": (expected := os.urandom(8).hex())})
        elif (self._marker or {}).get("token") != expected:
            raise self._not_ours()
        return expected

    def share(self) -> None:
        if self._marker is None:
            self._write({})

    def check_claim(self) -> None:
        """Raise if a later run has taken over."""
        if self._claimed:
            self._claimed.check()

    def draft(self, name: str) -> StoreDraft:
        if not self.takes_parts:
            self.share()
        return self._note(self._kind(self._root, self.files, name))

    def restore_draft(self, state: list[Any]) -> Any:
        return self._note(self._kind.restored(self._root, self.files, state))

    def publish(self, entries: list[Entry], journalled: bool) -> None:
        drafts = [self._drafts[entry.number] for entry in entries]
        for entry, draft in zip(entries, drafts, strict=True):
            if draft.name != entry.name:
                raise ValueError(f"two outputs would both be {draft.name}; separate the fields of the path, as by a /")
        self.check_claim()
        with contextlib.suppress(PermissionError):  # what their journals have yet to name is older than this output
            self._root.delete([f"{name}/{MARKER}" for name in self._others()])
        if journalled:
            journal = {"version": JOURNAL_VERSION, "files": entries, "drafts": [draft.state() for draft in drafts]}
            self._is_publishing = True  # even if the answer is lost
            self._write((self._marker or {}) | {"journal": journal})
        self.finish(entries)

    def finish(self, entries: list[Entry]) -> None:
        for state in self._marker["journal"]["drafts"] if self._marker and self._is_publishing else ():
            self.restore_draft(state)
        try:
            for_each(lambda entry: self._drafts[entry.number].publish(), entries)
        except FileChangedError:
            self._is_publishing = self._is_publishing and bool(self._claimed)  # it can never be finished
            raise
        self._is_publishing = False
        for entry in entries:
            del self._drafts[entry.number]
        if self._name.endswith(_KEPT) or not self._is_found:
            self._sweep({entry.name for entry in entries})

    @property
    def half_published(self) -> bool:
        return self._is_publishing

    def close(self, keep: bool) -> None:
        if keep or not self._is_ours or self._pid != os.getpid():
            return
        with contextlib.suppress(OSError, CheckpointRefusedError):
            self.check_claim()
            for_each(lambda draft: draft.abort(), list(self._drafts.values()))
            if self._marker is not None or self._is_found:
                self.files.discard()

    def _sweep(self, published: set[str]) -> None:
        """Remove what earlier runs left. Other shards of the source may be running, with names of their own."""
        is_ours = published.__contains__ if self._shards else self.template.pattern().fullmatch
        with contextlib.suppress(OSError):
            found = open_uploads(self._root, self.template.stem) if self.takes_parts else ()
            for_each(lambda upload: abort_upload(self._root, *upload), [one for one in found if is_ours(one[0])])
        with contextlib.suppress(OSError):
            for name in self._others():
                self._root.child(name).delete_all()

    def _others(self) -> set[str]:
        with contextlib.suppress(PermissionError):
            return self._root.children(self._prefix) - {self._name}
        return set()

    def _note(self, draft: StoreDraft) -> StoreDraft:
        return self._drafts.setdefault(draft.number, draft)

    def _write(self, marker: dict[str, Any]) -> None:
        self._marker, data = marker, json.dumps(marker | {"claim": os.urandom(8).hex()}).encode()
        if self._claimed:
            self._claimed.replace(data)
        else:
            wait(self.files.put(MARKER, data))

    def _overtaken(self) -> Exception:
        self._is_publishing = False
        return CheckpointRefusedError(
            f"{self.template.path} is being written by another scan, or {self.folder} was deleted, so this one has "
            "stopped; run one at a time"
        )


def _parsed(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):  # a kill may leave half of one, in a store whose writes are not atomic
        return dict(json.loads(data))
    return {}
