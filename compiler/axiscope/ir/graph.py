"""The graph IR: a flat list of nodes in which each node makes one tensor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from axiscope.documents.parallel import Schedule
from axiscope.documents.plans import Model
from axiscope.documents.runs import NextToken
from axiscope.ir.expression import Var
from axiscope.ir.fill import Fill
from axiscope.ir.form import Form
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.packing import Packing
from axiscope.ir.placement import Placement
from axiscope.ir.types import FLOATS, Array, TensorType

Role = Literal["input", "weight", "constant", "state", "activation"]
Phase = Literal["forward", "backward", "update"]


class Span(NamedTuple):
    """A place in a script, counted from 1."""

    line: int
    column: int


class Spelling(NamedTuple):
    """How a program spells out one op. Its `inner` tensors keep their names, and are never computed or stored."""

    last: "Node"  # the op that stood in its place, and read the last of them
    inner: tuple["Node", ...]
    reads: Form  # has the op's own loops, and reads each of `inner` where the op would


class Origin(NamedTuple):
    """What a tensor of the backward pass or of the update is derived from."""

    # A gradient or one of its terms; a helper on the way to those; a recomputed tensor; or a part of the update.
    kind: Literal["gradient", "helper", "recomputed", "update"]
    like: "Node | None" = None  # the tensor that it is the gradient, the copy or the state of
    op: "Node | None" = None  # the forward op that it differentiates or repeats
    follows: tuple[tuple[Var, Var], ...] = ()  # loops of that op, each with the own loop that runs with it


@dataclass(eq=False, slots=True)
class Node:
    """A tensor and the op that makes it. Nodes compare by identity and do not change once their program is loaded."""

    name: str
    type: TensorType
    op: str  # for an input, a weight, a constant or state: that word
    operands: tuple["Node", ...] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    form: Form | None = None  # None for a parameter, a constant or an opaque call
    scope: tuple[str, ...] = ()
    span: Span | None = None
    aliases: tuple[str, ...] = ()  # other names that rules match
    spelling: Spelling | None = None
    phase: Phase = "forward"
    origin: Origin | None = None  # None in the forward pass
    replaces: "Node | None" = None  # a weight or state, whose memory takes this value. State starts as zeros
    fill: Fill | None = None  # between `dispatch` and `combine`
    packing: Packing | None = None  # of a quantised weight, and of the view of it that a product reads
    is_buffer: bool = False  # a weight that never learns

    @property
    def as_written(self) -> "Node":
        """Its op and its operands as the program has them."""
        return self.spelling.last if self.spelling else self

    @property
    def role(self) -> Role:
        match self.op:
            case "input" | "weight" | "constant" | "state" as role:
                return role
        return "activation"

    @property
    def bytes(self) -> int:
        return int(self.packing.bytes(self.type.shape)) if self.packing else self.type.bytes

    @property
    def can_learn(self) -> bool:
        return self.op == "weight" and self.type.dtype in FLOATS and not self.is_buffer

    @property
    def is_weight_gradient(self) -> bool:
        """Or a term of one, or its sum so far."""
        match self.origin:
            case Origin(kind="gradient", like=Node(op="weight")):
                return True
        return False

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}: {self.type}>"


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in program order: each comes after its operands, and no two share a name."""

    nodes: tuple[Node, ...]
    outputs: tuple[Node, ...]
    matches: dict[str, list[Node]] = field(default_factory=dict, init=False, repr=False)  # of the patterns seen so far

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
    def caches(self) -> dict[Node, Node]:
        """The state of serving, each with the value that replaces it."""
        return {node.replaces: node for node in self.nodes if node.replaces and not node.origin}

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

    def describe(
        self, devices: int, stages: int, devices_per_node: int, microbatches: int = 1, layers: int | None = None
    ) -> Model:
        """The plan's `model`. Its shrunken one has a batch of so many `microbatches`, and may keep only `layers`."""

    def fetch(self, progress: Callable[[float, str], None]) -> None:
        """Download the weights if need be, and check their names and shapes."""

    def encode(self, prompt: str) -> tuple[dict[str, Array], int]:
        """The inputs that hold a prompt, and the position of its last token."""

    def tokens(self, prompt: str) -> list[int]: ...

    def text_of(self, token: int) -> str: ...

    def continuation(self, prompt: list[int], tokens: list[int]) -> str:
        """The text that these tokens add to a prompt's."""

    def check_length(self, length: int) -> None:
        """Refuse a prompt of so many tokens, if the plan's longer sequences would change its answer."""

    def without_cache(self, seq: int) -> Graph:
        """The forward pass over so many tokens, with the same names of weights."""

    def next_tokens(self, logits: Array) -> list[NextToken]:
        """The likeliest tokens, from the logits of one position."""


@dataclass(frozen=True, eq=False)
class Training:
    """A step runs its graph's forward and backward passes for each microbatch, and then its update."""

    forward: Graph  # the first of the graph's nodes, which end in the loss of a microbatch
    gradients: Mapping[Node, Node]  # of each weight that learns, over the whole batch
    microbatches: int
    batch_axes: Mapping[Node, int]  # along which the microbatches divide each input
    schedule: Schedule

    def repeats(self, phase: Phase) -> int:
        return 1 if phase == "update" else self.microbatches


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
    entries: tuple[str, ...] = ()  # the functions of a script that one may want to plan, the usual one first
    model: LanguageModel | None = None
    targets: Mapping[Node, str] = field(default_factory=dict)  # where the source puts a tensor
    tied: Mapping[Node, Node] = field(default_factory=dict)  # for a pipeline stage's copy of a weight
    training: Training | None = None
    has_random_weights: bool = False  # some that are `stored` are seeded random numbers

    @cached_property
    def parameters(self) -> list[Node]:
        """The inputs, and the weights that do not come with the program."""
        return [node for node in self.graph.nodes if node.op in ("input", "weight") and node not in self.stored]

    @property
    def decodes(self) -> bool:
        """Whether it is a language model's step against a cache."""
        return self.model is not None and "context" in self.dimensions

    @property
    def batch_dimension(self) -> str | None:
        """The symbolic size of an input's first axis."""
        names = (self.axis_names.get((node, 0)) for node in self.graph.with_role("input"))
        return next((name for name in names if name in self.dimensions), None)

    def given_type(self, node: Node) -> TensorType:
        """Of an input or a weight as a run takes it: with all its microbatches."""
        if not self.training or (along := self.training.batch_axes.get(node)) is None:
            return node.type
        counts = (self.training.microbatches if axis == along else 1 for axis in range(node.type.rank))
        return node.type._replace(shape=tuple(map(int.__mul__, node.type.shape, counts)))
