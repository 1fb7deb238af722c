"""What a manifest needs of whatever keeps its files' bytes."""

from array import array
from collections.abc import Callable, Sequence
from typing import Any

from blockalloc.io.staging.base import Draft
from blockalloc.io.storage.stretches import Stretch
from blockalloc.runtime.settings import Flow
from blockalloc.runtime.sinkwriter import SinkWriter


class Contents:
    """Files are known by their numbers. `data` is a Packed's. After an OSError, only `close` may be called."""

    is_in_place = False  # whether each is a file in the staging folder already

    def flow(self, wanted: Flow) -> Flow:
        return wanted

    def writer(self, codec: str | None, batch_allowance: int) -> Callable[[], SinkWriter]:
        raise NotImplementedError

    def create(self, number: int, key: str, data: bytes) -> None:
        raise NotImplementedError

    def write(self, table: "array[int]", data: Any) -> None:
        """Have pieces written, perhaps later. `table` has a file's number, or -1, an offset and a length for each."""
        raise NotImplementedError

    def end(self, number: int) -> None:
        """Note that the file will get no more."""

    def read(self, data: Any, lengths: Sequence[int]) -> bytes:
        raise NotImplementedError

    def park(self, data: Any, lengths: Sequence[int]) -> Any:
        """As a checkpoint can store it, and `write` take it."""
        return self.read(data, lengths)

    def sync(self) -> None:
        """Return once all is written, and durable if it is to be."""
        raise NotImplementedError

    def snapshot(self) -> dict[str, Any]:
        """Sync, and give whatever a checkpoint needs besides the files' lengths."""
        self.sync()
        return {}

    def stretches(self, number: int, length: int) -> list[Stretch]:
        """Where the file's bytes are, but for those that its draft has."""
        raise NotImplementedError

    def draft_of(self, number: int) -> Draft | None:
        return None

    def close(self) -> None:
        """Stop writing. It may be called twice, and `stretches` and `draft_of` after it."""
        raise NotImplementedError
