"""That an output never replaces an input, and never mixes with an earlier run's."""

import contextlib
import errno
import hashlib
import os
from collections.abc import Collection, Iterable

from blockalloc.core.errors import printable
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.staging.template import Template

_MARK = "user.blockalloc.job"


class OwnOutputs:
    """Tells this job's earlier outputs, in a folder that is being read, from real inputs, by a mark on each."""

    def __init__(self, template: Template, inputs: Inputs, just_published: Collection[str], marks: bool) -> None:
        matching, is_near = _matching_inputs(template, inputs)
        self.inputs = inputs.leaving_out(matching.keys())
        job = "\0".join([str(template), *map(os.path.basename, self.inputs.paths)]) if is_near and marks else None
        self._mark = job and hashlib.sha256(os.fsencode(job)).hexdigest()[:32].encode()
        for index, name in matching.items():
            path = inputs.location(inputs.paths[index])
            is_ours = name in just_published or (
                self._mark and _read_mark(path) == self._mark_for(os.stat(path).st_size)
            )
            if not (is_ours and inputs.was_listed(index) and self.inputs.paths):
                raise own_input(template.shown(name))

    def mark(self, files: Iterable[tuple[str, int]]) -> None:
        """Mark these as this job's. Each is a path and a length."""
        with contextlib.suppress(AttributeError, OSError):  # without extended attributes, a rerun is refused
            for path, length in files if self._mark else ():
                os.setxattr(path, _MARK, self._mark_for(length))

    def _mark_for(self, length: int) -> bytes:
        return b"%s %d" % (self._mark, length)


def own_input(path: str) -> ValueError:
    return ValueError(
        f"the output {path} is one of the scan's inputs; write elsewhere, or move it if it is an old output"
    )


def _matching_inputs(template: Template, inputs: Inputs) -> tuple[dict[int, str], bool]:
    """By index, the name that the template has for each; and whether an output could come to lie among the inputs."""
    if inputs.sequence is not None:
        return {}, False
    pattern, root = template.pattern(), template.root.rstrip("/") + "/"
    matching, folders = {}, dict[str, str]()
    if template.url:
        names = ((index, path.removeprefix(template.shown_root + "/")) for index, path in enumerate(inputs.paths))
        return {index: name for index, name in names if name != inputs.paths[index] and pattern.fullmatch(name)}, False
    for index, path in enumerate(inputs.paths):
        if index not in inputs.pipes and path not in inputs.remote:
            folder, _, name = inputs.location(path).rpartition("/")
            if folder not in folders:
                folders[folder] = os.path.realpath(folder or "/").rstrip("/") + "/"
            if folders[folder].startswith(root) and pattern.fullmatch(name := folders[folder][len(root) :] + name):
                matching[index] = name
    common = os.path.commonpath(list(folders.values())) if folders else None
    return matching, common is not None and os.path.commonpath([common, template.root]) in (common, template.root)


def _read_mark(path: str) -> bytes | None:
    try:
        return os.getxattr(path, _MARK)
    except (AttributeError, OSError):
        return None


def refuse_leftovers(template: Template, existing: Iterable[str], replaced: Collection[str], kept_work: bool) -> None:
    if leftovers := sorted(name for name in existing if name not in replaced):
        others = f" and {len(leftovers) - 1} more" if len(leftovers) > 1 else ""
        raise FileExistsError(
            errno.EEXIST,
            f"Nothing was published, because an earlier file{others} would be left among the new "
            f"{printable(template.path)}. Move or delete what matches that, or choose another folder"
            + "; the checkpoint keeps the work"
            * kept_work,
            template.shown(leftovers[0]),
        )
