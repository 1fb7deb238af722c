"""What a Source says, and the stages that are made of it."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NamedTuple

from blockalloc.formats.base import Format
from blockalloc.io.listing.inputs import Inputs
from blockalloc.plan.chains import chain_for
from blockalloc.runtime.settings import Settings
from blockalloc.steps.base import Step, refuse_blocking_the_loop

if TYPE_CHECKING:
    from blockalloc.io.scan import Scan
    from blockalloc.sinks.base import Sink
    from blockalloc.sinks.exchange.operations import Exchange
    from blockalloc.steps.chain import Chain


class Pipeline(NamedTuple):
    """Inputs, their format, and steps. With a sink, that is a job."""

    inputs: Inputs
    format: Format
    steps: tuple[Step, ...] = ()

    def stream(self, sink: "Sink", settings: Settings, by_record: bool = False) -> Generator[Any, None, None]:
        """Inspect the inputs now, and lazily give what the sink gives. `by_record` is as for chain_for."""
        if exchanges := self.exchanges():
            from blockalloc.plan.stages import Plan, run_stages

            ordered = sink.flow.ordered and all(exchange.deduplicates for exchange in exchanges)
            return run_stages(
                Plan(self.scan(settings, ordered, sink.by_input), self.format, self.steps, sink, settings, self.inputs)
            )
        from blockalloc.plan.run import run_alone
        from blockalloc.sinks.base import Stage

        scan = self.scan(settings, sink.flow.ordered, sink.by_input)
        return run_alone(Stage(scan, self.chain(settings, by_record), sink, settings))

    def result(self, sink: "Sink", settings: Settings, by_record: bool = False) -> Any:
        """Run the job to its end, for a sink that gives one value."""
        (result,) = self.stream(sink, settings, by_record)
        return result

    def using(self, settings: Settings) -> "Pipeline":
        """The pipeline with the inputs that a job with these settings reads."""
        inputs = self.inputs
        if settings.client is not None:
            self.refuse_pipes("`client`")
        if settings.checkpoint:
            self.refuse_pipes("`checkpoint`")
            inputs = inputs.without(settings.checkpoint)  # it may lie in a folder that is being scanned
            if unfiltered := self.inputs.unfiltered():
                from blockalloc.checkpoint.file import count_stored_inputs

                # A job that release 0.1 began is finished with the files that it began with.
                unfiltered = unfiltered.without(settings.checkpoint)
                inputs = unfiltered if count_stored_inputs(settings.checkpoint) == len(unfiltered.paths) else inputs
        return self._replace(inputs=inputs)

    def scan(self, settings: Settings, ordered: bool = False, by_input: bool = False) -> "Scan":
        """`by_input` asks that each input be a part of its own."""
        refuse_blocking_the_loop(self.steps)
        if self.inputs.sequence is not None:
            return self._scan_of_items(settings)
        from blockalloc.formats.filescan import FileScan

        inputs = self.inputs
        if inputs.shards:
            from blockalloc.io.listing.shards import take_shard

            inputs = take_shard(inputs)
        kind: Callable[..., FileScan] = FileScan
        if self.format.reads_whole_files and not by_input:
            from blockalloc.formats.loosefiles import LooseFileScan

            kind = LooseFileScan
        scan = kind(self.format, inputs, settings.batch_bytes, ordered, settings.client is None)
        scan.numbers_lines = callable(settings.on_error) and bool(self.steps or self.format.fallible)
        return scan

    def chain(self, settings: Settings, by_record: bool = False) -> "Chain | None":
        return chain_for(self.steps, self.format, settings, by_record)

    def exchanges(self) -> "list[Exchange]":
        return [step for step in self.steps if step.ends_stage]  # type: ignore[misc]

    def refuse_exchanges(self, feature: str, remedy: str) -> None:
        for exchange in self.exchanges():
            raise ValueError(
                f"{feature} cannot be used after {exchange.method}(), which needs all the records; {remedy}"
            )

    def refuse_pipes(self, feature: str) -> None:
        for pipe in self.inputs.pipes.values():
            raise ValueError(
                f"{feature} cannot be used with {pipe.name}, a pipe, an open file or a URL without ranges, which only "
                "this process can read, and only once in a scan; save it to a file and pass that path"
            )

    def _scan_of_items(self, settings: Settings) -> "Scan":
        from blockalloc.formats.sequence import SequenceScan

        scan = SequenceScan(self.inputs, settings.batch_bytes)
        if settings.checkpoint:
            from blockalloc.checkpoint.contents import digest_items

            scan.digest = digest_items(scan.held.items)
        return scan
