"""The graph IR: a flat list of nodes in which each node makes one tensor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from axiscope.documents.plans import Model
from axiscope.documents.runs import NextToken
from axiscope.ir.form import Form
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.ir.types import Array, TensorType

Role = Literal["input", "weight", "constant", "activation"]


class Span(NamedTuple):
    """A place in a script, counted from 1."""

    line: int
    column: int


class Spelling(NamedTuple):
    """How a program spells out one op. Its `inner` tensors keep their names, and are never computed or stored."""

    last: "Node"  # the op that stood in its place, and read the last of them
    inner: tuple["Node", ...]
    reads: Form  # has the op's own loops, and reads each of `inner` where the op would


@dataclass(eq=False, slots=True)
class Node:
    """A tensor and the op that makes it. Nodes compare by identity and do not change once their program is loaded."""

    name: str
    type: TensorType
    op: str  # for an input, a weight or a constant: that word
    operands: tuple["Node", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    form: Form | None = None  # None for a parameter, a constant or an opaque call
    scope: tuple[str, ...] = ()
    span: Span | None = None
    aliases: tuple[str, ...] = ()  # other names that rules match
    spelling: Spelling | None = None

    @property
    def as_written(self) -> "Node":
        """Its op and its operands as the program has them."""
        return self.spelling.last if self.spelling else self

    @property
    def role(self) -> Role:
        match self.op:
            case "input" | "weight" | "constant" as role:
                return role
        return "activation"

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}: {self.type}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in program order: each comes after its operands, and no two share a name."""

    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def named(self) -> list[tuple[str, Node]]:
        """Every name that a rule may match."""
        return [(name, node) for node in self.nodes for name in (node.name, *node.aliases)]

    @cached_property
    def by_last_word(self) -> dict[str, list[tuple[str, Node]]]:
        found: dict[str, list[tuple[str, Node]]] = {}
        for pair in self.named:
            found.setdefault(pair[0].rpartition(".")[2], []).append(pair)
        return found

    @cached_property
    def consumers(self) -> dict[Node, list[Node]]:
        """The nodes that read each node, once each, in program order."""
        readers: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for operand in dict.fromkeys(node.operands):
                readers[operand].append(node)
        return readers

    @cached_property
    def inside(self) -> dict[Node, Node]:
        """The op that each inner tensor is a part of."""
        return {inner: node for node in self.nodes if node.spelling for inner in node.spelling.inner}

    @cached_property
    def without_inner(self) -> "Graph":
        return Graph(tuple(node for node in self.nodes if node not in self.inside), self.outputs)

    def with_role(self, role: Role) -> list[Node]:
        return [node for node in self.nodes if node.role == role]


@dataclass(frozen=True)
class Annotation:
    """A placement that the user asked for. It is checked against the tensor and the mesh when planning."""

    placement: Placement
    mesh: int = 0
    span: Span | None = None
    rule: str | None = None  # the pattern, if it came from the request


@dataclass(frozen=True)
class Diagnostic:
    severity: Literal["note", "warning"]
    kind: str
    message: str
    tensor: str | None = None
    line: int | None = None


class LanguageModel(Protocol):
    """What a checkpoint has beyond its graph."""

    @property
    def has_weights(self) -> bool:
        """False for a bare config, whose stored weights are seeded random numbers."""

    def describe(self, devices: int, stages: int, devices_per_node: int) -> Model:
        """The plan's `model`."""

    def fetch(self, progress: Callable[[float, str], None]) -> None:
        """Download the weights if need be, and check their names and shapes."""

    def encode(self, prompt: str) -> tuple[dict[str, Array], int]:
        """The inputs that hold a prompt, and the position of its last token."""

    def next_tokens(self, logits: Array) -> list[NextToken]:
        """The likeliest tokens, from the logits of one position."""


@dataclass(frozen=True, eq=False)
class Program:
    """What a front end reads: a graph, and all that its source says about it."""

    graph: Graph
    meshes: tuple[DeviceMesh, ...] = ()
    annotations: Mapping[Node, Annotation] = field(default_factory=dict)
    # Readers of the weights that come with the program. Any other weight is given with the inputs.
    # A reader may give a memory map, in the file's own float type: its caller slices, converts, and lets go of it.
    stored: Mapping[Node, Callable[[], Array]] = field(default_factory=dict)
    stored_as: Mapping[Node, Node] = field(default_factory=dict)  # for a weight that its file keeps as another one
    dimensions: Mapping[str, int] = field(default_factory=dict)
    axis_names: Mapping[tuple[Node, int], str] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    source: str | None = None
    model: LanguageModel | None = None
    targets: Mapping[Node, str] = field(default_factory=dict)  # where the source puts a tensor
