"""The place that a stage writes to, from finishing what a killed run left there to publishing."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

from blockalloc.core.errors import FileChangedError, FormatWarning, printable
from blockalloc.core.notices import warn_user
from blockalloc.formats.filescan import FileScan
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.scan import Scan
from blockalloc.io.staging.base import Entry, Staging
from blockalloc.io.staging.file import check_file_system, folder_made, mode_to_keep, sweep_beside
from blockalloc.io.staging.folder import LocalStaging, kept_name
from blockalloc.io.staging.template import Place, Template, input_names
from blockalloc.io.storage.places import exists
from blockalloc.runtime.executors.cluster import check_workers_see
from blockalloc.runtime.settings import Settings
from blockalloc.sinks.files.guards import OwnOutputs, own_input, refuse_leftovers
from blockalloc.sinks.files.manifest import OutputFile
from blockalloc.sinks.files.shardmarks import ShardMarks


@contextlib.contextmanager
def open_destination(template: Template, inputs: Inputs, settings: Settings, saves: bool) -> Iterator["Destination"]:
    """It is opened before the scan is made, since it decides which of the `inputs` are this job's earlier outputs."""
    if "input" in template.fields and inputs.sequence is not None:
        raise ValueError("{input} stands for a file's name, and items() reads none; use {shard}, or {key} and `by`")
    checkpoint, root = settings.checkpoint, (template.shown_root if template.url else template.root).rstrip("/") + "/"
    if checkpoint and checkpoint.startswith(root) and template.pattern().fullmatch(checkpoint.removeprefix(root)):
        raise ValueError(
            f"the checkpoint and the output {template.path} could be one file; give the checkpoint its own path"
        )
    if not (template.fields or template.url):
        mode_to_keep(template.path)
    makes_folders = (saves or template.fields) and not template.url
    with folder_made(template.root) if makes_folders else contextlib.nullcontext(), _naming(template.path):
        staging, finished = (
            _stage_remotely(template, checkpoint, inputs) if template.url else _stage(template, checkpoint)
        )
        may_resume = bool(checkpoint)
        try:
            yield Destination(template, staging, inputs, finished, saves, settings)
            may_resume = False
        except BaseException as error:
            if staging.half_published and not isinstance(error, FileChangedError):
                error.add_note(
                    f"Only some of {printable(template.path)} is published. Run the same call again to finish, "
                    f"or delete {printable(staging.folder)} to give up the rest"
                )
            raise
        finally:
            staging.close(staging.half_published or (may_resume and _may_exist(checkpoint or "")))


class Destination:
    """A template's staging folder, with the checks that guard whatever is already under its names."""

    def __init__(
        self,
        template: Template,
        staging: Staging,
        inputs: Inputs,
        finished: list[Entry],
        saves: bool,
        settings: Settings,
    ) -> None:
        """`finished` has just been published for a killed run."""
        self.template, self.staging, self._resumable = template, staging, bool(settings.checkpoint)
        self._client, journal = settings.client, staging.journal()  # of this job, if it was killed while publishing
        self._own = OwnOutputs(template, inputs, {entry.name for entry in [*finished, *(journal or ())]}, saves)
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

    def check_shared(self) -> None:
        """Raise if some worker of a cluster cannot write here."""
        if self._client is not None:
            self.staging.share()
            check_workers_see(self._client, self.staging.files, "output")

    def settings_for_writing(self, settings: Settings, has_fallback: bool) -> Settings:
        """With no `client`, if the caller has to write in the workers' place."""
        try:
            self.check_shared()
        except OSError as error:
            if not has_fallback:
                raise
            warn_user(f"{error.strerror}. Meanwhile all the output passes through the client", FormatWarning)
            return settings._replace(client=None, threads=True)
        return settings

    def names(self, files: list[OutputFile]) -> list[str]:
        places = [Place(self.input_names[file.part], file.key, file.shard) for file in files]
        return self.template.names(places, "key" in self.template.fields and self.staging.folds_case())

    def publish(self, files: list[OutputFile], names: list[str]) -> list[Entry]:
        staging = self.staging
        self._own.mark((f"{staging.folder}/{file.number}", file.length) for file in files)
        entries = [Entry(file.number, name, file.length, file.records) for file, name in zip(files, names, strict=True)]
        may_collide = self.template.fields or self._marks.apply
        with staging.turn_to_publish() if may_collide else contextlib.nullcontext():
            if may_collide:
                replaced = {*names, *self._of_other_shards()}
                refuse_leftovers(self.template, self._check_existing(), replaced, self._resumable)
            self._marks.mark(f"{staging.folder}/{file.number}" for file in files)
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


def _stage(template: Template, checkpoint: str | None) -> tuple[Staging, list[Entry]]:
    """The staging folder, and what was published just now for killed runs."""
    sweep_beside(os.path.join(template.root, "output"))
    check_file_system(template.path, template.root)
    finished = _finish_all(LocalStaging.abandoned(template))
    return LocalStaging(template, checkpoint), finished


def _stage_remotely(template: Any, checkpoint: str | None, inputs: Inputs) -> tuple[Staging, list[Entry]]:
    from blockalloc.io.staging.migration import UploadStaging
    from blockalloc.io.staging.remote import RemoteStaging

    if checkpoint and template.root and os.path.isdir(os.path.join(template.root, kept_name(template, checkpoint))):
        return UploadStaging(template, checkpoint), []
    staging, finished = RemoteStaging(template, checkpoint, "".join(map(str, inputs.shards))), []
    with contextlib.suppress(FileChangedError):  # their uploads have expired, and this run replaces them all
        finished = _finish_all(staging.abandoned())
    return staging, finished


def _may_exist(checkpoint: str) -> bool:
    with contextlib.suppress(OSError):
        return exists(checkpoint)
    return True


def _finish_all(folders: Iterable[Staging]) -> list[Entry]:
    finished = []
    for abandoned in folders:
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
