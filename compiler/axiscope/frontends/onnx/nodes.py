"""Reads the nodes of a model into a graph: converts them, writes out their bodies, or leaves them opaque."""

from collections.abc import Iterator
from contextlib import contextmanager

import onnx
from onnx import NodeProto

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import (  # noqa: F401 (they fill CONVERTERS)
    attention,
    elementwise,
    layers,
    norms,
    recurrent,
    scatters,
    signals,
    views,
    windows,
)
from axiscope.frontends.onnx.bodies import Bodies, Body, domain_of, names_read
from axiscope.frontends.onnx.calls import CONVERTERS, DependsOnDataError, NodeCall
from axiscope.frontends.onnx.names import Scope, is_bias, scope_of
from axiscope.frontends.onnx.schemas import checked_schema, result_types
from axiscope.frontends.onnx.tensors import Tensors
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except AxiscopeError as error:
        raise AxiscopeError(f"{subject}: {error.message.removesuffix('.')}.") from None


def full_name(node: NodeProto) -> str:
    return f"{domain_of(node)}.{node.op_type}".removeprefix(".")


class NodeReader:
    def __init__(self, bodies: Bodies, tensors: Tensors) -> None:
        self._bodies, self._tensors = bodies, tensors
        self._has_opaque = False

    def read(self, body: Body) -> None:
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
        if op == "If" and (condition := tensors.lookup(body.name(node.input[0]))).role == "constant":
            expect(condition.type.size == 1 and condition.type.dtype == "bool", "its condition must be one boolean")
            taken = "then_branch" if condition.attributes["value"].item() else "else_branch"
            graph = onnx.helper.get_node_attr_value(node, taken)
            branch = self._bodies.branch(node, graph, body, scope)
            tensors.initializers |= {branch.name(tensor.name): tensor for tensor in graph.initializer}
            return self._inline(node, branch, body)
        operands = {name: tensors.lookup(body.name(name)) for name in names_read(node)}
        for position, name in enumerate(node.input if op not in ("Shape", "Size") else ()):
            if (operand := operands.get(name)) and operand in tensors.stored:
                tensors.note_use(operand, "bias" if is_bias(node, position, operand.type.rank) else "weight")
        if op in CONVERTERS:
            try:
                return self._convert(node, operands, body)
            except DependsOnDataError:
                if not self._has_opaque:  # otherwise the model cannot run anyway, and the file may give the shape
                    raise
        self._has_opaque = True
        for name, type in result_types(node, schema, tensors, body).items():
            # A node makes one tensor, so each output is a call of its own.
            function_name = f"{op}[{list(node.output).index(name)}]" if len(node.output) > 1 else op
            result = tensors.builder.opaque(type, list(operands.values()), "", function_name)
            tensors.labels[result] = node.op_type.lower()
            self._define(name, result, body)
        return None

    def _inline(self, node: NodeProto, inner: Body, body: Body) -> None:
        self.read(inner)
        for name, inner_name in zip(node.output, inner.outputs, strict=False):
            if name in body.needed:
                self._define(name, self._tensors.lookup(inner.name(inner_name)), body)

    def _convert(self, node: NodeProto, operands: dict[str, Node], body: Body) -> None:
        expect(node.input[:1] != [""], "its first input is missing")
        call = NodeCall(node, body.opsets[""], [operands.get(name) for name in node.input], self._tensors)
        converted = CONVERTERS[node.op_type](call)
        results = converted if isinstance(converted, list) else [converted]
        expect(not call.unread, f"the attribute `{next(iter(call.unread), '')}` is not supported")
        for position, name in enumerate(node.output):
            if name and position < len(results):
                self._define(name, results[position], body)
            else:
                expect(name not in body.needed, f"its output {position}, `{name}`, is not supported")
        self._tensors.labels.update(dict.fromkeys(call.made.intersection(results), node.op_type.lower()))

    def _define(self, name: str, result: Node, body: Body) -> None:
        """Name a result, and learn from it what the symbols in the file's shapes stand for."""
        self._tensors.define(body.name(name), result)
        axes = body.declared[name].tensor_type.shape.dim if name in body.declared else ()
        for axis, size in zip(axes, result.type.shape, strict=False):
            if axis.dim_param.strip("?"):
                body.sizes.setdefault(axis.dim_param, size)
