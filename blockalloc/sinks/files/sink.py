"""One scan into files, from finishing what a killed run left to publishing."""

import contextlib
import functools
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from blockalloc.checkpoint import Checkpoint, open_checkpoint
from blockalloc.core.errors import check_int, printable
from blockalloc.formats.filescan import FileScan
from blockalloc.io.listing.inputs import Inputs
from blockalloc.io.staging.file import check_file_system, folder_made, mode_to_keep, sweep_beside
from blockalloc.io.staging.folder import Entry, Staging
from blockalloc.io.staging.spool import Spools
from blockalloc.io.staging.template import Place, Template, input_names
from blockalloc.io.urls import Secret, is_url, local_path, redact
from blockalloc.runtime.coordinator import driver
from blockalloc.runtime.job import Work
from blockalloc.runtime.settings import Settings
from blockalloc.runtime.worker.sizer import full_run_bytes
from blockalloc.sinks.files.guards import OwnOutputs, own_input, refuse_leftovers
from blockalloc.sinks.files.manifest import MAX_FILES, OutputFile, OutputManifest
from blockalloc.sinks.files.packer import Packer
from blockalloc.sinks.files.shardmarks import ShardMarks
from blockalloc.sinks.files.tops import Tops

_SHARD_BYTES = 1 << 30
_PIECES_IN_A_SHARD = 8
_BATCH_OUTPUT_BYTES = 8 << 20
_FIELDS_OF = operator.attrgetter(*OutputFile.__slots__)


class Request(NamedTuple):
    """What `save` or `write` asks for."""

    operation: str  # these two are for a checkpoint
    functions: dict[str, Any]
    template: Template
    codec: str | None
    shard_bytes: int | None
    ordered: bool
    saves: bool  # its pieces are cut between records, and its folders are made
    inputs: Inputs
    scan_for: Callable[[Inputs], FileScan]
    prepare: Callable[[FileScan], tuple[Callable[[Any], Any], Tops]]  # gives the function from a batch to its pieces


def template_for(path: str, literal: bool, inputs: Inputs, settings: Settings) -> Template:
    if not is_url(path) or path.startswith("file://"):
        return Template(local_path(path), literal)
    from blockalloc.io.staging.uploads import RemoteTemplate

    scheme = redact(path).partition("://")[0]
    own = inputs.storage_options if all(name.startswith(scheme) for name in inputs.remote) else Secret()
    folder = os.path.dirname(settings.checkpoint) if settings.checkpoint else None
    return RemoteTemplate(path, literal, Secret(settings.storage_options or own), folder)


def _staging_for(template: Template) -> type[Staging]:
    if not template.url:
        return Staging
    from blockalloc.io.staging.uploads import UploadStaging

    return UploadStaging


def check_shard_bytes(template: Template, shard_bytes: int | None) -> int | None:
    if "shard" in template.fields:
        return _SHARD_BYTES if shard_bytes is None else check_int("shard_bytes", shard_bytes, 1)
    if shard_bytes is not None:
        raise ValueError(f"shard_bytes needs {{shard}} in the path, as in 'out-{{shard:05}}', not {template.path!r}")
    return None


def piece_bytes(shard_bytes: int | None) -> int:
    return max(1, (shard_bytes or 1 << 62) // _PIECES_IN_A_SHARD)


def output_allowance(scan: FileScan, settings: Settings) -> int:
    """How much output one batch should give at most. A function that only copies gets full batches."""
    return max(_BATCH_OUTPUT_BYTES, 2 * full_run_bytes(scan, settings.batch_bytes))


def write_files(request: Request, settings: Settings) -> dict[str, int]:
    template = request.template
    if settings.checkpoint and settings.checkpoint.startswith(root := template.root.rstrip("/") + "/"):  # noqa: SIM102
        if not template.url and template.pattern().fullmatch(settings.checkpoint.removeprefix(root)):
            raise ValueError(
                f"the checkpoint and the output are both {template.path}; give the checkpoint its own path"
            )
    if not (template.fields or template.url):
        mode_to_keep(template.path)
    makes_folders = request.saves or template.fields or template.url
    with folder_made(template.root) if makes_folders else contextlib.nullcontext(), _naming(template.path):
        sweep_beside(os.path.join(template.root, "output"))
        check_file_system(template.path, template.root)
        finished = []
        for abandoned in _staging_for(template).abandoned(template):
            try:
                abandoned.finish(entries := abandoned.journal() or [])
                finished += entries
            finally:
                abandoned.close(keep=abandoned.half_published)
        entries = _Run(request, settings).run(finished)
    return {template.shown(entry.name): entry.records for entry in sorted(entries, key=lambda entry: entry.name)}


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error.filename, str) and "/.blockalloc-" in error.filename:
            error.filename = path
            del error.filename2
        raise


