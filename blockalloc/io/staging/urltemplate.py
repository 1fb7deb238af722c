"""An output path that is a URL."""

import contextlib
import os
import re
from collections.abc import Iterator

from blockalloc.io.remote.objects import version_of
from blockalloc.io.remote.requests import Store, wait
from blockalloc.io.staging.template import Template
from blockalloc.io.storage.remote import StoreFolder
from blockalloc.io.urls import Secret, is_web, may_misplace_password, name_of, redact


class RemoteTemplate(Template):
    url: str

    def __init__(self, url: str, literal: bool, options: Secret, folder: str | None) -> None:
        """Parse an output URL. `folder` is that of a local checkpoint, where release 0.2 kept unfinished output."""
        if is_web(url):
            raise ValueError(f"cannot save to {redact(url)}: HTTP has no way to list or replace objects; try s3://")
        fixed = len(url) if literal else len(url.partition("{")[0])
        self.url, slash, rest = url[:fixed].rpartition("/")
        if self.url.endswith(":/") and (rest or fixed < len(url)) and "memory" not in self.url:
            raise ValueError(f"the output {redact(url)} must name a bucket or host, and a file in it")
        if url.endswith("/"):
            raise ValueError(f"the output path must name a file, not {redact(url)!r}")
        super().__init__(rest + url[fixed:], literal, follows_links=False)
        self.store, self.shown_root = Store(self.url + slash, options), name_of(self.url)
        endpoints = [options.get("endpoint_url"), (options.get("client_kwargs") or {}).get("endpoint_url")]
        endpoints += map(os.environ.get, ("FSSPEC_S3_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
        # So that what one server was to get is never finished on another.
        self._server = next((f" at {redact(endpoint)}" for endpoint in endpoints if endpoint), "")
        self.folder = StoreFolder(self.store, self.store.key.rstrip("/"), self.shown_root)
        self.root, self.path = folder or "", f"{self.shown_root}/{self.path}"
        if may_misplace_password(self.url):
            self.existing()  # its name is safe to show only once the server has accepted it

    def __str__(self) -> str:
        return f"{self.shown_root}/{super().__str__()}{self._server}"

    def shown(self, name: str) -> str:
        return f"{self.shown_root}/{name}"

    @property
    def stem(self) -> str:
        """What all its names begin with."""
        return re.split("[{/]", self.relative)[0]

    def key(self, name: str) -> str:
        return f"{self.folder.key}/{name}"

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
            return list(self.store.find(root.rstrip("/"), self.stem))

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
        with contextlib.suppress(PermissionError):
            return ((found := self.folder.get(name)) and found.decode(errors="replace")) or None
        return None

    def write_note(self, name: str, text: str) -> None:
        wait(self.folder.put(name, text.encode()))
