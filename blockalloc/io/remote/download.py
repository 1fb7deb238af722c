"""An object that can only be read from its start, because its server ignores Range or gives no length."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from blockalloc.core.errors import BlockallocError
from blockalloc.io.pipes import CopiedSource, Pipe, PipeSource
from blockalloc.io.remote.objects import RemoteObject, WebObject, web_version
from blockalloc.io.remote.requests import submit, wait


class Download(Pipe):
    """A remote object that a scan reads as a pipe. Each scan fetches it again."""

    def __init__(self, remote: RemoteObject) -> None:
        super().__init__(remote.name, None)
        self._remote = remote

    def open(self, cancelled: Callable[[], bool]) -> PipeSource:
        body = _WebBody(self._remote) if isinstance(self._remote, WebObject) else _Body(self._remote)
        return CopiedSource(self.name, cancelled, body, body.close)


class _Body:
    def __init__(self, remote: RemoteObject) -> None:
        self._remote = remote
        self._file: Any = None

    def read(self, size: int) -> bytes:
        store, name = self._remote.store, self._remote.name
        self._file = self._file or store.call(lambda: store.fs.open(self._remote.key), name)
        return bytes(wait(submit(store.run(lambda: self._file.read(size)))))

    def close(self) -> None:
        if self._file:
            submit(self._remote.store.run(self._file.close))


class _WebBody:
    """An HTTP body as a file. After a dropped connection it starts again, and passes over what it has given."""

    def __init__(self, remote: WebObject) -> None:
        self._remote = remote
        self._stack = contextlib.AsyncExitStack()
        self._response: Any = None
        self._version: tuple[str, int | None] | None = None
        self._given = 0

    def read(self, size: int) -> bytes:
        return wait(self._remote.store.submit(lambda: self._read(size), self._remote.name))

    def close(self) -> None:
        submit(self._stack.aclose())

    async def _read(self, size: int) -> bytes:
        try:
            if self._response is None:
                await self._connect()
            data: bytes = await self._response.content.read(size)
        except (Exception, asyncio.CancelledError):
            self._response = None
            await self._stack.aclose()
            raise
        self._given += len(data)
        return data

    async def _connect(self) -> None:
        if self._given and self._version and not self._version[0]:
            raise BlockallocError(
                f"the connection to {self._remote.name} was lost after {self._given} bytes, and with no ETag or "
                "Last-Modified it cannot be resumed safely; run the scan again, or download it first"
            )
        self._response = response = await self._stack.enter_async_context(self._remote.get({}))
        version = web_version(response), response.content_length
        if self._given and version != self._version:
            raise self._remote.changed()
        self._version, rest = version, self._given
        while rest:
            rest -= len(await response.content.readexactly(min(rest, 1 << 20)))
