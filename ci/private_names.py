"""Fails if a module uses a `_name` that it does not define itself: python ci/private_names.py PACKAGE."""

import re
import sys
from pathlib import Path

NAME = r"_[a-zA-Z]\w*"
USE = re.compile(rf"(?<!\bself)(?<!\bcls)(?<!super\(\))\.({NAME})|^from \S+ import .*\b(?<! as )({NAME})", re.MULTILINE)
DEFINITION = re.compile(rf"(?:\bself\.|\bdef |^ *|\bcdef .* )({NAME})", re.MULTILINE)
NOT_OURS = {  # the standard library's, and one of fsspec's coroutines
    *("_replace", "_fields", "_exit", "_getframe", "_compiler", "_parser", "_args_from_interpreter_flags", "_xoptions"),
    *("_EndRecData", "_ECD_ENTRIES_TOTAL", "_ECD_OFFSET", "_call_s3"),
}


def trespasses(path: Path) -> set[str]:
    text = path.read_text()
    return {attribute or imported for attribute, imported in USE.findall(text)} - {*DEFINITION.findall(text), *NOT_OURS}


if __name__ == "__main__":
    # The oracle reads a Schedule's two fields, because it may import nothing.
    paths = [path for path in Path(sys.argv[1]).rglob("*.py*") if path.suffix in (".py", ".pyx")]
    found = [f"{path}: {name}" for path in sorted(paths) if "reference" not in path.parts for name in trespasses(path)]
    sys.exit("\n".join(["other modules' private names are used:", *found]) if found else 0)
