"""Files in a store that readers do not see yet: multipart uploads where there are any, else hidden objects."""

import contextlib
import functools
import itertools
import mimetypes
import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

from blockalloc.core.errors import BlockallocError
from blockalloc.io.remote.requests import wait
from blockalloc.io.staging.base import Draft, Written
from blockalloc.io.storage.folder import Extent, Folder
from blockalloc.io.storage.remote import StoreFolder, objects_of
from blockalloc.io.storage.stretches import Stretch, cut, cut_evenly, fetch, length_of, lost_output, size_of

PART_BYTES = 16 << 20

_LEAST_PART_BYTES, _MOST_PARTS = 5 << 20, 10_000  # S3's limits
_EVEN_PARTS, _DOUBLING_PARTS = 4000, 1000  # beyond the first so many, parts grow, so that 2 TB fit
_LATE_PARTS = 8  # more than a killed run can have had on their way
_MARK = "blockalloc-upload"


class StoreDraft(Draft):
    def __init__(self, root: StoreFolder, hidden: StoreFolder, name: str) -> None:
        """It is to be `name` in `root`. `hidden` is the staging folder."""
        super().__init__()
        self._root, self._hidden, self.name = root, hidden, name
        self.id = ""  # the store's

    def state(self) -> list[Any]:
        """For a checkpoint, or a journal."""
        return [self.name, self.number, self.id, self.length, self.receipts[:]]

    @classmethod
    def restored(cls, root: StoreFolder, hidden: StoreFolder, state: list[Any]) -> Self:
        draft = cls(root, hidden, state[0])
        draft.number, draft.id, draft.length, draft.receipts = *state[1:4], list(map(tuple, state[4]))
        return draft

    def publish(self) -> None:
        """Give it its name, unless that has been done."""
        raise NotImplementedError

    def abort(self) -> None:
        """Remove whatever of it is outside the staging folder."""


class HiddenObject(StoreDraft):
    """It is written as a stream, in whatever blocks its file system likes, and then moved."""

    def write(self, buffers: Iterable[Any]) -> Written:
        hidden, name, length = (
            self._hidden,
            os.urandom(8).hex(),
            0,
        )  # each try has its own, so none can cut another short
        call = functools.partial(hidden.store.call, name=f"{self._root.path}/{self.name}")
        call(lambda: hidden.make_folder_for(name))
        file = call(lambda: hidden.store.fs.open(f"{hidden.key}/{name}", "wb"))
        try:
            for data in cut_evenly(buffers, itertools.repeat(PART_BYTES)):
                call(functools.partial(file.write, data), once=True)
                length += len(data)
        finally:
            call(file.close, once=True)
        return Written(length, [(0, name)])

    def publish(self) -> None:
        if self._hidden.has(name := self.receipts[0][1]):
            self._root.move(f"{os.path.basename(self._hidden.key)}/{name}", self.name)
        elif not self._root.has(self.name):
            raise lost_output(self._hidden.path)


