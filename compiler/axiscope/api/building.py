"""Builds a plan with the engine, the loader and the strategies that its request names."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from axiscope.api.request import Request, pairs
from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface import Model
from axiscope.ir.graph import Program
from axiscope.ir.types import Array
from axiscope.passes.fusion import Group
from axiscope.passes.widening import widen, with_plain_storage
from axiscope.prediction.comparing import kernel_times
from axiscope.prediction.timeline import Timeline
from axiscope.runtime.assembly import make_executable
from axiscope.runtime.checking import Report, watching
from axiscope.runtime.checking_training import check_of
from axiscope.runtime.communicator import Communicator
from axiscope.runtime.engine import Build, Engine, Progress, Run, silent, stretched
from axiscope.runtime.executable import Executable
from axiscope.runtime.loader import ShardFolder, question_digest, write_shards
from axiscope.runtime.mpi.ranks import MpiRun
from axiscope.sharding.legalize import ShardedProgram
from axiscope.targets.assignment import Wishes

MAX_LISTED_LAUNCHES = 1 << 20


class Builder:
    def __init__(
        self,
        program: Program,
        sharded: ShardedProgram,
        request: Request,
        wishes: Wishes,
        threads: int | None,
        filler: Callable[[], ShardedProgram | None],
    ) -> None:
        layout = (
            sorted(request.parallel.model_dump(exclude_defaults=True).items())
            if request.parallel
            else pairs(request.mesh)
        )
        self._question, shards = question_digest([layout, pairs(request.shard)]), request.program.shards
        folder = None if shards is None else ShardFolder(Path(shards), request.program.hub is None, self._question)
        self._build = Build(program, widen(with_plain_storage(sharded)), request.loader, folder, threads)
        self._request, self._wishes, self._filler = request, wishes, filler

    def build(self, watch: bool = False) -> Build:
        if watch:
            return replace(self._build, sharded=watching(self._build.sharded))
        filler = self._filler()
        return replace(self._build, filler=widen(with_plain_storage(filler))) if filler else self._build

    @contextmanager
    def strategies(self) -> Iterator[None]:
        with ExitStack() as stack:
            for override in self._request.overrides():
                stack.enter_context(override)
            yield

    def executable(self) -> Executable:
        """Of every device, to list or tune its kernels. No limit on memory stands before that, as it does for a run."""
        self._refuse_many_launches("listed or tuned")
        with self.strategies():
            return make_executable(self._build.program, self._build.fused)

    def _refuse_many_launches(self, purpose: str) -> None:
        sharded = self._build.sharded
        kernels = (item.root for item in self._build.fused.items if isinstance(item, Group))
        if (launches := sum(root.tensor.mesh.size * sharded.repeats(root) for root in kernels)) > MAX_LISTED_LAUNCHES:
            raise AxiscopeError(
                f"The devices launch {launches:,} kernels between them, and at most {MAX_LISTED_LAUNCHES:,} can be "
                f"{purpose}. Use fewer devices{', microbatches' * bool(sharded.training)} or layers."
            )

    def start(self, watch: bool = False, progress: Progress = silent) -> Run:
        run = self._start(watch, progress)
        self._warn()
        return run

    def _start(self, watch: bool, progress: Progress) -> Run:
        build = self.build(watch)
        if build.sharded.training:  # microbatches add launches and no memory, so that limit does not stop them
            build.verify(build.sharded.devices)
            self._refuse_many_launches("run")
        with self.strategies():
            if self._request.engine == "local":
                return Engine(build, Communicator(build.sharded.devices), progress)
            wishes = {node.name: str(target) for node, target in self._wishes.items()}
            return MpiRun(build, (self._request.model_dump(), wishes, watch), progress)

    def check(
        self, inputs: Mapping[str, Array], prompt: str | None, steps: int | None, progress: Progress | None
    ) -> Report:
        check = check_of(self._build.program, self._build.sharded, self._start, steps)
        return self.with_notes(check.run(inputs, prompt, self._request.engine, progress or silent))

    def with_notes(self, report: Report) -> Report:
        """Adds what reading the weights has shown, and each kernel's predicted time."""
        summary = report.to_json()
        timeline = Timeline(self._build.fused, self._request.profile)
        summary["kernel_times"] = kernel_times(timeline, summary["timeline"]["events"], summary["threads"])
        return Report(report.arrays, {**summary, "notes": [*self._notes(), *summary["notes"]]})

    def _notes(self) -> list[str]:
        model = self._build.program.model
        return model.notes if isinstance(model, Model) else []

    def _warn(self) -> None:
        """For a caller that gets no report."""
        for note in self._notes():
            warnings.warn(note, stacklevel=4)

    def write_shards(self, folder: Path, progress: Progress | None) -> list[Path]:
        program, progress = self._build.program, progress or silent
        if not program.stored or program.has_random_weights:
            raise AxiscopeError("This program has no weights of its own. Give a checkpoint or a model's file.")
        if program.model:
            program.model.fetch(stretched(progress, 0, 0.3))
            self._warn()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise AxiscopeError(f"The folder {folder} cannot be made: {error.strerror}.") from None
        return write_shards(program, self._build.sharded, folder, self._question, stretched(progress, 0.3, 1))
