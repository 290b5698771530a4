"""Turns an ONNX file into a `Program`, node by node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from axiscope.errors import AxiscopeError
from axiscope.frontends.dimensions import DEFAULT_SIZE, Dimensions
from axiscope.frontends.onnx import elementwise, layers, views  # noqa: F401 (they fill CONVERTERS)
from axiscope.frontends.onnx.archive import load_archive
from axiscope.frontends.onnx.calls import CONVERTERS, Call
from axiscope.frontends.onnx.files import ModelFile, load_model
from axiscope.frontends.onnx.names import is_bias, scope_of
from axiscope.frontends.onnx.storage import DataFiles, FindData, beside, dtype_of
from axiscope.frontends.onnx.tensors import Tensors
from axiscope.ir.graph import Node, Program
from axiscope.ir.types import TensorType
from axiscope.ops.registry import expect

# A later opset may give an op another meaning, so raising the upper end means reading what changed.
OPSETS = range(11, 30)
_STANDARD_DOMAINS = ("", "ai.onnx")
_PLAIN_ATTRIBUTES = {getattr(AttributeProto, kind) for kind in ("INT", "INTS", "FLOAT", "FLOATS", "STRING", "TENSOR")}


def read_onnx(
    path: Path, dims: Mapping[str, int], find_data: FindData | None = None, *, external_data: bool = False
) -> Program:
    """The model in `path`, with its symbolic dimensions bound by `dims` and its weights not yet read.

    `find_data` is asked for a file of external data only when that data is needed. Without it, such data is refused.
    """
    return _read(load_model(path), DataFiles(beside(path) if external_data else find_data), dims)


def read_onnx_archive(path: Path, dims: Mapping[str, int]) -> Program:
    """The one model in a .zip file, which also holds its external data."""
    archive = load_archive(path)
    return _read(archive.file, archive, dims)


def _read(file: ModelFile, data: DataFiles, dims: Mapping[str, int]) -> Program:
    model = file.model
    graph = model.graph
    _refuse_unsupported(graph.node)
    opset = _opset_of(model)
    tensors, dimensions = Tensors(file, data), Dimensions(dims)
    axis_names = _read_inputs(graph, tensors, dimensions)
    diagnostics = dimensions.finish()
    needed = {name for node in graph.node for name in node.input} | {output.name for output in graph.output}
    for node in graph.node:
        with dimensions.suspected(), _blaming(f"The ONNX {_describe(node)} ({node.op_type})"):
            _check_schema(node, opset)
            _convert(node, opset, tensors, needed)
    tensors.builder.scope = ()
    with _blaming("An output of the model"):
        result = tensors.finish([output.name for output in graph.output])
    return Program(
        result,
        stored={weight: tensors.stored[weight] for weight in result.with_role("weight")},
        dimensions=dimensions.bound,
        axis_names=axis_names,
        diagnostics=tuple(diagnostics),
    )


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except AxiscopeError as error:
        raise AxiscopeError(f"{subject}: {error.message.removesuffix('.')}.") from None


def _describe(node: NodeProto) -> str:
    return f"node `{node.name}`" if node.name else f"node that makes `{next(iter(node.output), '')}`"


def _refuse_unsupported(nodes: Sequence[NodeProto]) -> None:
    lacking = defaultdict(list)
    for node in nodes:
        name = node.op_type if node.domain in _STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        if name not in CONVERTERS:
            lacking[name].append(node)
    if lacking:
        listed = ", ".join(
            f"`{name}` (the {_describe(first)}{f' and {len(others)} more' if others else ''})"
            for name, (first, *others) in lacking.items()
        )
        raise AxiscopeError(f"The model uses ONNX ops that are not supported: {listed}.")


def _opset_of(model: ModelProto) -> int:
    opset: int = max((entry.version for entry in model.opset_import if entry.domain in _STANDARD_DOMAINS), default=0)
    if opset not in OPSETS:
        raise AxiscopeError(
            f"The model uses ONNX opset {opset}, and only opsets {OPSETS[0]} to {OPSETS[-1]} are supported. "
            "Export it again, or convert it with `onnx.version_converter`."
        )
    return opset


def _axes_of(value: ValueInfoProto) -> list[int | str]:
    """For each axis of an input, its size or the name of its dimension."""
    expect(value.type.HasField("tensor_type"), "it is not a tensor")
    expect(value.type.tensor_type.HasField("shape"), "the file does not say how many axes it has")
    return [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param.strip("?") or f"{value.name}_{position}"
        for position, axis in enumerate(value.type.tensor_type.shape.dim)
    ]


def _read_inputs(graph: GraphProto, tensors: Tensors, dimensions: Dimensions) -> dict[tuple[Node, int], str]:
    """Define the inputs, and give the names of their symbolic axes."""
    if graph.sparse_initializer:
        raise AxiscopeError("The model has sparse initializers, which are not supported.")
    inputs = [value for value in graph.input if value.name not in tensors.initializers]  # old files list both
    declared = []
    for value in inputs:
        with _blaming(f"The input `{value.name}`"):
            declared.append(_axes_of(value))
    inner = {axis for axes in declared for axis in axes[1:]}  # any other dimension only ever leads: it is the batch
    axis_names: dict[tuple[Node, int], str] = {}
    for value, axes in zip(inputs, declared, strict=True):
        with _blaming(f"The input `{value.name}`"):
            sizes = [dimensions.size(a, DEFAULT_SIZE if a in inner else 1) if isinstance(a, str) else a for a in axes]
            type = TensorType(tuple(sizes), dtype_of(value.type.tensor_type.elem_type))
            node = tensors.builder.parameter(value.name, type, "input")
            tensors.define(value.name, node)
        axis_names |= {(node, position): axis for position, axis in enumerate(axes) if isinstance(axis, str)}
    return axis_names


def _check_schema(node: NodeProto, opset: int) -> None:
    """Converters rely on this for the number of inputs, and for the presence and types of attributes."""
    for attribute in node.attribute:  # the checker would go looking for external data
        plain = attribute.type in _PLAIN_ATTRIBUTES and attribute.t.data_location != onnx.TensorProto.EXTERNAL
        expect(plain, f"the form in which `{attribute.name}` is stored is not supported")
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    standard = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=node.attribute)
    try:
        onnx.checker.check_node(standard, context)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise AxiscopeError(f"it is not valid in opset {opset}. {str(error).splitlines()[0]}") from None
    expect(node.input[:1] != [""], "its first input is missing")


def _convert(node: NodeProto, opset: int, tensors: Tensors, needed: set[str]) -> None:
    expect(tensors.initializers.keys().isdisjoint(node.output), "its output has the name of an initializer")
    if node.op_type == "Identity" and node.input[0] in tensors.initializers:
        # Exporters store equal weights once. Each is still a weight of its own, to be placed by its own name.
        tensors.initializers[node.output[0]] = tensors.initializers[node.input[0]]
        return
    tensors.builder.scope = scope = scope_of(node)
    inputs = [tensors.lookup(name) if name else None for name in node.input]
    for position, operand in enumerate(inputs):
        if operand in tensors.stored and operand not in tensors.labels and node.op_type not in ("Shape", "Size"):
            operand.scope = scope
            tensors.labels[operand] = "bias" if is_bias(node, position, operand.type.rank) else "weight"
    call = Call(node, opset, inputs, tensors)
    converted = CONVERTERS[node.op_type](call)
    results = converted if isinstance(converted, list) else [converted]
    expect(not call.unread, f"the attribute `{next(iter(call.unread), '')}` is not supported")
    for position, name in enumerate(node.output):
        if name and position < len(results):
            tensors.define(name, results[position])
        elif name:
            expect(name not in needed, f"its output {position}, `{name}`, is not supported")
    tensors.labels.update(dict.fromkeys(call.made.intersection(results), node.op_type.lower()))