class Upload(StoreDraft):
    """S3's multipart upload. Its places are part numbers, and it is completed only with the parts that were added."""

    _next_part = 1

    @property
    def part_bytes(self) -> int:
        """For the next part, while nobody knows how many will follow."""
        return _part_bytes(self._next_part)

    def begin(self) -> None:
        if self.id:
            return
        given = getattr(self._root.store.fs, "s3_additional_kwargs", {})
        details: dict[str, Any] = {"Metadata": given.get("Metadata", {}) | {_MARK: str(self.number)}}
        if (kind := mimetypes.guess_type(self.name)[0]) and "ContentType" not in given:
            details["ContentType"] = kind
        self.id = wait(self._root.call_s3("create_multipart_upload", self.name, **details))["UploadId"]

    def resume(self) -> None:
        """Check that its parts are there, and go on with numbers that no earlier run can still be writing to."""
        found, marker = dict[int, str](), 0
        while (page := self._call("list_parts", PartNumberMarker=marker)).get("Parts"):
            found |= {part["PartNumber"]: part["ETag"].strip('"') for part in page["Parts"]}
            if not page.get("IsTruncated"):
                break
            marker = max(found)
        if any(found.get(number) != tag.strip('"') for number, tag in self.receipts):
            raise lost_output(self._hidden.path)
        self._next_part = max(found, default=0) + _LATE_PARTS + 1

    def take_place(self) -> int:
        self._next_part += 1
        return self._checked(self._next_part - 1)

    def divide(self, stretches: list[Stretch]) -> Iterator[tuple[int, list[Stretch]]]:
        """A share that is all of one object is copied inside the store, so shares are cut where objects end."""
        is_even = getattr(self._root.store.fs, "fixed_upload_size", False)  # as R2 demands
        least = -(length_of(stretches) // -max(1, _MOST_PARTS - self._next_part))
        least, share, size = max(least, PART_BYTES if is_even else _LEAST_PART_BYTES), list[Stretch](), 0
        for stretch in (one for any_ in stretches for one in (objects_of(any_) if type(any_) is Extent else [any_])):
            while length := size_of(stretch):
                is_copied = type(stretch) is Extent and not (share or is_even)
                head, stretch = cut(stretch, length if is_copied else min(length, least - size))
                share.append(head)
                if (size := size + size_of(head)) >= least:
                    yield self.take_place(), share
                    share, size = [], 0
        if share or self._next_part == 1:
            yield self.take_place(), share

    def write(self, buffers: Iterable[Any]) -> Written:
        parts = enumerate(cut_evenly(buffers, map(_part_bytes, itertools.count(1))), 1)
        sent = [self._send(self._checked(number), data) for number, data in parts]
        return Written(sum(part.length for part in sent), [part.receipts[0] for part in sent])

    def copy(self, place: int, source: Folder, share: list[Stretch]) -> Written:
        objects = list(objects_of(share[0])) if len(share) == 1 and type(share[0]) is Extent else []
        if len(objects) != 1 or size_of(objects[0]) < _LEAST_PART_BYTES:
            return self._send(place, b"".join(fetch(source, share)))
        name, start, stop = objects[0]
        copied = {"CopySource": self._hidden.address(name), "CopySourceRange": f"bytes={start}-{stop - 1}"}
        answer = self._call("upload_part_copy", PartNumber=place, **copied)
        return Written(stop - start, [(place, answer["CopyPartResult"]["ETag"])])

    def publish(self) -> None:
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in sorted(self.receipts)]
        arguments = {"UploadId": self.id, "MultipartUpload": {"Parts": parts}}
        try:
            wait(self._root.call_s3("complete_multipart_upload", self.name, **arguments))
        except FileNotFoundError:  # by an earlier run, or a try whose answer was lost; or it was aborted
            if not self._is_published():
                raise lost_output(self._hidden.path) from None

    def abort(self) -> None:
        if self.id:
            abort_upload(self._root, self.name, self.id)

    def _is_published(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            metadata = wait(self._root.call_s3("head_object", self.name)).get("Metadata", {})
            return (_MARK, str(self.number)) in ((key.lower(), value) for key, value in metadata.items())
        return False

    def _send(self, number: int, data: bytes) -> Written:
        return Written(len(data), [(number, self._call("upload_part", PartNumber=number, Body=data)["ETag"])])

    def _call(self, method: str, **arguments: Any) -> Any:
        try:
            return wait(self._root.call_s3(method, self.name, UploadId=self.id, **arguments))
        except FileNotFoundError:
            raise lost_output(self._hidden.path) from None

    def _checked(self, number: int) -> int:
        if number > _MOST_PARTS:
            raise BlockallocError(
                f"{self._root.path}/{self.name} would have over {_MOST_PARTS:,} parts, which is S3's limit; put "
                "{shard} in the path"
            )
        return number


def _part_bytes(number: int) -> int:
    return PART_BYTES << max(0, -((_EVEN_PARTS - number) // _DOUBLING_PARTS))


def open_uploads(root: StoreFolder, stem: str) -> Iterator[tuple[str, str]]:
    """The name and the id of each whose name begins with `stem`."""
    address, markers = root.address(""), dict[str, str]()
    call = functools.partial(root.store.fs._call_s3, "list_multipart_uploads", Bucket=address["Bucket"])
    while True:
        request = functools.partial(call, Prefix=address["Key"] + stem, **markers)
        page = wait(root.store.submit(request, root.path))
        for upload in page.get("Uploads", ()):
            yield upload["Key"].removeprefix(address["Key"]), upload["UploadId"]
        following = {name: page[f"Next{name}"] for name in ("KeyMarker", "UploadIdMarker") if page.get(f"Next{name}")}
        if not page.get("IsTruncated") or following == markers:
            return
        markers = following


def abort_upload(root: StoreFolder, name: str, upload_id: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        wait(root.call_s3("abort_multipart_upload", name, UploadId=upload_id))
