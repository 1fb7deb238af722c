"""A `checkpoint` or `spill` is a real path, or else a Url."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from blockalloc.io.storage.folder import Folder
from blockalloc.io.storage.local import LocalFolder
from blockalloc.io.urls import Secret, is_web, redact

if TYPE_CHECKING:
    from blockalloc.io.storage.remote import StoreFolder


class Url(str):
    """A URL's name, which is safe to show and to store, with the means to reach it."""

    folder: "StoreFolder"  # what is below it

    @classmethod
    def of(cls, folder: "StoreFolder") -> Self:
        url = cls(folder.path)
        url.folder = folder
        return url

    @classmethod
    def parse(cls, option: str, url: str, storage_options: Mapping[str, Any]) -> Self:
        from blockalloc.io.remote.requests import Store
        from blockalloc.io.storage.remote import StoreFolder

        if is_web(url):
            raise ValueError(f"`{option}` cannot be {redact(url)}: HTTP has no way to replace objects; try s3://")
        store = Store(url, Secret(storage_options))
        found = cls.of(StoreFolder(store, store.key.rstrip("/"), redact(url).rstrip("/")))
        if option == "checkpoint" and (url.endswith("/") or "/" not in found.folder.key):
            raise ValueError(f"the checkpoint {redact(url)} must name a bucket or host, and a file in it")
        return found


def folder_at(place: str) -> Folder:
    return place.folder if isinstance(place, Url) else LocalFolder(place)


def parent_of(place: str) -> str:
    return Url.of(place.folder.parent()) if isinstance(place, Url) else os.path.dirname(place)


def child_of(place: str, name: str) -> str:
    return Url.of(place.folder.child(name)) if isinstance(place, Url) else os.path.join(place, name)


def exists(place: str) -> bool:
    return folder_at(parent_of(place)).has(os.path.basename(place))
