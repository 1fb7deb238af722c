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
