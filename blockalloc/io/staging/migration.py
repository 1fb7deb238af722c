"""Finishing a job that release 0.2 began for a URL. It staged the output beside the checkpoint, to upload it whole."""

import contextlib
import os

from blockalloc.io.staging.base import Entry
from blockalloc.io.staging.folder import LocalStaging
from blockalloc.io.staging.remote import RemoteStaging
from blockalloc.io.staging.urltemplate import RemoteTemplate
from blockalloc.io.storage.folder import Extent
from blockalloc.io.storage.stretches import stream


class UploadStaging(LocalStaging):
    template: RemoteTemplate

    def turn_to_publish(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def prepare(self, entries: list[Entry]) -> None:
        pass

    def deliver(self, entries: list[Entry]) -> None:
        remote = RemoteStaging(self.template, None, "")
        remote.claim()
        try:
            for entry in entries:
                if os.path.exists(staged := self.path(entry.number)):
                    (draft := remote.draft(entry.name)).begin()
                    draft.add(draft.write(stream(self.files, [Extent(str(entry.number), 0, entry.length)])))
                    draft.publish()
                    os.unlink(staged)
        finally:
            remote.close(keep=False)
