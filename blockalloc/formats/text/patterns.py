"""Which bytes can begin a match, so that most lines need no call of a regular expression."""

import functools
import re
from typing import Any

_ALL = frozenset(range(256))


@functools.lru_cache(16)
def first_bytes(pattern: re.Pattern[Any]) -> bytes:
    """The bytes that can begin a match: perhaps too many, never too few. It uses re's own parser, which may change."""
    try:
        from re import _compiler, _parser  # type: ignore[attr-defined]

        parsed = _parser.parse(pattern.pattern, pattern.flags)

        def accepted_by(node: Any) -> set[int]:
            match = _compiler.compile(_parser.SubPattern(parsed.state, [node]), pattern.flags).match
            if isinstance(pattern.pattern, bytes):
                return {byte for byte in _ALL if match(bytes([byte]))}
            return {byte for byte in _ALL if byte > 127 or match(chr(byte))}

        found, may_be_empty = _first(parsed, accepted_by)
    except Exception:
        return bytes(_ALL)
    return bytes(_ALL if may_be_empty else found)


def _first(nodes: Any, accepted_by: Any) -> tuple[set[int], bool]:
    """What a sequence can begin with, and whether it can match nothing."""
    found: set[int] = set()
    for node in nodes:
        kind, argument = str(node[0]), node[1]
        if kind in ("AT", "ASSERT", "ASSERT_NOT"):  # they consume nothing, and only ever forbid
            continue
        if kind in ("LITERAL", "NOT_LITERAL", "IN", "ANY"):
            return found | accepted_by(node), False
        if kind == "SUBPATTERN" and not (argument[1] or argument[2]):  # with no flags of its own
            options, optional = [argument[3]], False
        elif kind == "BRANCH":
            options, optional = argument[1], False
        elif kind in ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT"):
            options, optional = [argument[2]], argument[0] == 0
        else:
            return set(_ALL), True
        for option in options:
            more, empty = _first(option, accepted_by)
            found, optional = found | more, optional or empty
        if not optional:
            return found, False
    return found, True
