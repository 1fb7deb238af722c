"""Writes figures into the manual. A comment there names the benchmark whose row or table it is."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE, README = ROOT / "docs" / "benchmarks.md", ROOT / "README.md"


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}" if value < 1 else f"{value:.3g}"


def write_cell(name: str, text: str) -> None:
    """The last cell of the row `| Work <!-- name --> | text |`, if there is one."""
    _replace(PAGE, rf"(<!-- {re.escape(name)} --> \| ).*", f"{text} |")


def write_table(name: str, rows: list[list[str]]) -> None:
    """The table below `<!-- name -->`. The first row is its header."""
    lines = [f"| {' | '.join(row)} |\n" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|\n")
    for path in (PAGE, README):
        _replace(path, rf"(^<!-- {re.escape(name)} -->\n\n)(?:\|.*\n)*", "".join(lines))


def _replace(path: Path, pattern: str, text: str) -> None:
    path.write_text(re.sub(pattern, lambda found: found[1] + text, path.read_text(), flags=re.MULTILINE))
