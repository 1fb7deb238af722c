"""What fsspec does too loosely over HTTP: following redirects, and reading a page of links."""

import contextlib
import re
import string
from collections.abc import Mapping
from html.parser import HTMLParser
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from aiohttp import ClientRequest
from yarl import URL


class _Request(ClientRequest):
    def __init__(self, method: str, url: URL, **rest: Any) -> None:
        """Make a request that quotes only what cannot be sent at all, such as a space in a redirect."""
        sendable = quote(str(url), string.punctuation, errors="surrogateescape")
        super().__init__(method, url if sendable == str(url) else URL(sendable, encoded=True), **rest)


def with_exact_redirects(options: Mapping[str, Any]) -> dict[str, Any]:
    """Add the options to follow redirects exactly as they are spelt, since a signature may cover the spelling."""
    exact = {"requote_redirect_url": False, "request_class": _Request}
    return {**options, "client_kwargs": exact | (options.get("client_kwargs") or {})}


class _Links(HTMLParser):
    def __init__(self, base: str) -> None:
        super().__init__()
        self._base = base
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("a", "base") and (link := dict(attrs).get("href")):
            with contextlib.suppress(ValueError):  # such as http://[your-host]/
                self.found.append(urljoin(self._base, link.strip()))
                self._base = self.found.pop() if tag == "base" else self._base

    def handle_data(self, data: str) -> None:
        self.found += re.findall(r"https?://[\w@:%+.~#?&/=-]+", data, re.ASCII)  # bare ones count, as in fsspec


def names_in_index(page: str, folder: str, landed: str) -> list[str]:
    """What a page links to below `folder`, each once and relative to it. `landed` is its URL after any redirects."""
    (links := _Links(landed)).feed(page)
    links.close()
    roots, names = [_steps(urljoin(url, "."))[:-1] for url in (folder, landed)], dict[str, str]()
    for link in links.found:
        for root in roots:
            name = "/".join(urlsplit(link).path.split("/")[len(root) - 1 :])
            if name and _steps(link)[: len(root)] == root and not urlsplit(link).query:
                names.setdefault(unquote(name), name)
                break
    return list(names.values())


def _steps(url: str) -> list[str]:
    """A URL's host, then the names in its path: the same for every spelling."""
    parts = urlsplit(url)
    return [parts.netloc.rpartition("@")[2].lower(), *map(unquote, parts.path.split("/"))]
