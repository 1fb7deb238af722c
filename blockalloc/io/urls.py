"""URLs, and keeping their credentials out of messages, reprs and checkpoints."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_URL = re.compile(r"(?:[a-zA-Z][\w+.-]*::)*[a-zA-Z][\w+.-]+://")
_USER = re.compile(r"(?<=://)[^/?#]*@")
# Also with a /, ? or # in its password. But host:80/a@b matches too, since nothing tells the two apart.
_LOOSE_USER = re.compile(r"(?<=://)[^/?#:\[]*:(?!:)(?:[^?#]*|(?!\d+[/?#])[^@]*)@")
_QUERY = re.compile(r"\?[^/]*=.*|(?<=[^/])#.*=.*", re.DOTALL)
_WEB_QUERY = re.compile(r"[?#].*", re.DOTALL)
_SHORTEST_SECRET = 4


class Secret(dict[str, Any]):
    """A user's storage_options, kept out of reprs and fingerprints."""

    def __repr__(self) -> str:
        return "{...}"

    def __fingerprint__(self) -> object:
        return None


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def local_path(path: str) -> str:
    if not path.startswith("file://"):
        return path
    from urllib.parse import unquote

    return unquote(path.removeprefix("file://"), errors="surrogateescape")


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def may_misplace_password(url: str) -> bool:
    """Whether what a parser takes for a URL's port, path or query could be part of a password."""
    return any(re.search("[/?#]", user) for user in _LOOSE_USER.findall(url))


def redact(url: str) -> str:
    """A URL's name for a message, without anything that even may be a password."""
    return name_of(_LOOSE_USER.sub("\0", url)).replace("\0", "...@") if may_misplace_password(url) else name_of(url)


def name_of(url: str) -> str:
    """A URL without its user, password and query, and under its scheme's usual name. In S3, a ? is part of the key.

    Only for a URL that its server has accepted, which shows that its parts are where they seem to be.
    """
    url = re.sub(r"\As3[an]://", "s3://", re.sub(r"\Agcs://", "gs://", url))
    if url.startswith("s3://"):
        return _USER.sub("", url)
    return (_WEB_QUERY if re.search("(?i)https?://", url) else _QUERY).sub("", _USER.sub("", url))


def scrub(text: str, url: str, options: Mapping[str, Any]) -> str:
    """A library's message, without anything that may be secret."""
    text = re.sub(r"[a-z][\w+]*://[^\s'\"<>]+", lambda found: redact(found[0]), text)
    user, query = _USER.search(url), url.partition("?")[2]
    secrets = {*_texts(options), query, *re.findall(r"=([^&]{8,})", query), *(user[0][:-1].split(":") if user else ())}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET and not is_url(secret):
            text = text.replace(secret, "...")
    return text


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)
