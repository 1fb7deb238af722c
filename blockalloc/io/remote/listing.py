"""The objects that a URL stands for."""

import contextlib
import errno
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Any

from fsspec.utils import glob_translate

from blockalloc.core.errors import FileChangedError
from blockalloc.io.folders import is_data
from blockalloc.io.local import InputFile
from blockalloc.io.remote.objects import RemoteObject, S3Object, WebObject, version_of
from blockalloc.io.remote.requests import Store, wait
from blockalloc.io.urls import Secret, is_web, name_of, redact

_AT_ONCE = 16


class RemoteListing:
    """One URL, which may be a glob or a folder, and the means to list it again. It pickles."""

    def __init__(self, url: str, options: Secret, structured: bool) -> None:
        self._store = Store(url, options)
        self._name, self._shown = name_of(url), redact(url)
        self._structured = structured

    def pin(self) -> dict[str, InputFile]:
        """The objects as they are now, by key and in order."""
        found = self._web_objects() if is_web(self._name) else self._objects()
        if not found:
            raise FileNotFoundError(errno.ENOENT, "No object has this name, matches it or lies below it", self._shown)
        return {remote.key: remote.pinned() for remote in found}

    def shares_store_with(self, other: "RemoteListing") -> bool:
        """Whether a key means the same object to both. A host or an archive is an option of the file system."""
        ours, theirs = self._store.fs, other._store.fs
        return type(ours) is type(theirs) and ours.storage_options == theirs.storage_options

    def _objects(self) -> list[RemoteObject]:
        fs, chain = self._store.fs, "".join(self._name.partition("::")[1:]) if "::" in self._name else ""
        kind = S3Object if "s3" in fs.protocol else RemoteObject
        scheme, _, place = self._name.partition("://")
        host, _, path = place.partition("/")
        lacks_host = f"/{path}".rstrip("/") == self._store.key.rstrip("/") and self._store.key.startswith("/")
        root = f"{scheme}://{host * lacks_host}"
        found = []
        for key, details in sorted(self._store.call(self._list, self._name).items()):
            name = self._name if key == self._store.key else name_of(root + key) + chain * ("://" in chain)
            size = -1 if details.get("size") is None else details["size"]
            found.append(kind(self._store, key, name, size, version_of(details)))
        return found

    def _list(self) -> dict[str, Any]:
        fs, key = self._store.fs, self._store.key
        fs.invalidate_cache()
        fixed = re.split(r"[*?[]", key)[0]
        try:
            if (details := fs.info(key))["type"] != "directory":
                return self._below_marker(details) or {key: details}
            found = self._store.find(key)
        except (FileNotFoundError, PermissionError):  # S3 hides what is missing from those who may not list it
            if fixed == key:
                raise
            folder, _, stem = fixed.rpartition("/")
            single = re.sub(r"(?<=[^/])\*\*+|\*\*+(?=[^/])", "*", key)  # ** is special only as a whole name
            pattern, of_folders = re.compile(glob_translate(single.rstrip("/"))), self._name.endswith("/")
            below = self._store.find(folder, stem).items()
            found = {name: details for name, details in below if _matches(pattern, name, of_folders)}
        return {name: found[name] for name in self._data_among(found)}

    def _below_marker(self, details: dict[str, Any]) -> dict[str, Any]:
        """The objects below an empty one, with which some tools mark a folder of that name."""
        key, found = self._store.key, {}
        if details.get("size") == 0 and self._store.fs.async_impl:
            with contextlib.suppress(PermissionError):  # it may be allowed only to read
                found = self._store.find(key)
        return {name: found[name] for name in self._data_among(found) if name.startswith(key + "/")}

    def _data_among(self, keys: Iterable[str]) -> list[str]:
        """The keys that are data. What the pattern spells out is wanted, whatever it is called."""
        spelt = [part for part in self._store.key.split("/") if part[:1] not in ("*", "?", "")]

        def is_wanted(name: str) -> bool:
            return is_data(name, self._structured) or any(name == part or fnmatchcase(name, part) for part in spelt)

        return [key for key in keys if not key.endswith("/") and all(map(is_wanted, filter(None, key.split("/"))))]

    def _web_objects(self) -> list[RemoteObject]:
        store, keys = self._store, [self._store.key]
        if "*" in self._name and "?" in store.key:
            raise ValueError(f"{self._shown} has both a wildcard and a query; pass a list of the objects' URLs")
        if "*" in self._name or (self._name.endswith("/") and "?" not in store.key):
            *server, path = store.key.partition("#")[0].split("/", 3)
            fixed = re.split(r"[*[]" if "*" in path else r"\Z", path)[0]
            cut = fixed.rfind("/") + 1
            folder, wanted = "/".join([*server, path[:cut]]), path[cut:] or "**"
            pattern, depth = re.compile(glob_translate(wanted)), -1 if "**" in wanted else wanted.count("/")
            below = set(self._linked_from(folder, depth))
            keys = self._data_among(key for key in below if pattern.match(key.removeprefix(folder)))
        found = [WebObject(store, key, name_of(key), -1, "") for key in sorted(keys)]
        for first in range(0, len(found), _AT_ONCE):
            for probe in [store.submit(remote.probe, remote.name) for remote in found[first : first + _AT_ONCE]]:
                wait(probe)
        return list(found)

    def _linked_from(self, folder: str, depth: int) -> Iterator[str]:
        """The files that a folder's page links to, `depth` folders down; all the way if that is negative."""
        page = WebObject(self._store, folder, name_of(folder), -1, "")
        for key in wait(self._store.submit(page.index, page.name)):
            if not key.endswith("/"):
                yield key
            elif depth:
                yield from self._linked_from(key, depth - 1)


def _matches(pattern: re.Pattern[str], key: str, of_folders: bool) -> bool:
    """Whether the pattern matches the key, or a folder above it."""
    names = key.split("/")
    return any(pattern.match("/".join(names[:depth])) for depth in range(len(names) - of_folders, 0, -1))


def pin_all(remote: dict[str, tuple[RemoteListing, str]]) -> dict[str, InputFile]:
    listings = list(dict.fromkeys(listing for listing, _ in remote.values()))
    with ThreadPoolExecutor(_AT_ONCE, "blockalloc-listing") as threads:
        each = threads.map if len(listings) > 1 else map  # in this thread, Ctrl-C ends a listing at once
        found = dict(zip(listings, each(RemoteListing.pin, listings), strict=True))
    files = {}
    for name, (listing, key) in remote.items():
        if key not in found[listing]:
            raise FileNotFoundError(errno.ENOENT, "No such object any more", name)
        if found[listing][key].size < 0:
            raise FileChangedError(f"{name} can no longer be read in ranges; make the source again")
        found[listing][key].remote.name = name  # which tells its ranges from those of a namesake
        files[name] = found[listing][key]._replace(path=name, location=name)
    return files
