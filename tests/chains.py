"""Random chains of steps, and the serial loop that each must equal. It shares nothing with the library."""

import asyncio
import random
import time
import zlib
from typing import NamedTuple

METHODS = ("each", "filter", "flat_map", "each_batch")


class Spec(NamedTuple):
    """One step. Its function depends only on the record, which is a number, and on these."""

    method: str
    salt: int
    bad_in: int  # it raises on one record in so many; 0 is never
    concurrency: int | None = None
    is_async: bool = False
    size: int = 1
    pause: float = 0.0  # for one record in eight

    def roll(self, number, sides):
        return zlib.crc32(b"%d %d %d" % (self.salt, number, sides)) % sides

    def value(self, number):
        if self.bad_in and self.roll(number, self.bad_in) == 0:
            raise ValueError(f"{self.salt} {number}")
        return self.roll(number, 3) > 0 if self.method == "filter" else self.roll(number, 1 << 30)

    def items(self, number):
        for index in range(self.roll(number, 5)):
            yield self.value(number * 5 + index)

    def result(self, given):
        if self.method == "flat_map":
            return self.items(given)
        return list(map(self.value, given)) if self.method == "each_batch" else self.value(given)

    def seconds(self, given):
        return self.pause * (self.roll(given[0] if self.method == "each_batch" else given, 8) == 0)

    def function(self):
        def plain(given):
            if seconds := self.seconds(given):
                time.sleep(seconds)
            return self.result(given)

        async def awaited(given):
            await asyncio.sleep(self.seconds(given))
            return self.result(given)

        async def generator(given):
            for item in await awaited(given):
                yield item

        return plain if not self.is_async else generator if self.method == "flat_map" and self.salt % 2 else awaited


def random_specs(seed, bad_in=(0, 0, 40), pause=0.0):
    rng = random.Random(seed)
    return [
        Spec(
            rng.choice(METHODS),
            rng.randrange(1 << 20),
            rng.choice(bad_in),
            rng.choice([None, None, None, 1, 3, 40]),
            rng.random() < 0.2,
            rng.choice([1, 2, 7, 256]),
            pause,
        )
        for _ in range(rng.randint(1, 4))
    ]


def build(source, specs):
    for index, spec in enumerate(specs):
        size = {"size": spec.size} if spec.method == "each_batch" else {}
        source = getattr(source, spec.method)(spec.function(), name=str(index), concurrency=spec.concurrency, **size)
    return source


class Serial:
    """What the nested loops give. Each of `bad` is an input record's index, a step's name, and the error's text."""

    def __init__(self, numbers, specs):
        self.records, self.bad, self.before_first_bad = [], [], None
        self.rows = [[str(index), 0, 0, 0] for index in range(len(specs))]
        self._specs = specs
        for self._index, number in enumerate(numbers):
            self._visit(number, 0)

    def _visit(self, number, step):
        if step == len(self._specs):
            return self.records.append(number)
        spec, row = self._specs[step], self.rows[step]
        row[1] += 1
        try:
            if spec.method == "flat_map":
                outputs = spec.items(number)
            else:
                outputs = [number] * spec.value(number) if spec.method == "filter" else [spec.value(number)]
            for output in outputs:
                row[2] += 1
                self._visit(output, step + 1)
        except ValueError as error:
            self.before_first_bad = self.before_first_bad if self.bad else list(self.records)
            self.bad.append((self._index, str(step), str(error)))
            row[3] += 1


class Crossing(NamedTuple):
    """One exchange. A group_by is followed by a step that makes a number of each group."""

    method: str
    salt: int
    bad_in: int
    spread: int  # the number of different keys
    variant: bool  # `reverse`, `keys` or `sort`

    roll = Spec.roll

    def key(self, number):
        if self.bad_in and self.roll(number, self.bad_in) == 0:
            raise ValueError(f"{self.salt} {number}")
        key = self.roll(number, self.spread)
        return [key, str(key), (key % 7, key / 2)][self.salt % 3]

    def keys(self, number):
        return [self.key(number + index) for index in range(self.roll(number, 3))]

    def after(self, source):
        match self.method, self.variant:
            case "shuffle", _:
                return source.shuffle(self.salt)
            case "sort", _:
                return source.sort(self.key, self.variant)
            case "unique", True:
                return source.unique(keys=self.keys)
            case "unique", False:
                return source.unique(self.key)
        return source.group_by(self.key, last_digit if self.variant else None).each(number_of_group)

    def serial(self, numbers, bad):
        keyed, seen, groups = [], set(), {}
        for number in numbers:
            try:
                several = self.method == "unique" and self.variant
                keyed.append((self.keys(number) if several else [self.key(number)], number))
            except ValueError as error:
                bad.append((self.method, str(error)))
        if self.method == "sort":
            return [number for _, number in sorted(keyed, key=lambda pair: pair[0], reverse=self.variant)]
        if self.method == "unique":
            return [number for keys, number in keyed if (seen.isdisjoint(keys), seen.update(keys))[0]]
        for (key,), number in keyed:
            groups.setdefault(key, []).append(number)
        return [
            number_of_group((key, sorted(group, key=last_digit) if self.variant else group))
            for key, group in groups.items()
        ]


def last_digit(number):
    return number % 10


def number_of_group(group):
    return zlib.crc32(repr(group).encode())


def random_stages(seed, pause=0.0):
    """One to three exchanges, each perhaps with steps before it and after it."""
    rng = random.Random(seed)

    def steps():
        return random_specs(rng.random(), pause=pause)[: rng.choice([0, 0, 1, 2])]

    stages = [steps()]
    for _ in range(rng.choice([1, 1, 2, 3])):
        method = rng.choice(["sort", "shuffle", "unique", "group_by"])
        bad_in = 0 if method == "shuffle" else rng.choice([0, 0, 300])
        spread = rng.choice([5, 500, 1 << 20] if method == "sort" else [500, 20_000, 1 << 20])
        stages += [Crossing(method, rng.randrange(1 << 20), bad_in, spread, rng.random() < 0.5), steps()]
    return stages


def build_stages(source, stages):
    for stage in stages:
        source = stage.after(source) if isinstance(stage, Crossing) else build(source, stage)
    return source


def serial_stages(numbers, stages, undisturbed):
    """The records, and the sorted steps and texts of the errors.

    Where an order is not defined, `undisturbed` is asked for that of the stages so far, which may only reorder.
    """
    bad = []
    for index, stage in enumerate(stages):
        if not isinstance(stage, Crossing):
            serial = Serial(numbers, stage)
            numbers, bad = serial.records, bad + [(step, text) for _, step, text in serial.bad]
            continue
        numbers = numbers if stage.method == "shuffle" else stage.serial(numbers, bad)
        if stage.method in ("shuffle", "group_by"):
            expected, numbers = numbers, undisturbed(stages[: index + 1])
            assert sorted(numbers) == sorted(expected)
    return numbers, sorted(bad)
