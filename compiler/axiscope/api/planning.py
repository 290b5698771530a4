"""Plans: a request, partitioned and placed on targets. Planning reads no weights and never loads LLVM."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from axiscope.api.describing import Describer
from axiscope.api.figures import profile_of
from axiscope.api.filling import filler_of
from axiscope.api.launching import degrees_and_rules, job_of
from axiscope.api.layout import lay_out
from axiscope.api.remedies import find_remedies
from axiscope.api.request import Request, pairs, parse_request
from axiscope.api.serving import serving_of
from axiscope.documents import plans, runs
from axiscope.documents.launches import LaunchCheck
from axiscope.documents.searches import TuningReport
from axiscope.documents.serving import Serving
from axiscope.documents.workloads import dims_for
from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.examples import inline_example
from axiscope.export import Export, Subject, write
from axiscope.export.launch import FRAMEWORKS, check_launch, write_launch
from axiscope.ir.graph import Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.ir.types import Array
from axiscope.prediction.cost import Prediction
from axiscope.sharding.annotations import glob_matches, matching
from axiscope.sharding.axis_graph import AxisGroupGraph
from axiscope.sharding.backward import StepPartitioner
from axiscope.sharding.partition import Partitioner
from axiscope.system.collector import paused_collector
from axiscope.targets.assignment import Wishes, assign, insert_copies, resolve_wishes
from axiscope.targets.space import read_trace
from axiscope.targets.target import Target
from axiscope.tuning import DEFAULT_TRIALS
from axiscope.workloads.parallel import Expansion

if TYPE_CHECKING:
    from axiscope.api.building import Builder
    from axiscope.runtime.checking import Report
    from axiscope.runtime.engine import Run


@paused_collector()
def plan(request: Mapping[str, Any]) -> "Plan":
    """Partition the program of a request. Anything refused raises `AxiscopeError`."""
    parsed = parse_request(request)
    if parsed.program.example is not None:
        parsed = parse_request(inline_example(request))
    rules = [(pattern, _placement(pattern, text)) for pattern, text in pairs(parsed.shard)]
    program, meshes, expansion = lay_out(parsed)
    return Plan(program, meshes, [*(expansion.rules if expansion else ()), *rules], _anchored(parsed), expansion)


def _placement(pattern: str, text: str) -> Placement:
    try:
        return Placement.parse(text)
    except AxiscopeError as error:
        raise AxiscopeError(f"In the rule `{pattern}`: {error.message}") from None


def _anchored(request: Request) -> Request:
    """With absolute paths, since the working folder may have changed by the time of a build."""
    paths = {
        name: str(Path(value).absolute()) for name, value in request.program if value and name in ("path", "shards")
    }
    return request.model_copy(update={"program": request.program.model_copy(update=paths)}, deep=True)


class Op(NamedTuple):
    """What the callback of `annotate_device_placement` is told about an op."""

    name: str
    kind: str
    shape: tuple[int, ...]
    dtype: str
    scope: tuple[str, ...]
    operands: tuple[str, ...]
    device: str


def annotate_device_placement(
    plan_or_request: "Plan | Mapping[str, Any]", callback: Callable[[Op], "str | Target | None"]
) -> "Plan":
    """A new plan, with each op on the target that `callback` names for it. None leaves the op as it was asked for."""
    given = plan_or_request if isinstance(plan_or_request, Plan) else plan(plan_or_request)
    wishes = dict(given.assignment.wishes)
    for node in given.program.graph.without_inner.with_role("activation"):
        operands = tuple(operand.name for operand in node.operands)
        answer = callback(Op(node.name, node.op, *node.type, node.scope, operands, given.assignment.target(node)))
        if answer is not None:
            wishes[node] = Target(answer)
    annotated = copy.copy(given)
    annotated._place(wishes)
    return annotated


def tune(
    request: "Plan | Mapping[str, Any]",
    trials: int = DEFAULT_TRIALS,
    progress: Callable[[TuningReport], None] | None = None,
) -> TuningReport:
    """Search for faster schedules of a plan's kernels on this machine, and report. Later builds use the winners.

    `progress` is given the report so far. Whatever ends the search early, the winners up to then are kept.
    """
    from axiscope.tuning.tuner import Tuner

    planned = request if isinstance(request, Plan) else plan(request)
    builder = planned.builder()
    with builder.strategies():
        return Tuner(builder.executable(), trials, progress or (lambda report: None)).run()


class Plan:
    """Made by `axiscope.plan`. It never changes, so threads may share it.

    Its stages are attributes, each made from those before: the `program` as read, its `partition` over the `meshes` by
    the `rules`, the `assignment` of ops to targets, and the `sharded` program with the copies between those. The
    `prediction` fuses that, and prices it.
    """

    def __init__(
        self,
        program: Program,
        meshes: tuple[DeviceMesh, ...],
        rules: list[tuple[str, Placement]],
        request: Request,
        expansion: Expansion | None = None,
    ) -> None:
        self.expansion = expansion  # of the request's `parallel`, whose rules are the first
        self.partitioner = (StepPartitioner if program.training else Partitioner)(
            program, meshes, usual=expansion.rules if expansion else ()
        )
        self.program, self.meshes, self.rules, self.hardware = program, meshes, rules, request.profile
        self.request, self.partition = request, self.partitioner.partition(rules)
        self._place(resolve_wishes(program, pairs(request.devices)))

    def _place(self, wishes: Wishes) -> None:
        self.assignment = assign(self.program.graph, wishes)
        self.sharded = insert_copies(self.partition.program, self.assignment)
        self.prediction = Prediction(self.sharded, self.program.stored, self.hardware)
        self._describer = Describer(self)

    @paused_collector()
    def to_json(self) -> plans.Plan:
        """Every tensor's placement, the collectives with their causes, and the totals."""
        return self._describer.plan()

    def _repr_html_(self) -> str:
        from axiscope.api.notebook import html_of

        return html_of(self)

    def show(self, browser: bool = True) -> str:
        """Open the plan in the explorer, and return its address. The server is on loopback, and ends with Python."""
        from axiscope.api.showing import show

        return show(self, browser)

    def explain(self, name: str) -> plans.Explanation:
        """What devices hold of a tensor, and for each axis the route of its split or what stopped one."""
        return self._describer.explanation(self.node(name))

    def profile(self) -> plans.Profile:
        """When each kernel and each exchange happens, and each device's memory during it."""
        return profile_of(self.prediction)

    def remedies(self) -> plans.Remedies:
        """For a training step that does not fit: the changes with which it does, on the same devices."""
        return find_remedies(self, plan)

    @paused_collector()
    def serving(self) -> Serving:
        """For `prefill` or `decode`: the times of tokens, the throughput of each batch, and the largest that fits."""
        return serving_of(self)

    @cached_property
    def _forward(self) -> "Plan":
        """The plan of the program as it was written, under the same rules: this one, unless it trains or serves."""
        dims = dict(self.program.dimensions)
        return self if self.request.workload.kind == "forward" else self.under("forward", dims_for("forward", dims))

    def under(self, kind: str, dims: Mapping[str, int]) -> "Plan":
        """The same layout for another kind of step, without the targets and the rules that match nothing there."""
        if (kind, dims) == (self.request.workload.kind, self.program.dimensions):
            return self
        workload = {"kind": kind, "cache_dtype": None if kind == "forward" else self.request.workload.cache_dtype}
        request = self.request.model_dump(exclude={"shard", "devices"}) | {"dims": dims, "workload": workload}
        if not (rules := pairs(self.request.shard)):
            return plan(request)
        names = [name for name, _ in lay_out(parse_request(request)).program.graph.named]
        return plan(request | {"shard": [rule for rule in rules if any(glob_matches(rule[0], name) for name in names)]})

    def shards(self, name: str) -> list[list[list[tuple[int, int]]]]:
        """`[device][axis]` gives the `(start, stop)` ranges that the device holds, in local order."""
        tensor = self.partition.tensors[self.node(name)]
        return [list(map(list, tensor.ranges(coordinates))) for coordinates in tensor.mesh.coordinates()]

    def axis_graph(self) -> AxisGroupGraph[tuple[str, int], Any]:
        """The program's axis-group graph over `(tensor name, axis)`, with no facts. Edges are labelled by op."""
        structure = self.partition.structure
        graph: AxisGroupGraph[tuple[str, int], Any] = AxisGroupGraph()
        for node, axis in structure.tensor_axes():
            for edge in structure.axis_graph.edges((node, axis)):
                if edge.label.ends(edge)[0] is edge.label.first:
                    graph.join((node.name, axis), (edge.target[0].name, edge.target[1]), edge.kind, edge.label.op.name)
        return graph

    def passes(self) -> list[plans.Snapshot]:
        """The program after each pass, as a script. Of any other workload, its forward pass."""
        from axiscope.sharding.snapshots import snapshots

        if self._forward is not self:
            return self._forward.passes()
        on_targets = replace(self.partition, program=self.sharded)
        made = snapshots(self.program, self.meshes, self.partition, on_targets, self.request.loader)
        return [{"name": name, "script": text} for name, text in made]

    def export(self, format: str) -> str | bytes:
        """The plan as `jax`, `dtensor`, `tvmscript` or `markdown` text, or as the bytes of an `onnx` model.

        For `torchtitan`, `megatron`, `vllm` and `sglang`, it is a shell script that launches the plan.
        """
        return self.export_file(format).content

    @paused_collector()
    def export_file(self, format: str, preview: bool = False) -> Export:
        """`export` with a file name, a media type and notes. The `preview` of an ONNX model has no content."""
        if format in FRAMEWORKS:
            return write_launch(format, job_of(self))
        source = self if format == "markdown" else self._forward
        has_targets, kind = bool(self.assignment.targets), "forward" if source is self else self.request.workload.kind
        subject = Subject(source.program, source.meshes, source.partition, has_targets, source.to_json, kind)
        degrees, rules = degrees_and_rules(self)
        return write(subject if rules else subject._replace(degrees=degrees), format, preview)

    def check_launch(self, framework: str) -> LaunchCheck:
        """Why a framework's launch settings would be refused, if they would, and the nearest layout that it runs."""
        return check_launch(framework, job_of(self))

    def kernels(self) -> list[runs.Kernel]:
        """Each distinct kernel with its implementation, loops, schedule and code. No GPU is needed."""
        from axiscope.runtime.listing import list_kernels

        return list_kernels(self.builder().executable())

    def time_kernel(self, name: str, schedule: str | Sequence[Sequence[str | int]] | None = None) -> list[runs.Timing]:
        """Time each implementation that suits one of `kernels`, or else the chosen one beside a trace of your own."""
        from axiscope.runtime.listing import time_kernel

        return time_kernel(self.builder().executable(), name, None if schedule is None else read_trace(schedule))

    def build(self, threads: int | None = None) -> "Run":
        """Compile for this machine and load the weights. Kernels use `threads` cores, by default all of them."""
        return self.builder(threads).start()

    def check(
        self,
        inputs: Mapping[str, Array] | None = None,
        progress: Callable[[float, str], None] | None = None,
        prompt: str | None = None,
        steps: int | None = None,
    ) -> "Report":
        """Build, run, and compare with the unsharded NumPy reference. Inputs that are not given are generated.

        In training it compares the loss and every gradient, and takes `steps` steps on one batch, by default 5.
        In decoding it makes `steps` new tokens, by default 16. A prefill runs at the length of its `prompt`.
        """
        if prompt is not None and self.program.model and self.request.workload.kind == "prefill":
            length, dims = len(self.program.model.tokens(prompt)), self.program.dimensions
            if length < dims["seq"]:
                wishes = {node.name: target for node, target in self.assignment.wishes.items()}
                shorter = self.request.model_dump() | {"dims": {**dims, "seq": length}}
                exact = annotate_device_placement(shorter, lambda op: wishes.get(op.name))
                return exact.check(inputs, progress, prompt, steps)
        return self.builder().check(inputs or {}, prompt, steps, progress)

    def write_shards(self, folder: str | Path, progress: Callable[[float, str], None] | None = None) -> list[Path]:
        """Write one file of weights for each worker. A request's `program.shards` loads them."""
        return self.builder().write_shards(Path(folder), progress)

    def builder(self, threads: int | None = None) -> "Builder":
        from axiscope.api.building import Builder

        return Builder(
            self.program, self.sharded, self.request, self.assignment.wishes, threads, lambda: filler_of(self)
        )

    def node(self, name: str) -> Node:
        graph = self.program.graph
        known = name in graph.by_name or any(name in node.aliases for node in graph.nodes)
        if not known:
            raise AxiscopeError(f"There is no tensor `{name}`.{did_you_mean(name, graph.by_name)}")
        return graph.by_name.get(name) or matching(graph, name)[0]
