"""The lists of nodes in a model: its graph, each call of a function, a branch of an `If`, and each turn of a loop."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TypeProto

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx.names import Scope, scopes_of
from axiscope.ir.builder import MAX_NODES
from axiscope.ir.names import Names
from axiscope.ops.registry import expect

MAX_DEPTH = 32
_MAX_INLINED_BYTES = 1 << 29


def domain_of(item: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    """The standard domain has two spellings. This gives the empty one."""
    return "" if item.domain == "ai.onnx" else item.domain


def subgraphs_of(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def names_read(node: NodeProto) -> Iterator[str]:
    """A node's inputs, then whatever its subgraphs take from around it."""
    yield from filter(None, node.input)
    for graph in subgraphs_of(node):
        own = _names_made(graph)
        read = [name for inner in graph.node for name in names_read(inner)] + [value.name for value in graph.output]
        yield from (name for name in read if name not in own)


def _names_made(graph: GraphProto) -> set[str]:
    parameters = {value.name for value in (*graph.input, *graph.initializer)}
    return parameters.union(*(node.output for node in graph.node))


def _types(graph: GraphProto) -> dict[str, TypeProto]:
    return {value.name: value.type for value in (*graph.value_info, *graph.output) if value.type.WhichOneof("value")}


def _versions(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in sorted(imports, key=lambda entry: entry.version)}


@dataclass
class Body:
    """Nodes, and what their names mean. All the names in it are its own: `name` gives those of the whole model."""

    nodes: Sequence[NodeProto]
    scopes: Sequence[Scope]
    outputs: Sequence[str]
    wanted: Iterable[str]  # the outputs that something reads
    opsets: Mapping[str, int]
    declared: Mapping[str, TypeProto]
    sizes: dict[str, int]  # of the symbols in `declared`, as far as they are known
    prefix: str = ""
    outer: Mapping[str, str] = field(default_factory=dict)  # empty for an input that a call leaves out
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.needed = {name for node in self.nodes for name in names_read(node)}.union(self.wanted)

    def name(self, local: str) -> str:
        return local and self.outer.get(local, self.prefix + local)

    def wanted_of(self, node: NodeProto, outputs: Sequence[str]) -> list[str]:
        expect(len(node.output) <= len(outputs), f"it has {len(node.output)} outputs, and its body {len(outputs)}")
        return [inner for inner, outer in zip(outputs, node.output, strict=False) if outer in self.needed]


class Bodies:
    """Opens the bodies of one model, once it is clear that writing out all its calls would end soon."""

    def __init__(self, model: ModelProto) -> None:
        self._functions = {(domain_of(item), item.name, item.overload): item for item in model.functions}
        if len(self._functions) < len(model.functions):
            raise AxiscopeError("The model defines one of its local functions twice.")
        self._costs: dict[int, tuple[int, int]] = {}
        self._first_scopes: dict[int, Scope] = {}
        self._names = Names()
        self._inlined_bytes = 0
        graph = model.graph
        self._measure(graph.node, ())
        outputs = [value.name for value in graph.output]
        opsets = _versions(model.opset_import)
        self.main = Body(graph.node, scopes_of(graph.node), outputs, outputs, opsets, _types(graph), {})

    def function_of(self, node: NodeProto) -> FunctionProto | None:
        return self._functions.get((domain_of(node), node.op_type, node.overload))

    def _measure(self, nodes: Sequence[NodeProto], callers: tuple[FunctionProto | None, ...]) -> tuple[int, int]:
        """How many nodes these are with every call written out, and how deeply they nest."""
        count, depth = len(nodes), 0
        for node in nodes if len(callers) <= MAX_DEPTH else ():
            costs = [self._measure(graph.node, (*callers, None)) for graph in subgraphs_of(node)]
            if function := self.function_of(node):
                if any(function is caller for caller in callers):
                    raise AxiscopeError(f"The local function `{function.name}` calls itself, which ONNX forbids.")
                if id(function) not in self._costs:
                    self._costs[id(function)] = self._measure(function.node, (*callers, function))
                costs.append(self._costs[id(function)])
            for more, deeper in costs:
                count, depth = count + more, max(depth, deeper + 1)
        if len(callers) + depth > MAX_DEPTH:
            raise AxiscopeError(f"The model's functions and subgraphs pass the limit of {MAX_DEPTH} levels.")
        if count > MAX_NODES:
            raise AxiscopeError(f"With its functions written out, the model passes the limit of {MAX_NODES:,} nodes.")
        return count, depth

    def resolved(self, node: NodeProto, body: Body) -> NodeProto:
        """`node` with the attributes that its function was called with, and without the inputs that were left out."""
        if body is self.main:
            return node
        copy = NodeProto(name=node.name, op_type=node.op_type, domain=node.domain, overload=node.overload)
        copy.input.extend(name if body.name(name) else "" for name in node.input)
        copy.output.extend(node.output)
        for attribute in node.attribute:
            if value := body.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                copy.attribute.append(value)
                copy.attribute[-1].name = attribute.name
        self._inlined_bytes += copy.ByteSize()
        expect(self._inlined_bytes <= _MAX_INLINED_BYTES, "written out, the model's functions pass 512 MiB")
        return copy

    def call(self, node: NodeProto, function: FunctionProto, caller: Body, scope: Scope, has_scope: bool) -> Body:
        """The body of one call. A call with no scope of its own becomes one, after its name or its function's."""
        expect(len(node.input) <= len(function.input), f"the function has only {len(function.input)} inputs")
        expect(not any(subgraphs_of(node)), "a graph as an attribute of a function is not supported")
        attributes = {attribute.name: attribute for attribute in function.attribute_proto}
        for attribute in node.attribute:
            known = attribute.name in attributes or attribute.name in function.attribute
            expect(known, f"the function has no attribute `{attribute.name}`")
            attributes[attribute.name] = attribute
        if not has_scope:
            scope = (*scope, self._names.claim("/".join((*scope, node.name.strip("/") or node.op_type))).split("/")[-1])
        # PyTorch names a function's nodes after the first module that it was made from.
        first = self._first_scopes.setdefault(id(function), scope)
        scopes = [
            scope + (own[len(first) :] if own[: len(first)] == first else own) for own in scopes_of(function.node)
        ]
        given = dict(zip(function.input, map(caller.name, node.input), strict=False))
        pairs = zip(function.output, node.output, strict=False)
        declared = {value.name: value.type for value in function.value_info}
        declared |= {inner: caller.declared[outer] for inner, outer in pairs if outer in caller.declared}
        return Body(
            function.node,
            scopes,
            function.output,
            caller.wanted_of(node, function.output),
            {**self.main.opsets, **_versions(function.opset_import)},
            declared,
            dict(caller.sizes),
            self._names.claim(f"/{node.op_type}") + "/",
            dict.fromkeys(function.input, "") | given,
            attributes,
        )

    def subgraph(self, node: NodeProto, graph: GraphProto, around: Body, scope: Scope) -> Body:
        """A branch, or one turn of a loop. The caller defines its inputs."""
        outputs = [value.name for value in graph.output]
        return Body(
            graph.node,
            [own or scope for own in scopes_of(graph.node)],
            outputs,
            around.wanted_of(node, outputs) if node.op_type == "If" else outputs,
            around.opsets,
            _types(graph),
            around.sizes,
            self._names.claim(f"/{node.op_type}") + "/",
            {name: around.name(name) for name in set(names_read(node)) - _names_made(graph)},
            around.attributes,
        )
