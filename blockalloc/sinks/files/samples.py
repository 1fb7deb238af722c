"""The sink of a WebDataset `save`. Only the caller knows which samples become neighbours."""

import functools
from collections.abc import Iterable
from typing import Any

from blockalloc.core.errors import FormatError
from blockalloc.runtime.messages import Report
from blockalloc.sinks.files.contents.assembly import Convert
from blockalloc.sinks.files.manifest import OutputFile
from blockalloc.sinks.files.repack import as_one_member
from blockalloc.sinks.files.sink import FileSink


class SampleSink(FileSink):
    _is_released = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # tarfile's stream mode, which the webdataset library uses, stops after a codec's first member.
        self._final_codec, self._codec, self._stages_final_bytes = self._codec, None, not self._codec
        self._latest: dict[tuple[int, str], str] = {}  # the key of each output's last sample

    def restore(self, state: dict[str, Any], complete: bool) -> None:
        super().restore(state, complete)
        self._latest = state.get("latest", {})

    def commit(self, report: Report) -> Iterable[Any]:
        for packed in report.values():
            part = self._output_of(report)
            for output, key in zip(packed.keys, packed.headings, strict=True):
                if self._latest.get((part, output)) == key:
                    raise FormatError(
                        f"save() cannot write two samples in a row with the key {key!r:.200}, since they would read "
                        "back as one; give each a key of its own"
                    )
                self._latest[part, output] = key
            self._commit_pieces(report, packed._replace(headings=[None] * len(packed.keys)))
        return ()

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"latest": self._latest}

    def _converter(self, file: OutputFile) -> Convert | None:
        return functools.partial(as_one_member, self._final_codec) if self._final_codec else None
