"""Helpers that several test modules share."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests" / "data"

# The ways of running a scan: in the caller, in threads, in processes.
CARRIERS = [{"workers": 0}, {"workers": 3, "threads": True}, {"workers": 2}]


def start_python(code, *args, **popen):
    command = [sys.executable, "-P", "-c", "import blockalloc as ba, os, sys, time\n" + textwrap.dedent(code)]
    return subprocess.Popen(
        [*command, *map(str, args)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen
    )


def run_python(code, *args, returncode=0, **popen):
    """Run `code` in a new interpreter and return what it printed."""
    with start_python(code, *args, **popen) as process:
        out, err = process.communicate(timeout=100)
    assert process.returncode == returncode, err
    return out.strip()


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def first_time(marker):
    """True in exactly one call, whichever process makes it."""
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def die(signum=signal.SIGKILL):
    os.kill(os.getpid(), signum)


def log_call(path, text="."):
    with open(path, "a") as log:
        log.write(text)


def numbered(count):
    """`count` lines of 8 bytes: 0000000, 0000001, ..."""
    return b"".join(b"%07d\n" % number for number in range(count))


def total(batch):
    return sum(map(int, batch))


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))
