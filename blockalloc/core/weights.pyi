from typing import Final, final

@final
class Scale:
    objects: Final[int]
    viewed: Final[int]
    def weigh(self, value: object, limit: int = ...) -> int: ...
    def estimate(self, value: object, limit: int) -> int: ...
