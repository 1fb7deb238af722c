"""That workers on other machines write where the caller and the others will look."""

import errno
import os
from typing import Literal

from blockalloc.io.storage.folder import Folder

Purpose = Literal["spill", "output"]


def check_seen(folder: Folder, purpose: Purpose) -> None:
    """In a worker, before it writes."""
    try:
        folder.check_shared()
    except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
        raise unseen(folder, purpose, f"a worker on {os.uname().nodename}", error) from None


def unseen(folder: Folder, purpose: Purpose, who: str, cause: OSError) -> OSError:
    remedy = "pass as `spill`" if purpose == "spill" else "save to"
    return OSError(
        cause.errno or errno.EIO,
        f"The {purpose} folder cannot be used by {who} ({cause.strerror}). Unless it was deleted, {remedy} a URL that "
        "every worker can write to, such as s3://, or a folder that they all mount at the same path",
        os.path.dirname(folder.path),
    )
