from collections.abc import Callable, Iterable
from typing import Any, Final, final

from typing_extensions import disjoint_base

@final
class Piece:
    def __new__(cls, key: str) -> Piece: ...
    key: Final[str]
    size: Final[int]
    data: Final[bytearray]
    records: int
    heading: Any

@final
class Whole:
    def __new__(cls, data: Any, records: int = 0, heading: Any = None, key: str = "", size: int = 0) -> Whole: ...
    size: Final[int]
    key: Final[str]
    data: Final[Any]
    records: Final[int]
    heading: Final[Any]

@disjoint_base
class Encoder:
    def begin(self, record: Any) -> Any: ...
    def encode(self, record: Any, heading: Any) -> bytes: ...

@disjoint_base
class RecordCursor:
    offset: int
    following: int
    def place(self) -> tuple[int, ...]: ...

@disjoint_base
class LineFinder:
    def __init__(self, is_json: bool = False) -> None: ...

@final
class Copier(Encoder):
    def __new__(
        cls,
        cursor: RecordCursor,
        buffer: memoryview,
        start: int,
        finder: LineFinder,
        terminator: bytes,
        heading: Any,
        fallback: Encoder,
    ) -> Copier: ...

@disjoint_base
class JsonEncoder(Encoder):
    def __init__(
        self, fast: Callable[[Any], bytes], check_for: Callable[[type], Any], unset: object, checks_scalars: bool
    ) -> None: ...
    def encode_scalar(self, record: str | None) -> bytes | None: ...

def name_of_key(record: Any, by: Callable[[Any], Any], names: Any) -> str: ...
def partition(
    records: Iterable[Any], encoder: Encoder, by: Callable[[Any], Any] | None, names: Any, limit: int
) -> list[Piece]: ...
def terminated(data: bytes | bytearray, terminator: bytes = ...) -> bytes: ...
