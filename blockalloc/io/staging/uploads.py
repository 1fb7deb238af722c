"""Output to a URL: it is staged on a local disk, and each file is uploaded whole once the scan has succeeded."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from blockalloc.io.remote.objects import version_of
from blockalloc.io.remote.requests import GENERIC_MOVE, Store
from blockalloc.io.staging.folder import Entry, Staging
from blockalloc.io.staging.template import Template
from blockalloc.io.urls import Secret, is_web, may_misplace_password, name_of, redact

_AT_ONCE = 4
_TEMPORARY = ".blockalloc-upload-"


class RemoteTemplate(Template):
    url: str

    def __init__(self, url: str, literal: bool, options: Secret, folder: str | None) -> None:
        """Parse an output URL. The unfinished output goes in `folder`, or else in the temporary one."""
        if is_web(url):
            raise ValueError(f"cannot save to {redact(url)}: HTTP has no way to list or replace objects; try s3://")
        fixed = len(url) if literal else len(url.partition("{")[0])
        self.url, slash, rest = url[:fixed].rpartition("/")
        if self.url.endswith(":/") and (rest or fixed < len(url)) and "memory" not in self.url:
            raise ValueError(f"the output {redact(url)} must name a bucket or host, and a file in it")
        super().__init__(rest + url[fixed:], literal, follows_links=False)
        self.store, self.shown_root = Store(self.url + slash, options), name_of(self.url)
        endpoints = [options.get("endpoint_url"), (options.get("client_kwargs") or {}).get("endpoint_url")]
        endpoints += map(os.environ.get, ("FSSPEC_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
        # So that what one server was to get is never finished on another.
        self._server = next((f" at {redact(endpoint)}" for endpoint in endpoints if endpoint), "")
        self.root, self.path = os.path.realpath(folder or tempfile.gettempdir()), f"{self.shown_root}/{self.path}"
        if may_misplace_password(self.url):
            self.existing()  # its name is safe to show only once the server has accepted it

    def __str__(self) -> str:
        return f"{self.shown_root}/{super().__str__()}{self._server}"

    def shown(self, name: str) -> str:
        return f"{self.shown_root}/{name}"

    def key(self, name: str) -> str:
        return f"{self.store.key.rstrip('/')}/{name}"

    def existing(self) -> Iterator[str]:
        """The names that it can give and objects already have. Asked before any work, it exposes wrong credentials."""
        fs, root = self.store.fs, self.key("")

        def find() -> list[str]:
            fs.invalidate_cache()
            if "s3" in fs.protocol:
                with contextlib.suppress(PermissionError):
                    fs.info(root.partition("/")[0])  # that the bucket exists
            if not self.fields:
                with contextlib.suppress(FileNotFoundError, PermissionError):  # it may be allowed only to write
                    fs.info(key := self.key(self.relative))
                    return [key]
                return []
            return list(self.store.find(root.rstrip("/"), re.split("[{/]", self.relative)[0]))

        names = (key.lstrip("/").removeprefix(root.lstrip("/")) for key in self.store.call(find, self.shown_root))
        return filter(self.pattern().fullmatch, [name for name in names if ".blockalloc-" not in name])

    def stamp(self, name: str) -> object:
        def look() -> object:
            self.store.fs.invalidate_cache()
            with contextlib.suppress(FileNotFoundError, PermissionError):
                return (details := self.store.fs.info(self.key(name)))["size"], version_of(details)
            return None

        return self.store.call(look, self.shown_root)

    def read_note(self, name: str) -> str | None:
        def read() -> str | None:
            self.store.fs.invalidate_cache()
            with contextlib.suppress(FileNotFoundError, PermissionError):
                return str(self.store.fs.cat_file(self.key(name)).decode(errors="replace"))
            return None

        return self.store.call(read, self.shown_root)

    def write_note(self, name: str, text: str) -> None:
        def write() -> None:
            if not self.store.fs.async_impl:
                self.store.fs.makedirs(self.key(""), exist_ok=True)
            self.store.fs.pipe_file(self.key(name), text.encode())

        self.store.call(write, self.shown_root)


class UploadStaging(Staging):
    """A staging folder whose files are published by uploading them."""

    template: RemoteTemplate

    @contextlib.contextmanager
    def turn_to_publish(self) -> Iterator[None]:
        yield  # a store has no lock to take

    def prepare(self, entries: list[Entry]) -> None:
        pass

    def deliver(self, entries: list[Entry]) -> None:
        threads = ThreadPoolExecutor(_AT_ONCE, "blockalloc-upload")
        try:
            list(threads.map(self._upload, entries))
        finally:
            threads.shutdown(cancel_futures=True)

    def _upload(self, entry: Entry) -> None:
        fs, staged, key = self.template.store.fs, self.path(entry.number), self.template.key(entry.name)

        def upload() -> None:
            if fs.async_impl:  # an object store, where nothing appears until its upload is complete
                fs.put_file(staged, key)
                return
            folder, _, name = key.rpartition("/")
            fs.makedirs(folder, exist_ok=True)
            fs.put_file(staged, temporary := f"{folder}/{_TEMPORARY}{name}")
            if type(fs).mv is GENERIC_MOVE:
                fs.cp_file(temporary, key)
                fs.rm_file(temporary)
            else:
                fs.mv(temporary, key)

        if os.path.exists(staged):
            self.template.store.call(upload, self.template.shown(entry.name))
            os.unlink(staged)
