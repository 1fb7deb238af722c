"""The check that a checkout's compiled modules were built from its sources as they are now.

A build in place leaves a manifest of its sources. A wheel has none, and so is never stale. setup.py runs this file
before anything is compiled, so it imports nothing of ours.
"""

import contextlib
import marshal
import os
import sys

STARTING_WORKER = "BLOCKALLOC_STARTING_WORKER"  # in a worker process's environment, until it has imported us

Manifest = dict[str, tuple[int, int, int]]  # by path within the package: size, mtime in nanoseconds, checksum

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_MANIFEST = f"{_PACKAGE}/.built-{sys.implementation.cache_tag}{sys.abiflags}"  # each Python has its own build


def refuse_stale_build() -> None:
    """Raise ImportError if a compiled source has changed since the build.

    Workers skip this: their caller has passed it, and an edit must not fail a scan that is under way.
    """
    if STARTING_WORKER not in os.environ and (changed := changed_sources()):
        others = f" (and {len(changed) - 1} more)" * (len(changed) > 1)
        raise ImportError(
            f"blockalloc's build is stale: {_PACKAGE}/{changed[0]}{others} has changed since it was compiled. In "
            f"{os.path.dirname(_PACKAGE)}, run `pip install -e .` or `python setup.py build_ext --inplace`."
        )


def changed_sources() -> list[str]:
    """The sources whose content is not what was built. Only those with another size or mtime are read."""
    manifest, changed, touched = _read_manifest(), [], {}
    for name, (size, mtime, checksum) in manifest.items():
        try:
            found = os.stat(f"{_PACKAGE}/{name}")
            if found.st_size != size or found.st_mtime_ns != mtime:
                touched[name] = describe_source(name)
                if touched[name][2] != checksum:
                    changed.append(name)
        except FileNotFoundError:
            changed.append(name)
    if touched and not changed:  # as by `git checkout`; the next import need not read them again
        with contextlib.suppress(OSError):
            write_manifest(manifest | touched)
    return changed


def describe_source(name: str) -> tuple[int, int, int]:
    import zlib

    with open(f"{_PACKAGE}/{name}", "rb") as file:
        found = os.fstat(file.fileno())
        return found.st_size, found.st_mtime_ns, zlib.crc32(file.read())


def write_manifest(manifest: Manifest) -> None:
    with open(partial := f"{_MANIFEST}.{os.getpid()}", "wb") as file:
        marshal.dump(manifest, file)
    os.replace(partial, _MANIFEST)


def _read_manifest() -> Manifest:
    try:
        with open(_MANIFEST, "rb", buffering=0) as file:
            return dict(marshal.loads(file.read()))
    except (OSError, EOFError, ValueError, TypeError):
        return {}