class _Run:
    def __init__(self, request: Request, settings: Settings) -> None:
        self._request = request
        self._settings = settings
        self._template = request.template
        self._marks = ShardMarks(request.template, request.inputs.shards)

    def run(self, finished: list[Entry]) -> list[Entry]:
        """`finished` has just been published for a killed run."""
        request, settings = self._request, self._settings
        self._staging = staging = _staging_for(self._template)(self._template, settings.checkpoint)
        try:
            journal = staging.journal()
            published = {entry.name for entry in [*finished, *(journal or ())]}
            self._own = OwnOutputs(self._template, request.inputs, published, request.saves)
            self._scan = scan = request.scan_for(self._own.inputs)
            with open_checkpoint(scan, settings, request.operation, request.functions) as checkpoint:
                if journal is None or not _is_complete(checkpoint):
                    return self._write(checkpoint)
                with staging.turn_to_publish():
                    staging.finish(journal)
                return journal
        except BaseException as error:
            if staging.half_published:
                error.add_note(
                    f"Only some of {printable(self._template.path)} is published. Run the same call again to finish, "
                    f"or delete {printable(staging.folder)} to give up the rest"
                )
            raise
        finally:
            staging.close(staging.half_published or bool(settings.checkpoint and os.path.exists(settings.checkpoint)))

    def _write(self, checkpoint: Checkpoint) -> list[Entry]:
        request, settings, staging, scan = self._request, self._settings, self._staging, self._scan
        fields, paths = self._template.fields, self._own.inputs.paths
        self._all_inputs = input_names(list(map(self._own.inputs.location, paths))) if "input" in fields else [""]
        self._inputs = self._all_inputs[scan.first_input :][: len(scan.parts)] if "input" in fields else [""]
        self._check_before_work()
        staging.start_afresh()
        if (files := self._resume(checkpoint)) is None:
            return []
        token = staging.token((checkpoint.state or {}).get("token")) if settings.checkpoint else None
        fn, tops = request.prepare(scan)
        with contextlib.closing(Spools(staging.folder, staging.lock)) as spools:
            most_files = MAX_FILES + len(self._inputs) - 1
            manifest = OutputManifest(staging, spools, files, tops, request.codec, request.shard_bytes, most_files)

            def snapshot() -> dict[str, Any]:
                with self._writing():
                    manifest.sync()
                return {"files": list(map(_FIELDS_OF, files)), "token": token}

            registry = None if settings.in_caller or settings.client is not None else spools.registry
            allowance = output_allowance(scan, settings) if request.saves else piece_bytes(request.shard_bytes)
            work = Work(fn, functools.partial(Packer, request.codec, registry, allowance), None, True, request.ordered)
            with contextlib.closing(driver.run(scan, work, settings, checkpoint.start)) as reports:
                for report in checkpoint.follow(reports, snapshot):
                    for packed in report.values():
                        with self._writing():
                            manifest.commit(report.spans[0].part if "input" in fields else 0, packed)
            with self._writing():
                parts = (
                    part for part in range(len(self._inputs)) if not ("input" in fields and scan.has_nothing_of(part))
                )
                manifest.add_empty(() if "key" in fields else parts, "input" in fields)
                manifest.sync()
        if settings.checkpoint:
            checkpoint.record(snapshot())
        return self._publish(files)

    def _publish(self, files: list[OutputFile]) -> list[Entry]:
        request, settings, staging, template = self._request, self._settings, self._staging, self._template
        places = [Place(self._inputs[file.part], file.key, file.shard) for file in files]
        names = template.names(places, "key" in template.fields and staging.folds_case())
        with self._writing():
            if request.codec:
                from blockalloc.sinks.files.repack import repack

                repack(staging, files, request.codec, settings)
            self._own.mark((staging.path(file.number), file.length) for file in files)
            entries = [Entry(f.number, name, f.length, f.records) for f, name in zip(files, names, strict=True)]
            may_collide = template.fields or self._marks.apply
            with staging.turn_to_publish() if may_collide else contextlib.nullcontext():
                if may_collide:
                    existing = list(template.existing())
                    self._refuse_inputs(existing)
                    self._marks.check(existing)
                    refuse_leftovers(template, existing, {*names, *self._of_other_shards()}, bool(settings.checkpoint))
                self._marks.mark(staging.path(file.number) for file in files)
                staging.publish(entries, journalled=len(entries) > 1 or bool(settings.checkpoint))
                self._marks.confirm(min(names, default=""))
        return entries

    def _of_other_shards(self) -> set[str]:
        if self._template.fields != {"input"}:
            return set()
        return {self._template.name(Place(name, "", 0)) for name in self._all_inputs}

    def _check_before_work(self) -> None:
        template = self._template
        existing = list(template.existing())
        self._refuse_inputs(existing)
        self._marks.check(existing)
        if "input" in template.fields and self._scan.cuts_a_file():
            raise ValueError(
                "this shard has only some of a file, whose other shards would write the same {input}; leave that out, "
                "and put the shard's index in the path"
            )
        if template.fields == {"input"}:
            refuse_leftovers(template, existing, self._of_other_shards(), False)

    def _refuse_inputs(self, names: list[str]) -> None:
        """Under whatever link."""
        inodes = {}
        for name in () if self._template.url else names:
            with contextlib.suppress(FileNotFoundError):
                found = os.stat(os.path.join(self._template.root, name))
                inodes[found.st_dev, found.st_ino] = name
        if inodes and (inode := self._scan.first_among(inodes.keys())):
            raise own_input(self._template.shown(inodes[inode]))

    def _resume(self, checkpoint: Checkpoint) -> list[OutputFile] | None:
        """None if the output has been published."""
        state = checkpoint.state or {"files": []}
        if "files" in state:
            files = [OutputFile(*fields) for fields in state["files"]]
        else:  # format version 1: one file, beside the target
            files, root = [OutputFile(0, 0, "", 0, None, state["length"])], self._template.root
            with contextlib.suppress(FileNotFoundError):
                os.replace(os.path.join(root, state["name"]), self._staging.path(0))
            if _is_complete(checkpoint) and not os.path.exists(self._staging.path(0)):
                with contextlib.suppress(FileNotFoundError):
                    if os.path.getsize(self._template.path) == state["length"]:
                        return None
        for file in files:
            self._staging.cut_back(file.number, file.length)
        return files

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            error.filename = error.filename or self._template.path
            raise


def _is_complete(checkpoint: Checkpoint) -> bool:
    return checkpoint.state is not None and not checkpoint.start.gaps
