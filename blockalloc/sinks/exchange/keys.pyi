from collections.abc import Callable
from typing import Any, Literal, Self, final

TAG_NAMES: dict[int, str]

_Function = Callable[[Any], Any] | Literal[False] | None

@final
class Keyer:
    def __new__(
        cls,
        identify: _Function,
        order: _Function,
        several: bool = False,
        reverse: bool = False,
        keeps_key: bool = False,
    ) -> Self: ...
    def apply(self, record: Any) -> tuple[Any, ...]: ...

def encode(key: Any, orders: bool, reverse: bool) -> bytes: ...
