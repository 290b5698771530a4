"""Plans: a request, partitioned. Planning reads no weights and never loads LLVM."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from axiscope.collector import paused_collector
from axiscope.documents import Documents
from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.examples import inline_example
from axiscope.ir.graph import Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.ir.types import Array
from axiscope.loading import load_program
from axiscope.request import Request, pairs, parse_request
from axiscope.sharding.annotations import matching
from axiscope.sharding.axis_graph import AxisGroupGraph
from axiscope.sharding.hardware import PROFILES, Hardware
from axiscope.sharding.partition import Partitioner

if TYPE_CHECKING:
    from axiscope.runtime.checking import Report
    from axiscope.runtime.engine import Run


@paused_collector()
def plan(request: Mapping[str, Any]) -> "Plan":
    """Partition the program of a request. Anything refused raises `AxiscopeError`."""
    parsed = parse_request(request)
    if parsed.program.example is not None:
        parsed = parse_request(inline_example(request))
    rules = [(pattern, _placement(pattern, text)) for pattern, text in pairs(parsed.shard)]
    program = load_program(parsed.program, parsed.dims)
    return Plan(program, _meshes(parsed, program), rules, parsed.profile)


def _placement(pattern: str, text: str) -> Placement:
    try:
        return Placement.parse(text)
    except AxiscopeError as error:
        raise AxiscopeError(f"In the rule `{pattern}`: {error.message}") from None


def _meshes(request: Request, program: Program) -> tuple[DeviceMesh, ...]:
    if not request.mesh:
        return program.meshes or (DeviceMesh.create((1,), ("device",)),)
    names, shape = zip(*pairs(request.mesh), strict=True)
    return DeviceMesh.create(shape, names), *program.meshes[1:]


class Plan:
    """Made by `axiscope.plan`. It never changes, so threads may share it."""

    def __init__(
        self,
        program: Program,
        meshes: tuple[DeviceMesh, ...],
        rules: list[tuple[str, Placement]],
        hardware: Hardware = PROFILES["h100"],
    ) -> None:
        partitioner = Partitioner(program, meshes)
        self._program, self._meshes = program, meshes
        self._partition = partitioner.partition(rules)
        self._documents = Documents(partitioner, rules, self._partition, hardware)

    @paused_collector()
    def to_json(self) -> dict[str, Any]:
        """Every tensor's placement, the collectives with their causes, and the totals."""
        return self._documents.plan()

    def explain(self, name: str) -> dict[str, Any]:
        """What devices hold of a tensor, and for each axis the route of its split or what stopped one."""
        return self._documents.explanation(self._node(name))

    def shards(self, name: str) -> list[list[list[tuple[int, int]]]]:
        """`[device][axis]` gives the `(start, stop)` ranges that the device holds, in local order."""
        tensor = self._partition.tensors[self._node(name)]
        return [list(map(list, tensor.ranges(coordinates))) for coordinates in tensor.mesh.coordinates()]

    def axis_graph(self) -> AxisGroupGraph[tuple[str, int], Any]:
        """The program's axis-group graph over `(tensor name, axis)`, with no facts. Edges are labelled by op."""
        structure = self._partition.structure
        graph: AxisGroupGraph[tuple[str, int], Any] = AxisGroupGraph()
        for node, axis in structure.tensor_axes():
            for edge in structure.axis_graph.edges((node, axis)):
                if edge.label.ends(edge)[0] is edge.label.first:
                    graph.join((node.name, axis), (edge.target[0].name, edge.target[1]), edge.kind, edge.label.op.name)
        return graph

    def passes(self) -> list[dict[str, str]]:
        """The program after each pass, as a script."""
        from axiscope.sharding.snapshots import snapshots

        return [
            {"name": name, "script": text} for name, text in snapshots(self._program, self._meshes, self._partition)
        ]

    def kernels(self) -> list[dict[str, Any]]:
        """Each distinct kernel with its loops, schedule, LLVM IR and assembly."""
        from axiscope.runtime.listing import list_kernels

        return list_kernels(self._program, self._partition.program)

    def build(self, threads: int | None = None) -> "Run":
        """Compile for this machine and load the weights. Kernels use `threads` cores, by default all of them."""
        from axiscope.runtime.engine import Run

        return Run(self._program, self._partition.program, threads)

    def check(
        self, inputs: Mapping[str, Array] | None = None, progress: Callable[[float, str], None] | None = None
    ) -> "Report":
        """Build, run, and compare with the unsharded NumPy reference. Inputs that are not given are generated."""
        from axiscope.runtime.checking import check

        return check(self._program, self._partition.program, inputs or {}, progress or (lambda share, stage: None))

    def _node(self, name: str) -> Node:
        graph = self._program.graph
        known = name in graph.by_name or any(name in node.aliases for node in graph.nodes)
        if not known:
            raise AxiscopeError(f"There is no tensor `{name}`.{did_you_mean(name, graph.by_name)}")
        return graph.by_name.get(name) or matching(graph, name)[0]
