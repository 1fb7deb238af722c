"""Archives for the tests, made by Python and by other programs."""

import io
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from packings import zstd


def tarred(members, mode="w", format=tarfile.PAX_FORMAT):
    """`members` is a dict or pairs, of names and bytes."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode, format=format) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            archive.writestr(name, data)
    return file.getvalue()


BY_PYTHON = {
    "a.zip": zipped,
    "a.tar": tarred,
    "a.tar.gz": lambda members: tarred(members, "w:gz"),
    "stored.zip": lambda members: zipped(members, zipfile.ZIP_STORED),
    "bzip2.zip": lambda members: zipped(members, zipfile.ZIP_BZIP2),
    "lzma.zip": lambda members: zipped(members, zipfile.ZIP_LZMA),
    "a.zip.zst": lambda members: zstd.compress(zipped(members)),
    "gnu.tbz2": lambda members: tarred(members, "w:bz2", tarfile.GNU_FORMAT),
    "a.tar.xz": lambda members: tarred(members, "w:xz"),
    "a.tar.zst": lambda members: zstd.compress(tarred(members)),
}
USUAL = list(BY_PYTHON)[:3]
BY_PROGRAMS = {
    "gnu.tar": "tar --format=gnu -cf",
    "posix.tgz": "tar --format=posix -czf",
    "oldgnu.tar": "tar --format=oldgnu -b 128 -cf",
    "bsd.tar": "bsdtar -cf",
    "bsd.zip": "bsdtar -acf",
    "info.zip": "zip -q",
    "zip64.zip": "zip -q -fz",
}


def pack(command, target, folder, names):
    """Run a program on files of a folder, in that order."""
    if not shutil.which(command.split()[0]):
        pytest.skip("needs ci/install-programs")
    subprocess.run([*command.split(), target, *names], cwd=folder, check=True, env=os.environ | {"LC_ALL": "C.UTF-8"})
    return target
