"""An object that one job at a time may replace.

A store has no lock that a killed job would let go of. So the latest job to claim the object has it, and any earlier one
is stopped at its next write, which is conditional on the version that it wrote last.
"""

import contextlib
import hashlib
import os
from collections.abc import Callable
from typing import Any

from blockalloc.io.remote.requests import status_of, wait
from blockalloc.io.storage.remote import StoreFolder

_REFUSED = (404, 409, 412)
_NOT_IMPLEMENTED = 501
_ATTEMPTS = 3


class ClaimedObject:
    """Whatever a job writes to it must differ from what any other would, as by a random word."""

    def __init__(self, folder: StoreFolder, name: str, overtaken: Callable[[], Exception]) -> None:
        self._folder, self._name, self._overtaken = folder, name, overtaken
        self._version: str | None = None  # as we last read or wrote it
        self._is_conditional = folder.is_s3

    def read(self) -> bytes | None:
        self._version, data = self._look(with_data=True)
        return data

    def check(self) -> None:
        """Raise if another has changed it."""
        if self._look(with_data=False)[0] != self._version:
            raise self._overtaken()

    def replace(self, data: bytes) -> None:
        self.check()  # a server may ignore conditions
        if not self._folder.is_s3:
            self._put_whole(data)
            self._version = _digest(data)
            return self.check()
        for _ in range(_ATTEMPTS):
            if version := wait(self._folder.store.submit(lambda: self._put_if_unchanged(data), self._path)):
                self._version = version
                return None
            version, found = self._look(with_data=True)
            if found == data:  # the answer to an earlier try was lost
                self._version = version
                return None
            if version != self._version:
                break
        raise self._overtaken()

    def remove(self) -> None:
        self.check()
        self._folder.delete([self._name])
        self._version = None

    @property
    def _path(self) -> str:
        return f"{self._folder.path}/{self._name}"

    def _look(self, with_data: bool) -> tuple[str | None, bytes | None]:
        folder = self._folder
        if not folder.is_s3:
            return (None, None) if (data := folder.get(self._name)) is None else (_digest(data), data)

        async def look() -> tuple[str, bytes | None]:
            method = "get_object" if with_data else "head_object"
            answer = await folder.store.fs._call_s3(method, **folder.address(self._name))
            if not with_data:
                return answer["ETag"], None
            with contextlib.closing(answer["Body"]) as body:
                return answer["ETag"], await body.read()

        with contextlib.suppress(FileNotFoundError):
            return wait(folder.store.submit(look, self._path))
        return None, None

    async def _put_if_unchanged(self, data: bytes) -> Any:
        """The new version, or None."""
        condition = {"IfMatch": self._version} if self._version else {"IfNoneMatch": "*"}
        arguments = self._folder.address(self._name) | (condition if self._is_conditional else {})
        try:
            return (await self._folder.store.fs._call_s3("put_object", Body=data, **arguments))["ETag"]
        except Exception as error:
            is_unknown = status_of(error) == _NOT_IMPLEMENTED or "Unknown parameter" in str(error)  # to an old botocore
            if self._is_conditional and is_unknown:
                self._is_conditional = False
            elif status_of(error) not in _REFUSED or (status_of(error) == 404 and not self._version):
                raise
            return None

    def _put_whole(self, data: bytes) -> None:
        if self._folder.store.fs.async_impl:  # an object store, where nothing appears until all of it has come
            wait(self._folder.put(self._name, data))
        else:
            wait(self._folder.put(hidden := f".blockalloc-{os.urandom(8).hex()}.tmp", data))
            self._folder.move(hidden, self._name)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
