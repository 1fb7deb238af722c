"""Ranges of one version of one object. A range of any other version is an error, never a mixture."""

import contextlib
import re
import zlib
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from datetime import datetime
from typing import Any

from blockalloc.core.errors import FileChangedError
from blockalloc.io.local import InputFile
from blockalloc.io.remote.requests import StatusError, Store, status_of

SILENCE_SECONDS = 60  # after which a connection counts as dropped

_PROBE_BYTES = 4096
_VERSION_FIELDS = (
    *("ETag", "etag", "generation", "VersionId", "md5Hash", "checksum", "sha", "mtime", "created"),
    *("blob_id", "CRC"),  # Hugging Face's, and a zip member's
)


def version_of(details: Mapping[str, Any]) -> str:
    version = next((details[field] for field in _VERSION_FIELDS if details.get(field)), "")
    return str(version.timestamp() if isinstance(version, datetime) else version).strip('"')


class RemoteObject:
    """One version of an object in any file system. The version is looked up again after each range."""

    head_digest = 0  # of its first bytes, if it has no version to tell it from another
    is_page = False  # it is HTML, by its stated type and its first bytes

    def __init__(self, store: Store, key: str, name: str, size: int, version: str) -> None:
        self.store, self.key, self.name, self.version = store, key, name, version
        self.size = size  # negative if it cannot be read in ranges

    def __repr__(self) -> str:
        return f"<RemoteObject {self.name!r}>"

    def pinned(self) -> InputFile:
        digest = zlib.crc32(self.version.encode(), self.head_digest)
        return InputFile(self.name, self.name, self.size, 0, digest, None, None, self)

    def fetch(self, start: int, stop: int) -> Future[bytes]:
        async def request() -> bytes:
            try:
                data = await self._read(start, stop)
            except Exception as error:
                if not (isinstance(error, FileNotFoundError) or status_of(error) in (404, 410, 412, 416)):
                    raise
            else:
                if len(data) != stop - start:
                    raise EOFError(f"{len(data)} bytes came instead of {stop - start}")
                return data
            raise self.changed()

        return self.store.submit(request, self.name)

    def changed(self) -> FileChangedError:
        return FileChangedError(f"{self.name} was replaced or deleted since the scan began; run it again")

    def check(self, size: int, version: str) -> None:
        if (size, version) != (self.size, self.version):
            raise self.changed()

    async def _read(self, start: int, stop: int) -> bytes:
        def read() -> bytes:
            data: bytes = fs.cat_file(self.key, start, stop)
            fs.invalidate_cache()
            self.check((details := fs.info(self.key))["size"], version_of(details))
            return data

        fs = self.store.fs
        return await self.store.run(read)


class S3Object(RemoteObject):
    """An object in S3, where each request names the version that it wants."""

    async def _read(self, start: int, stop: int) -> bytes:
        bucket, key, version_id = (fs := self.store.fs).split_path(self.key)
        conditions = {"IfMatch": f'"{self.version}"'} if self.version else {}
        conditions |= {"VersionId": version_id} if version_id else {}
        # fsspec's coroutines begin with an underscore; they are its documented asynchronous interface.
        response = await fs._call_s3(
            "get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{stop - 1}", **conditions, **fs.req_kw
        )
        try:
            self.check(_content_range(response.get("ContentRange", ""))[1], version_of(response))
            data: bytes = await response["Body"].read()
        finally:
            response["Body"].close()
        return data


class WebObject(RemoteObject):
    """An object over HTTP, where each response says which version it is of."""

    @contextlib.asynccontextmanager
    async def get(self, headers: dict[str, str], decoded: bool = False) -> AsyncIterator[Any]:
        """Make a GET request. Unless `decoded`, the body is the stored bytes, whatever its Content-Encoding."""
        import aiohttp
        from yarl import URL

        fs = self.store.fs
        timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        arguments = {"timeout": timeout} | fs.kwargs
        is_exact = "%" in self.key and re.fullmatch("[!-~]*", self.key)  # a signature may cover its very spelling
        url = URL(self.key, encoded=True) if is_exact else fs.encode_url(self.key)
        arguments["headers"] = {"Accept-Encoding": "identity", **arguments.get("headers", {}), **headers}
        async with (await fs.set_session()).get(url, auto_decompress=decoded, **arguments) as response:
            if response.status >= 300 and not (response.status == 416 and "Range" in headers):
                raise StatusError(response.status, response.reason, response.headers.get("Retry-After", ""))
            yield response

    async def probe(self) -> None:
        """Learn its size and version. A GET, since a signed URL does not allow HEAD."""
        async with self.get({"Range": f"bytes=0-{_PROBE_BYTES - 1}"}) as response:
            self.version = web_version(response)
            _, self.size = _content_range(response.headers.get("Content-Range", ""))
            if response.status == 206:
                head = await response.read()
                self.head_digest = 0 if self.version else zlib.crc32(head)
                self.is_page = response.content_type == "text/html" and _is_markup(head)
            elif response.status != 416:
                await self._probe_whole(response)
            elif self.size:  # it may be empty, or only shorter than the range
                async with self.get({}) as whole:
                    await self._probe_whole(whole)

    async def _probe_whole(self, response: Any) -> None:
        self.size = 0 if response.content_length == 0 else -1
        self.is_page = response.content_type == "text/html" and _is_markup(await response.content.read(_PROBE_BYTES))

    async def index(self) -> list[str]:
        """The URLs below this folder that its page links to."""
        from blockalloc.io.remote.web import names_in_index

        async with self.get({}, decoded=True) as response:
            is_html = response.content_type == "text/html" or "Content-Type" not in response.headers
            page = await response.text(errors="replace") if is_html else ""
            return [self.key + name for name in names_in_index(page, self.key, str(response.url))]

    async def _read(self, start: int, stop: int) -> bytes:
        pieces = []
        while start < stop and (piece := await self._read_some(start, stop)):  # a server may give less than was asked
            pieces.append(piece)
            start += len(piece)
        return b"".join(pieces)

    async def _read_some(self, start: int, stop: int) -> bytes:
        async with self.get({"Range": f"bytes={start}-{stop - 1}"}) as response:
            first, size = _content_range(response.headers.get("Content-Range", ""))
            if response.status == 200:  # the whole of it
                first, size = 0, response.content_length or self.size
            self.check(size, web_version(response))
            if first != start or (response.status == 200 and stop < size):
                raise EOFError("the server did not give the range that was asked for")
            data: bytes = await response.read()
            return data


def _is_markup(head: bytes) -> bool:
    """Whether it really begins as HTML does. Scripts often serve data as text/html, since that is their default."""
    return head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<")


def web_version(response: Any) -> str:
    return str(response.headers.get("ETag", "").removeprefix("W/") or response.headers.get("Last-Modified", ""))


def _content_range(header: str) -> tuple[int, int]:
    """A Content-Range's first offset, and the object's size; each is -1 if it is not stated."""
    found = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(?:(\d+)|\*)", header.strip())
    return (int(found[1] or -1), int(found[2] or -1)) if found else (-1, -1)
