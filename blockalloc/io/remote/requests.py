"""Running requests: side by side, again after a passing fault, and with errors that hold no secret."""

import asyncio
import contextlib
import errno
import itertools
import os
import random
import re
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

import fsspec
import fsspec.asyn

from blockalloc.core.errors import BlockallocError, printable
from blockalloc.io.urls import Secret, may_misplace_password, name_of, redact, scrub

Result = TypeVar("Result")

ATTEMPTS = 7
FIRST_PAUSE_SECONDS = 0.1  # it doubles
GENERIC_MOVE = fsspec.AbstractFileSystem.mv  # it takes [, * and ? in a name for wildcards, unlike a real rename
_LONGEST_PAUSE_SECONDS = 30
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# By name, since each backend has classes of its own.
_PASSING_ERRORS = frozenset(
    "ConnectionError TimeoutError EOFError ClientConnectionError ClientPayloadError HTTPClientError "  # noqa: SIM905
    "IncompleteReadError ResponseStreamingError FSTimeoutError".split()
)
_LASTING_ERRORS = frozenset(["ClientSSLError", "SSLError"])
_REMEDIES = {
    errno.ENOENT: "No such object or bucket",
    errno.EACCES: "Access is denied; check the credentials, in `storage_options` or the environment",
}
_ARCHIVED = "The object is archived, as in Glacier; restore it first, as with `aws s3api restore-object`"
_WITHHELD = (
    "its details are withheld, as they may quote a password. If that holds a /, ? or #, pass it in "
    "`storage_options`, or over HTTP percent-encode it"
)
_UNCHAINED = ("http", "https", "s3", "s3a")  # a :: after these is part of the name

# Opens and uses every file system that is not known to be thread-safe. A lock for each would not do: fsspec shares
# them, and those below them in a chain, among all that one thread opens, the user's own included.
_lone_thread: ThreadPoolExecutor


def _make_lone_thread() -> None:
    global _lone_thread
    _lone_thread = ThreadPoolExecutor(1, "blockalloc-remote")


_make_lone_thread()
os.register_at_fork(after_in_child=_make_lone_thread)


class StatusError(Exception):
    def __init__(self, status: int, reason: str | None, retry_after: str = "") -> None:
        super().__init__(f"HTTP {status} {reason or ''}".strip())
        self.status = status
        self.retry_after: float = int(retry_after) if retry_after.isdecimal() else 0
        if date := parsedate_tz(retry_after):
            with contextlib.suppress(ValueError, OverflowError):
                self.retry_after = mktime_tz(date) - time.time()


