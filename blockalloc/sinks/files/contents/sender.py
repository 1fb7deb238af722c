"""The caller's writes to a store, which go on while it commits."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

_THREADS = 4
_MOST_BYTES, _MOST_WRITES = 64 << 20, 64  # beyond these, the caller waits for the store


class Sender:
    """Once a write has failed, every call raises its error."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, "blockalloc-upload")
        self._writes: deque[tuple[Future[None], int]] = deque()
        self._bytes = 0

    def submit(self, write: Callable[[], None], nbytes: int, after: Iterable[Future[None]] = ()) -> Future[None]:
        """`after` are earlier writes that this one counts on."""
        writes, earlier = self._writes, list(after)
        while writes and (self._bytes + nbytes > _MOST_BYTES or len(writes) > _MOST_WRITES or writes[0][0].done()):
            self._wait_for_oldest()

        def run() -> None:
            for other in earlier:
                other.result()
            write()

        writes.append((future := self._threads.submit(run), nbytes))
        self._bytes += nbytes
        return future

    def settle(self) -> None:
        while self._writes:
            self._wait_for_oldest()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _wait_for_oldest(self) -> None:
        self._writes[0][0].result()
        self._bytes -= self._writes.popleft()[1]
