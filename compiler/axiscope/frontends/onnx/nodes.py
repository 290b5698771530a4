"""Reads the nodes of a model into a graph: converts them, writes out their bodies, or leaves them opaque."""

from collections.abc import Sequence
from functools import partial

from onnx import GraphProto, NodeProto
from onnx.defs import OpSchema

from axiscope.errors import AxiscopeError, blaming
from axiscope.frontends.onnx.bodies import Bodies, Body, domain_of, names_read
from axiscope.frontends.onnx.calls import NodeCall, UnsupportedError, support
from axiscope.frontends.onnx.control import CONTROL
from axiscope.frontends.onnx.converters import CONVERTERS
from axiscope.frontends.onnx.names import Scope, label_of, scope_of
from axiscope.frontends.onnx.schemas import OPSETS, checked_schema, definition_of, result_types
from axiscope.frontends.onnx.sequences import SEQUENCE_READERS
from axiscope.frontends.onnx.tensors import SEQUENCE, Tensors
from axiscope.ir.builder import MAX_NODES
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect

_TAKE_FOUR_BITS = ("QuantizeLinear", "DequantizeLinear", "GatherBlockQuantized", "Identity", "Shape")


def full_name(node: NodeProto) -> str:
    return f"{domain_of(node)}.{node.op_type}".removeprefix(".")