class Store:
    """The file system that one URL leads to. It pickles, credentials and all, but shows none."""

    def __init__(self, url: str, options: Secret) -> None:
        self._url = url
        self._options = options
        self._opened: tuple[int, Any, str] | None = None

    def __repr__(self) -> str:
        return f"<Store of {redact(self._url)!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._url, self._options)

    def __fingerprint__(self) -> object:
        return name_of(self._url)

    @property
    def fs(self) -> Any:
        return self._open()[1]

    @property
    def key(self) -> str:
        """The URL as its file system knows it."""
        return self._open()[2]

    @property
    def is_asynchronous(self) -> bool:
        """Whether its coroutines may be awaited on fsspec's loop."""
        return bool(self.fs.async_impl) and _is_thread_safe(self._url)

    def submit(self, request: Callable[[], Awaitable[Result]], name: str, once: bool = False) -> Future[Result]:
        """Start a request, which is tried again after a passing fault unless `once`. `name` is for errors."""
        self._open()  # in this thread, since fsspec's may not wait for itself
        return submit(self._persist(request, name, once))

    def call(self, function: Callable[[], Result], name: str, once: bool = False) -> Result:
        """Like `submit`, for what a file system offers only as a blocking call; it waits for the result."""
        return wait(self.submit(lambda: self.run(function), name, once))

    async def run(self, function: Callable[[], Result]) -> Result:
        """Make a blocking call once, in a thread that may use this file system."""
        threads = None if _is_thread_safe(self._url) else _lone_thread
        return await asyncio.get_running_loop().run_in_executor(threads, function)

    def find(self, folder: str, stem: str = "") -> dict[str, Any]:
        """The details of all files below `folder`, or at least of those that begin with `stem`. Use it inside `call`.

        Not glob, which leaves out whatever it failed to list.
        """
        strictly = {"prefix": stem} if "s3" in self.fs.protocol else {"on_error": "raise"}
        if self.fs.protocol == "hf":  # it leaves nothing out, and takes neither option
            strictly = {}
        try:
            return dict(self.fs.find(folder, detail=True, **strictly))
        except FileNotFoundError:
            return {}

    def _open(self) -> tuple[int, Any, str]:
        if self._opened is None or self._opened[0] != os.getpid():
            try:
                if _is_thread_safe(self._url):
                    fs, key = _file_system(self._url, self._options)
                else:
                    fs, key = wait(_lone_thread.submit(_file_system, self._url, self._options))
                self._opened = opened = os.getpid(), fs, key
                return opened
            except ImportError as error:
                failure: Exception = ImportError(f"{redact(self._url)} needs another package: {self._words(error)}")
            except (ValueError, TypeError) as error:
                failure = ValueError(f"fsspec cannot open {redact(self._url)}: {self._words(error)}")
            except Exception as error:
                failure = self._explained(error, redact(self._url), 1)
            raise failure
        return self._opened

    async def _persist(self, request: Callable[[], Awaitable[Result]], name: str, once: bool) -> Result:
        for attempt in itertools.count(1):
            try:
                return await request()
            except BlockallocError:
                raise
            except Exception as error:
                failure, asked = self._explained(error, name, attempt), getattr(error, "retry_after", 0)
                if once or attempt == ATTEMPTS or not _may_pass(error):
                    break
            pause = FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.SystemRandom().uniform(0.5, 1)
            await asyncio.sleep(min(max(pause, asked), _LONGEST_PAUSE_SECONDS))
        raise failure  # outside the handler, so that the library's own error, with its URL, is not attached

    def _explained(self, error: Exception, name: str, attempts: int) -> OSError:
        name = redact(self._url) if may_misplace_password(self._url) else name
        if any(_s3_answer(cause).get("Error", {}).get("Code") == "InvalidObjectState" for cause in _causes(error)):
            return OSError(errno.EACCES, _ARCHIVED, name)
        code = {404: errno.ENOENT, 410: errno.ENOENT, 401: errno.EACCES, 403: errno.EACCES}.get(status_of(error))
        if isinstance(error, FileNotFoundError | PermissionError) and not _may_pass(error):
            code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EACCES
        if type(error).__name__ == "NoCredentialsError":
            code = errno.EACCES
        if code:
            return OSError(code, f"{_REMEDIES[code]} ({self._words(error)})", name)
        tried = f", in each of {attempts} tries; run it again once the server is back" if attempts > 1 else ""
        return OSError(errno.EIO, f"The request failed ({type(error).__name__}: {self._words(error)}){tried}", name)

    def _words(self, error: Exception) -> str:
        if may_misplace_password(self._url) and not isinstance(error, StatusError):
            return _WITHHELD
        return printable(scrub(str(error), self._url, self._options))[:300]


def _is_thread_safe(url: str) -> bool:
    """Whether its file system is asynchronous, and so does all its work on one loop, and wraps no other."""
    scheme = url.partition("://")[0]
    wraps = "::" in url or scheme in ("dir", "reference", "asyncwrapper")
    return scheme in _UNCHAINED or (not wraps and fsspec.get_filesystem_class(scheme).async_impl)


def _file_system(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    scheme = url.partition("://")[0]
    if re.search(r"(?:\A|::)(?:simplecache|filecache|blockcache|cached)::", url):
        raise ValueError(
            "a cache could give an old version's bytes; leave it out of the URL, or download the data first"
        )
    if web := re.search(r"(\A|::)(https?)://", url):
        from blockalloc.io.remote.web import with_exact_redirects

        if not web[1]:
            options = with_exact_redirects(options)
        elif scheme not in _UNCHAINED:
            options = {**options, web[2]: with_exact_redirects(options.get(web[2], {}))}
    if "::" in url and scheme in _UNCHAINED:
        return fsspec.filesystem(scheme, **options), url if scheme.startswith("http") else url.partition("://")[2]
    fs, key = fsspec.core.url_to_fs(url, **options)
    return fs, key


def submit(coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
    return asyncio.run_coroutine_threadsafe(coroutine, fsspec.asyn.get_loop())


def wait(future: Future[Result]) -> Result:
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def _causes(error: BaseException | None) -> list[BaseException]:
    return [error, *_causes(error.__cause__)] if error else []


def _s3_answer(error: BaseException) -> Mapping[str, Any]:
    return response if isinstance(response := getattr(error, "response", None), Mapping) else {}


def status_of(error: BaseException) -> int:
    """The HTTP status behind a library's error, or 0."""
    for cause in _causes(error):
        status = getattr(getattr(cause, "response", None), "status_code", getattr(cause, "status", None))
        if isinstance(status := _s3_answer(cause).get("ResponseMetadata", {}).get("HTTPStatusCode", status), int):
            return status
    return 0


def _may_pass(error: BaseException) -> bool:
    if (status := status_of(error)) >= 400:
        return status in _PASSING_STATUSES or status > 504
    names = {base.__name__ for cause in _causes(error) for base in type(cause).__mro__}
    return bool(names & _PASSING_ERRORS and not names & _LASTING_ERRORS)
