"""The place that a stage writes to, from finishing what a killed run left there to publishing."""

import contextlib
import os
from collections.abc import Iterator

from blockalloc.core.errors import printable
from blockalloc.formats.filescan import FileScan
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.scan import Scan
from blockalloc.io.staging.file import check_file_system, folder_made, mode_to_keep, sweep_beside
from blockalloc.io.staging.folder import Entry, Staging
from blockalloc.io.staging.template import Place, Template, input_names
from blockalloc.sinks.files.guards import OwnOutputs, own_input, refuse_leftovers
from blockalloc.sinks.files.manifest import OutputFile
from blockalloc.sinks.files.shardmarks import ShardMarks


@contextlib.contextmanager
def open_destination(
    template: Template, inputs: Inputs, checkpoint: str | None, saves: bool
) -> Iterator["Destination"]:
    """It is opened before the scan is made, since it decides which of the `inputs` are this job's earlier outputs."""
    if "input" in template.fields and inputs.sequence is not None:
        raise ValueError("{input} stands for a file's name, and items() reads none; use {shard}, or {key} and `by`")
    root = template.root.rstrip("/") + "/"
    is_below = checkpoint and checkpoint.startswith(root) and not template.url
    if checkpoint and is_below and template.pattern().fullmatch(checkpoint.removeprefix(root)):
        raise ValueError(f"the checkpoint and the output are both {template.path}; give the checkpoint its own path")
    if not (template.fields or template.url):
        mode_to_keep(template.path)
    makes_folders = saves or template.fields or template.url
    with folder_made(template.root) if makes_folders else contextlib.nullcontext(), _naming(template.path):
        sweep_beside(os.path.join(template.root, "output"))
        check_file_system(template.path, template.root)
        finished = _finish_abandoned(template)
        staging = _staging_for(template)(template, checkpoint)
        may_resume = bool(checkpoint)
        try:
            yield Destination(template, staging, inputs, finished, saves, may_resume)
            may_resume = False
        except BaseException as error:
            if staging.half_published:
                error.add_note(
                    f"Only some of {printable(template.path)} is published. Run the same call again to finish, "
                    f"or delete {printable(staging.folder)} to give up the rest"
                )
            raise
        finally:
            staging.close(staging.half_published or (may_resume and os.path.exists(checkpoint or "")))


class Destination:
    """A template's staging folder, with the checks that guard whatever is already under its names."""

    def __init__(
        self, template: Template, staging: Staging, inputs: Inputs, finished: list[Entry], saves: bool, resumable: bool
    ) -> None:
        """`finished` has just been published for a killed run."""
        self.template, self.staging, self._resumable = template, staging, resumable
        self.journal = staging.journal()  # of this job, if it was killed while publishing
        self._own = OwnOutputs(template, inputs, {entry.name for entry in [*finished, *(self.journal or ())]}, saves)
        self._marks = ShardMarks(template, inputs.shards)
        self.inputs = self._own.inputs
        self.by_input = "input" in template.fields
        self._all_names = self.input_names = [""]  # what {input} stands for: in all shards, and in this one

    def check(self, scan: Scan) -> None:
        """Refuse, before any work, what could not be published."""
        self._scan, template = scan, self.template
        if self.by_input and isinstance(scan, FileScan):
            self._all_names = input_names(list(map(self.inputs.location, self.inputs.paths)))
            self.input_names = self._all_names[scan.first_input :][: len(scan.parts)]
        existing = self._check_existing()
        if self.by_input and isinstance(scan, FileScan) and scan.cuts_a_file():
            raise ValueError(
                "this shard has only some of a file, whose other shards would write the same {input}; leave that out, "
                "and put the shard's index in the path"
            )
        if template.fields == {"input"}:
            refuse_leftovers(template, existing, self._of_other_shards(), False)

    def names(self, files: list[OutputFile]) -> list[str]:
        places = [Place(self.input_names[file.part], file.key, file.shard) for file in files]
        return self.template.names(places, "key" in self.template.fields and self.staging.folds_case())

    def publish(self, files: list[OutputFile], names: list[str]) -> list[Entry]:
        staging = self.staging
        self._own.mark((staging.path(file.number), file.length) for file in files)
        entries = [Entry(file.number, name, file.length, file.records) for file, name in zip(files, names, strict=True)]
        may_collide = self.template.fields or self._marks.apply
        with staging.turn_to_publish() if may_collide else contextlib.nullcontext():
            if may_collide:
                replaced = {*names, *self._of_other_shards()}
                refuse_leftovers(self.template, self._check_existing(), replaced, self._resumable)
            self._marks.mark(staging.path(file.number) for file in files)
            staging.publish(entries, journalled=len(entries) > 1 or self._resumable)
            self._marks.confirm(min(names, default=""))
        return entries

    def _of_other_shards(self) -> set[str]:
        if self.template.fields != {"input"}:
            return set()
        return {self.template.name(Place(name, "", 0)) for name in self._all_names}

    def _check_existing(self) -> list[str]:
        """The names that match the template now. None may be an input, under whatever link, or another shard's."""
        existing, inodes = list(self.template.existing()), {}
        for name in () if self.template.url else existing:
            with contextlib.suppress(FileNotFoundError):
                found = os.stat(os.path.join(self.template.root, name))
                inodes[found.st_dev, found.st_ino] = name
        if inodes and (inode := self._scan.first_among(inodes.keys())):
            raise own_input(self.template.shown(inodes[inode]))
        self._marks.check(existing)
        return existing


def _staging_for(template: Template) -> type[Staging]:
    if not template.url:
        return Staging
    from blockalloc.io.staging.uploads import UploadStaging

    return UploadStaging


def _finish_abandoned(template: Template) -> list[Entry]:
    finished = []
    for abandoned in _staging_for(template).abandoned(template):
        try:
            abandoned.finish(entries := abandoned.journal() or [])
            finished += entries
        finally:
            abandoned.close(keep=abandoned.half_published)
    return finished


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Have an OSError name the output, rather than one of our hidden files."""
    try:
        yield
    except OSError as error:
        if isinstance(error.filename, str) and "/.blockalloc-" in error.filename:
            error.filename = path
            del error.filename2
        raise
