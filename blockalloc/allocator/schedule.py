"""How large a worker's claims are, and how many workers a relation deserves."""

from typing import NamedTuple, Self, final

from blockalloc.core.errors import check_int

MAX_BLOCKS = 0xFFFFFFFE  # PostgreSQL's MaxBlockNumber

_PARALLEL_SEQSCAN_NCHUNKS = 2048
_PARALLEL_SEQSCAN_MAX_CHUNK_SIZE = 8192
_MIN_PARALLEL_TABLE_SCAN_SIZE = 1024
_INT_MAX = 2**31 - 1


class Sizing(NamedTuple):
    """The four numbers that every schedule comes down to. There is one claim path, and it reads only these."""

    first_size: int  # doubles with each claim until it reaches max_size
    max_size: int
    divisor: int = 0  # if not 0, a claim is instead this share of what remains
    ramp_down: bool = False


@final
class Schedule:
    """A rule for the size of claims. Make one with `postgres`, `fixed`, `ramp`, `guided` or `static`."""

    __slots__ = ("_arguments", "_kind")
    _kind: str
    _arguments: tuple[int, ...]

    def __init__(self) -> None:
        raise TypeError("make a schedule with Schedule.postgres(), .fixed(), .ramp(), .guided() or .static()")

    @classmethod
    def postgres(cls) -> Self:
        """PostgreSQL's: about 1/2048 of the relation, at most 8192 blocks, halving near the end."""
        return cls._make("postgres")

    @classmethod
    def fixed(cls, size: int) -> Self:
        """Always `size` blocks."""
        return cls._make("fixed", size=size)

    @classmethod
    def ramp(cls, max_size: int) -> Self:
        """Doubles from 1 to `max_size`, and halves near the end as PostgreSQL does."""
        return cls._make("ramp", max_size=max_size)

    @classmethod
    def guided(cls, divisor: int = 512, max_size: int = 8192) -> Self:
        """1/`divisor` of the blocks that remain: at least 1, at most `max_size`."""
        return cls._make("guided", divisor=divisor, max_size=max_size)

    @classmethod
    def static(cls, workers: int) -> Self:
        """The relation in `workers` equal parts."""
        return cls._make("static", workers=workers)

    @classmethod
    def _make(cls, kind: str, **arguments: int) -> Self:
        schedule = cls.__new__(cls)
        schedule._kind = kind
        schedule._arguments = tuple(check_int(name, value, 1, MAX_BLOCKS) for name, value in arguments.items())
        return schedule

    def __repr__(self) -> str:
        return f"Schedule.{self._kind}({', '.join(map(str, self._arguments))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and (self._kind, self._arguments) == (other._kind, other._arguments)

    def __hash__(self) -> int:
        return hash((self._kind, self._arguments))


def check_schedule(schedule: object) -> None:
    if not isinstance(schedule, Schedule):
        raise TypeError(f"schedule must be a Schedule, such as Schedule.guided(), not {schedule!r}")


def is_static(schedule: Schedule) -> bool:
    return schedule._kind == "static"


def sizing(schedule: Schedule, nblocks: int, cap: int = MAX_BLOCKS) -> Sizing:
    """What `schedule` means for `nblocks` blocks, with no claim above `cap`."""
    match schedule._kind, schedule._arguments:
        case "fixed", (size,):
            rule = Sizing(size, size)
        case "ramp", (max_size,):
            rule = Sizing(1, max_size, ramp_down=True)
        case "guided", (divisor, max_size):
            rule = Sizing(max_size, max_size, divisor)
        case "static", (workers,):
            size = max(1, -(-nblocks // workers))
            rule = Sizing(size, size)
        case _:
            next_power_of_two = 1 << (max(nblocks // _PARALLEL_SEQSCAN_NCHUNKS, 1) - 1).bit_length()
            size = min(next_power_of_two, _PARALLEL_SEQSCAN_MAX_CHUNK_SIZE)
            rule = Sizing(size, size, ramp_down=True)
    return rule._replace(first_size=min(rule.first_size, cap), max_size=min(rule.max_size, cap))


def plan_workers(nblocks: int) -> int:
    """The workers PostgreSQL's planner would ask for: none below 1024 blocks, then one more for each tripling."""
    nblocks = check_int("nblocks", nblocks, 0)
    threshold = _MIN_PARALLEL_TABLE_SCAN_SIZE
    if nblocks < threshold:
        return 0
    workers = 1
    while nblocks >= 3 * threshold and threshold <= _INT_MAX // 3:
        workers += 1
        threshold *= 3
    return workers
