"""What ONNX itself knows of a node: whether it is valid, and the types of its results."""

from collections.abc import Mapping

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto
from onnx.defs import OpSchema

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx.bodies import Body, domain_of, names_read
from axiscope.frontends.onnx.storage import dtype_of
from axiscope.frontends.onnx.tensors import Tensors
from axiscope.ir.types import DTYPES, TensorType
from axiscope.ops.registry import expect

# A later opset may give an op another meaning, so raising the upper end means reading what changed.
OPSETS = range(7, 30)
# ONNX Runtime's tools put these in the standard domain at any opset. Each is the standard op of a later one.
_EARLY = {"LayerNormalization": ("LayerNormalization", 17), "SimplifiedLayerNormalization": ("RMSNormalization", 23)}
_COMPLAINTS = (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError, IndexError)


def standard_opset(opsets: Mapping[str, int]) -> int:
    if (opset := opsets.get("", 0)) not in OPSETS:
        raise AxiscopeError(
            f"The model uses ONNX opset {opset}, and only opsets {OPSETS[0]} to {OPSETS[-1]} are supported. "
            "Export it again, or convert it with `onnx.version_converter`."
        )
    return opset


def checked_schema(node: NodeProto, opsets: Mapping[str, int]) -> OpSchema | None:
    """The schema that `node` fits, or None for an op of a domain that ONNX does not define.

    Converters rely on this for the number of inputs, and for the presence and types of attributes.
    """
    domain = domain_of(node)
    expect(domain in opsets or not domain, f"the model does not import its domain, `{domain}`")
    if domain and not onnx.defs.has(node.op_type, domain):
        return None
    op_type, version = node.op_type, opsets[domain] if domain else standard_opset(opsets)
    if not domain and op_type in _EARLY:
        op_type, version = _EARLY[op_type][0], max(version, _EARLY[op_type][1])
    # The standard op lacks the second output of ONNX Runtime's.
    outputs = node.output[:1] if op_type != node.op_type and len(node.output) == 2 else node.output
    plain = NodeProto(op_type=op_type, domain=domain, input=node.input, output=outputs)
    for attribute in node.attribute:
        expect(not attribute.ref_attr_name, f"`{attribute.name}` refers to an attribute of a function, outside any")
        if attribute.HasField("g") or attribute.graphs:  # the checker cannot see the tensors around it
            attribute = AttributeProto(name=attribute.name, type=attribute.type, g=GraphProto(name="body"))
        plain.attribute.append(attribute)
        for tensor in _tensors_of(plain.attribute[-1]):
            if tensor.data_location == TensorProto.EXTERNAL:  # the checker would go looking for the file
                tensor.CopyFrom(TensorProto(data_type=tensor.data_type, dims=[0]))
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {domain: version}
    try:
        onnx.checker.check_node(plain, context)
        return onnx.defs.get_schema(op_type, version, domain)
    except (*_COMPLAINTS, onnx.defs.SchemaError) as error:
        raise AxiscopeError(f"it is not valid in opset {version}. {str(error).splitlines()[0]}") from None


def _tensors_of(attribute: AttributeProto) -> tuple[TensorProto, ...]:
    sparse = (attribute.sparse_tensor, *attribute.sparse_tensors)
    return attribute.t, *attribute.tensors, *(part for each in sparse for part in (each.values, each.indices))


def is_defined(node: NodeProto) -> bool:
    """Whether the standard defines this op in terms of others."""
    schema = onnx.defs.has(node.op_type, domain_of(node)) and onnx.defs.get_schema(node.op_type, domain_of(node))
    return bool(schema and (schema.has_function or schema.has_context_dependent_function))  # type: ignore[attr-defined]


def definition_of(node: NodeProto, schema: OpSchema, tensors: Tensors, body: Body) -> FunctionProto | None:
    """The standard's own definition of a node in terms of other ops, if it gives one."""
    opset, function = body.opsets[domain_of(node)], FunctionProto()
    plain = [version for version in schema.function_opset_versions if version <= opset]  # type: ignore[attr-defined]
    typed = [version for version in schema.context_dependent_function_opset_versions if version <= opset]  # type: ignore[attr-defined]
    types = [_as_proto(tensors.lookup(body.name(name)).type) if name else TypeProto() for name in node.input]
    try:
        if typed:
            given = max(typed), node.SerializeToString(), [type.SerializeToString() for type in types]
            function.ParseFromString(schema.get_context_dependent_function_with_opset_version(*given))  # type: ignore[attr-defined]
        elif plain:
            function.ParseFromString(schema.get_function_with_opset_version(max(plain)))  # type: ignore[attr-defined]
    except _COMPLAINTS:
        return None
    function.attribute.extend(schema.attributes)
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.name
    )
    return function if function.node else None


def _as_proto(type: TensorType) -> TypeProto:
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(DTYPES[type.dtype]), type.shape)


def result_types(node: NodeProto, schema: OpSchema | None, tensors: Tensors, body: Body) -> dict[str, TensorType]:
    """The type of each output that is read, from ONNX's shape inference and, where that falls short, from the file."""
    inferred = _infer(node, schema, tensors, body) if schema else {}
    return {
        name: _type(name, [types[name] for types in (inferred, body.declared) if name in types], body.sizes)
        for name in node.output
        if name in body.needed
    }


def _infer(node: NodeProto, schema: OpSchema, tensors: Tensors, body: Body) -> dict[str, TypeProto]:
    types, values = {}, {}
    for name in names_read(node):
        operand = tensors.lookup(body.name(name))
        types[name] = _as_proto(operand.type)
        if (value := tensors.small_value(operand)) is not None:
            values[name] = onnx.numpy_helper.from_array(value, name)
    imports = [onnx.helper.make_opsetid(*entry) for entry in body.opsets.items()]
    try:
        return onnx.shape_inference.infer_node_outputs(schema, node, types, values, opset_imports=imports)
    except _COMPLAINTS as error:
        raise AxiscopeError(f"it is not valid. {str(error).strip().splitlines()[0]}") from None


def _type(name: str, sources: list[TypeProto], sizes: Mapping[str, int]) -> TensorType:
    """Each fact comes from the first source that has it. A file's sizes may be stale."""
    expect(all(source.WhichOneof("value") in (None, "tensor_type") for source in sources), f"`{name}` is not a tensor")
    lacking = f"the shape of its output `{name}` cannot be worked out, and the file does not give it"
    codes = [source.tensor_type.elem_type for source in sources if source.tensor_type.elem_type]
    shapes = [source.tensor_type.shape.dim for source in sources if source.tensor_type.HasField("shape")]
    expect(codes and shapes, lacking)
    ranks = {len(shape) for shape in shapes}
    expect(len(set(codes)) == len(ranks) == 1, f"the file gives `{name}` a type that the op does not make")
    shape = []
    for axes in zip(*shapes, strict=True):
        known = [axis.dim_value for axis in axes if axis.HasField("dim_value") and axis.dim_value >= 0]
        known += [sizes[axis.dim_param] for axis in axes if axis.dim_param in sizes]
        symbol = axes[-1].dim_param if axes[-1].dim_param.strip("?") else ""
        expect(known, lacking + (symbol and f". Give `{symbol}` a size in `dims`"))
        shape.append(known[0])
    return TensorType(tuple(shape), dtype_of(codes[0]))
