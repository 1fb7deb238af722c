from typing import final

@final
class Scale:
    @property
    def objects(self) -> int: ...
    def weigh(self, value: object, limit: int = ...) -> int: ...
