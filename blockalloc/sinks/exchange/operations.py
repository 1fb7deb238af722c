"""`sort`, `shuffle`, `unique` and `group_by`: each says what a record's key is, and how the runs are merged."""

from collections.abc import Callable
from typing import Any

from blockalloc.core.errors import check_int, is_async
from blockalloc.sinks.exchange.keys import Keyer
from blockalloc.sinks.exchange.lanes import Rule
from blockalloc.steps.base import Each, Filter, Step

DIGEST_BYTES = 16

KeyFunction = Callable[[Any], Any] | None


class Exchange(Step):
    """It ends one stage, as its sink, and begins the next, as its scan. A checkpoint compares its attributes."""

    ends_stage, drops, expands, changes = True, False, False, False
    rule = Rule()
    seed: int | None = None  # if a record's place is random
    deduplicates = False  # then its records keep their order, too

    def __init__(self, key: KeyFunction, **others: KeyFunction) -> None:
        for name, function in {"key": key, **others}.items():
            if function is not None and not callable(function):
                example = f", as in `lambda record: record[{function!r}]`" if type(function) in (str, int) else ""
                raise TypeError(f"{name} must be a function of a record{example}, not {type(function).__name__}")
            if is_async(function):
                raise TypeError(f"{name} cannot be an `async def`; work it out with each() first")
        self.function, self.name, self.concurrency, self.is_async = key, self.method, None, False  # type: ignore[assignment]

    def keyer(self) -> Keyer | None:
        return None

    def key_steps(self) -> tuple[Step, ...]:
        """What is put behind the steps before it, so that a key's function is called as any step's is."""
        return () if (keyer := self.keyer()) is None else (Each(keyer.apply, self.name),)

    def call(self) -> str:
        """What decides the form of its runs, which no checkpoint_key can vouch for."""
        return f"{self.method}()"


class Sort(Exchange):
    method = "sort"

    def __init__(self, key: KeyFunction, reverse: bool) -> None:
        super().__init__(key)
        if not isinstance(reverse, int):
            raise TypeError(f"reverse must be True or False, not {reverse!r}")
        self.reverse = bool(reverse)

    @property
    def rule(self) -> Rule:  # type: ignore[override]
        return Rule(checks_types=True, reverse=self.reverse)

    def keyer(self) -> Keyer:
        return Keyer(False, self.function, reverse=self.reverse)

    def call(self) -> str:
        return f"sort(reverse={self.reverse})"


class Shuffle(Exchange):
    method = "shuffle"

    def __init__(self, seed: int) -> None:
        super().__init__(None)
        self.seed = check_int("seed", seed, -(1 << 128), 1 << 128)

    def call(self) -> str:
        return f"shuffle(seed={self.seed})"


class Unique(Exchange):
    """Digests find the positions of the repeats, and markers for those then cancel their records."""

    method, drops, deduplicates, rule = "unique", True, True, Rule(cancels=True)
    digests_rule = Rule(DIGEST_BYTES, drops_firsts=True)

    def __init__(self, key: KeyFunction, keys: KeyFunction) -> None:
        super().__init__(key, keys=keys)
        if key is not None and keys is not None:
            raise ValueError("`key` is for one key of each record, and `keys` for several; pass one of them")
        self.keys = keys

    def keyer(self) -> Keyer:
        return Keyer(self.function, False) if self.keys is None else Keyer(self.keys, False, several=True)

    def as_filter(self) -> Step:
        """The same for a caller that sees the records in order, and wants only a few."""
        keyer, seen = self.keyer(), set[bytes]()

        def is_new(record: Any) -> bool:
            joined = keyer.apply(record)[0]
            digests = [joined[at : at + DIGEST_BYTES] for at in range(0, len(joined), DIGEST_BYTES)]
            verdict = seen.isdisjoint(digests)
            seen.update(digests)
            return verdict

        return Filter(is_new, self.name)


class GroupBy(Exchange):
    method, drops, changes = "group_by", True, True

    def __init__(self, key: Callable[[Any], Any], sort: KeyFunction) -> None:
        super().__init__(key, sort=sort)
        if key is None:
            raise TypeError("key must be a function of a record, not None")
        self.sort = sort

    @property
    def rule(self) -> Rule:  # type: ignore[override]
        return Rule(DIGEST_BYTES, checks_types=self.sort is not None)

    def keyer(self) -> Keyer:
        return Keyer(self.function, False if self.sort is None else self.sort, keeps_key=True)

    def call(self) -> str:
        return "group_by()" if self.sort is None else "group_by(sort=...)"
