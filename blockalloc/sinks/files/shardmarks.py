"""That one shard of a source never replaces the output of another.

Each output says which shard wrote it, in an extended attribute. Where there are none, one hidden file says it for all.
"""

import contextlib
import errno
import hashlib
import os
from collections.abc import Iterable

from blockalloc.io.staging.template import Template

_ATTRIBUTE = "user.blockalloc.shard"


class ShardMarks:
    def __init__(self, template: Template, shards: tuple[tuple[int, int], ...]) -> None:
        self.apply = bool(shards) and "input" not in template.fields  # whose shards write different files
        self._template = template
        self._own = " ".join(f"{index}/{count}" for index, count in shards)
        self._note = f".blockalloc-shard-{hashlib.sha256(os.fsencode(template.relative)).hexdigest()[:16]}"
        self._uses_note = False

    def check(self, existing: Iterable[str]) -> None:
        """Raise if one of these names is another shard's."""
        noted = self._template.read_note(self._note) if self.apply else None
        for name in existing if self.apply else ():
            self._check_owner(self._attribute(name) or noted, name)

    def mark(self, staged: Iterable[str]) -> None:
        """Mark these files as this shard's, just before they are published."""
        self._uses_note = self.apply and bool(self._template.url)
        try:
            for path in staged if self.apply and not self._uses_note else ():
                os.setxattr(path, _ATTRIBUTE, self._own.encode())
        except (AttributeError, OSError):
            self._uses_note = True
        if self._uses_note:
            self._template.write_note(self._note, self._own)

    def confirm(self, name: str) -> None:
        """Check again after publishing, since a store has no lock that would keep another shard out meanwhile."""
        if self._uses_note:
            self._check_owner(self._template.read_note(self._note), name)

    def _attribute(self, name: str) -> str | None:
        with contextlib.suppress(AttributeError, OSError):
            if not self._template.url:
                return os.getxattr(os.path.join(self._template.root, name), _ATTRIBUTE).decode(errors="replace")
        return None

    def _check_owner(self, owner: str | None, name: str) -> None:
        if owner and _of_one_job(owner, self._own):
            raise FileExistsError(
                errno.EEXIST,
                f"This is shard {self._own} of its source, and shard {owner} was saved to the same path. Put the index "
                'in the path, as in f"out/{index}-{{shard}}.jsonl": {shard} only numbers the files of one call. To '
                "replace the other's output, delete it first",
                self._template.shown(name),
            )


def _of_one_job(one: str, other: str) -> bool:
    """Whether two shards first differ in an index. A job that is divided anew replaces the old output, as reruns do."""
    levels = zip(one.split(), other.split(), strict=False)
    return next((a.partition("/")[2] == b.partition("/")[2] for a, b in levels if a != b), False)