class NodeReader:
    def __init__(self, bodies: Bodies, tensors: Tensors) -> None:
        self._bodies, self._tensors = bodies, tensors
        self._count = 0
        self.reasons: dict[str, str] = {}  # for each op that is opaque: why its first such node is

    def read(self, body: Body) -> None:
        self._count += len(body.nodes) + 1
        expect(self._count <= 2 * MAX_NODES, f"written out, the model passes the limit of {2 * MAX_NODES:,} nodes")
        for node, scope in zip(body.nodes, body.scopes, strict=True):
            subject = f"`{node.name}`" if node.name else f"that makes `{next(iter(node.output), '')}`"
            with blaming(f"{'its' if body.prefix else 'The ONNX'} node {subject} ({full_name(node)})"):
                self._read_node(self._bodies.resolved(node, body), body, scope, bool(scope_of(node)))

    def _read_node(self, node: NodeProto, body: Body, scope: Scope, has_scope: bool) -> None:
        tensors = self._tensors
        made = [body.name(name) for name in node.output]
        expect(tensors.initializers.keys().isdisjoint(made), "its output has the name of an initializer")
        if function := self._bodies.function_of(node):
            return self._inline(node, self._bodies.call(node, function, body, scope, has_scope), body)
        schema, op = checked_schema(node, body.opsets), full_name(node)
        if op == "Identity" and (tensor := tensors.initializers.get(body.name(node.input[0]))):
            # Exporters store equal weights once. Each is still a weight of its own, to be placed by its own name.
            tensors.initializers[made[0]] = tensor
            return None
        tensors.builder.scope = scope
        inputs = [tensors.lookup(body.name(name)) if name else None for name in node.input]
        for position, operand in enumerate(inputs if op not in ("Shape", "Size") else ()):
            if operand and operand in tensors.stored:
                tensors.note_use(operand, label_of(node, position, operand.type.rank))
            may_be_sequence = op in ("Identity", "Loop") or (op in SEQUENCE_READERS and not position)
            expect(
                not operand or operand.op != SEQUENCE or may_be_sequence, f"`{node.input[position]}` is not a tensor"
            )
        try:
            if op in CONVERTERS or op in CONTROL:
                return self._convert(node, inputs, body, scope)
            return self._expand(node, schema, body, scope)
        except UnsupportedError as error:
            tensors.builder.scope = scope
            return self._leave_opaque(node, schema, body, error.message)

    def _inline(self, node: NodeProto, inner: Body, body: Body) -> None:
        self.read(inner)
        for name, inner_name in zip(node.output, inner.outputs, strict=False):
            if name in body.needed:
                self._define(name, self._tensors.lookup(inner.name(inner_name)), body)

    def _convert(self, node: NodeProto, inputs: Sequence[Node | None], body: Body, scope: Scope) -> None:
        tensors, op = self._tensors, full_name(node)
        expect(node.input[:1] != [""] or op == "Loop", "its first input is missing")
        takes_them = node.op_type in _TAKE_FOUR_BITS or tensors.narrow.keys().isdisjoint(inputs)
        expect(takes_them, "it has 4-bit elements, which only the quantisation ops take")
        wanted = {position for position, name in enumerate(node.output) if name and name in body.needed}
        call = NodeCall(node, body.opsets.get("", OPSETS[-1]), inputs, wanted, tensors)
        converted = CONTROL[op](call, partial(self._run, node, body, scope)) if op in CONTROL else CONVERTERS[op](call)
        results = dict(enumerate([converted] if isinstance(converted, Node) else converted))
        call.implements(not call.unread, f"the attribute `{next(iter(call.unread), '')}` is not supported")
        for position in sorted(wanted):
            call.implements(
                results.get(position), f"its output {position}, `{node.output[position]}`, is not supported"
            )
        for position, name in enumerate(node.output):
            if name and (result := results.get(position)):
                self._define(name, result, body)
        tensors.labels.update(dict.fromkeys(call.made.intersection(results.values()), node.op_type.lower()))

    def _run(
        self, node: NodeProto, around: Body, scope: Scope, graph: GraphProto, inputs: Sequence[Node]
    ) -> list[Node | None]:
        tensors, inner = self._tensors, self._bodies.subgraph(node, graph, around, scope)
        expect(len(graph.input) == len(inputs), f"{'a branch' if node.op_type == 'If' else 'its body'} does not fit it")
        for value, given in zip(graph.input, inputs, strict=True):
            tensors.define(inner.name(value.name), given)
        for tensor in graph.initializer:  # all the turns of a loop share one
            tensors.share(inner.name(tensor.name), tensor)
        self.read(inner)
        tensors.builder.scope = scope
        return [tensors.lookup(inner.name(name)) if name in inner.needed else None for name in inner.outputs]

    def _expand(self, node: NodeProto, schema: OpSchema | None, body: Body, scope: Scope) -> None:
        """A standard op that has no converter, by the standard's own definition in terms of other ops."""
        function = schema and definition_of(node, schema, self._tensors, body)
        support(function, "")
        assert function
        plain = NodeProto(op_type=node.op_type, input=node.input, output=node.output)
        plain.attribute.extend(attribute for attribute in node.attribute if not attribute.HasField("g"))
        try:
            self._inline(node, self._bodies.call(plain, function, body, scope, has_scope=True), body)
        except AxiscopeError as error:
            raise UnsupportedError(error.message.rpartition("): ")[2].removesuffix(".")) from None

    def _leave_opaque(self, node: NodeProto, schema: OpSchema | None, body: Body, reason: str) -> None:
        tensors, op = self._tensors, full_name(node)
        self.reasons.setdefault(op, reason)
        operands = {name: tensors.lookup(body.name(name)) for name in names_read(node)}
        try:
            expect(all(each.op != SEQUENCE for each in operands.values()), "it reads a sequence")
            types = result_types(node, schema, tensors, body)
        except AxiscopeError as error:
            raise AxiscopeError(f"{reason}; and {error.message}" if reason else error.message) from None
        for name, type in types.items():
            # A node makes one tensor, so each output is a call of its own.
            function_name = f"{op}[{list(node.output).index(name)}]" if len(node.output) > 1 else op
            result = tensors.builder.opaque(type, list(operands.values()), "", function_name)
            tensors.labels[result] = node.op_type.lower()
            self._define(name, result, body)

    def _define(self, name: str, result: Node, body: Body) -> None:
        """Name a result, and learn from it what the symbols in the file's shapes stand for."""
        self._tensors.define(body.name(name), result)
        axes = body.declared[name].tensor_type.shape.dim if name in body.declared else ()
        for axis, size in zip(axes, result.type.shape, strict=False):
            if axis.dim_param.strip("?"):
                body.sizes.setdefault(axis.dim_param, size)
