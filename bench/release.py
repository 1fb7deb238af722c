"""The latest release and this checkout, each in an interpreter of its own, so that they can alternate in one run."""

import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from inputs import FOLDER

RELEASE = "f031abd"
ROOT = Path(__file__).parent.parent

_SERVER = """
import operator, sys, time, blockalloc as ba, work
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
"""


def environments() -> dict[str, dict[str, str]]:
    """For `release` and `checkout`: an environment in which Python imports that one."""
    if not (built := FOLDER / RELEASE).exists():
        with tempfile.TemporaryDirectory() as source:
            subprocess.run(f"git archive {RELEASE} | tar -xC {source}", shell=True, cwd=ROOT, check=True)
            subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", built, source], check=True)
    compileall.compile_dir(ROOT / "blockalloc", quiet=1)  # as pip did for the release
    folders = {"release": built, "checkout": ROOT}
    return {name: os.environ | {"PYTHONPATH": f"{folder}:{ROOT / 'bench'}"} for name, folder in folders.items()}


def whole_process(code: str) -> dict[str, Callable[[], str]]:
    command = [sys.executable, "-Pc", code]
    return {
        name: lambda env=env: subprocess.check_output(command, env=env, text=True)
        for name, env in environments().items()
    }


@contextlib.contextmanager
def both_running() -> Iterator[Callable[[str], dict[str, Callable[[], str]]]]:
    """Gives a function from an expression to a contender for each version."""

    def ask(process: subprocess.Popen[str], expression: str) -> str:
        print(expression, file=process.stdin, flush=True)
        assert process.stdout
        answer = process.stdout.readline()
        assert answer, f"{expression} failed"
        return answer

    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-Pc", _SERVER]
        processes = {
            name: stack.enter_context(subprocess.Popen(command, env=env, stdin=-1, stdout=-1, text=True))
            for name, env in environments().items()
        }
        yield lambda expression: {name: lambda p=p: ask(p, expression) for name, p in processes.items()}
