"""Turns an ONNX file into a `Program`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from onnx import TensorProto

from axiscope.errors import AxiscopeError, blaming
from axiscope.frontends.dimensions import Dimensions
from axiscope.frontends.onnx.archive import load_archive
from axiscope.frontends.onnx.bodies import Bodies
from axiscope.frontends.onnx.control import CONTROL
from axiscope.frontends.onnx.converters import CONVERTERS
from axiscope.frontends.onnx.files import ModelFile, load_model
from axiscope.frontends.onnx.inputs import read_inputs
from axiscope.frontends.onnx.nodes import NodeReader, full_name
from axiscope.frontends.onnx.record import find_record
from axiscope.frontends.onnx.schemas import is_defined, standard_opset
from axiscope.frontends.onnx.sharding import read_sharding
from axiscope.frontends.onnx.storage import DataFiles, FindData
from axiscope.frontends.onnx.tensors import Tensors
from axiscope.frontends.opaque import opaque_warnings
from axiscope.ir.graph import Node, Program


@dataclass(frozen=True, eq=False, kw_only=True)
class OnnxProgram(Program):
    """With the file itself, which an export annotates."""

    file: ModelFile
    data: DataFiles
    by_file_name: Mapping[str, Node]


def read_onnx(path: Path, dims: Mapping[str, int], find_data: FindData | None = None) -> Program:
    """The model in `path`, with its symbolic dimensions bound by `dims` and its weights not yet read.

    `find_data` is asked for a file of external data only when that data is needed. Without it, such data is refused.
    """
    return _read(load_model(path), DataFiles(find_data), dims)


def read_onnx_archive(path: Path, dims: Mapping[str, int]) -> Program:
    """The one model in a .zip file, which also holds its external data."""
    archive = load_archive(path)
    return _read(archive.file, archive, dims)


def _read(file: ModelFile, data: DataFiles, dims: Mapping[str, int]) -> Program:
    graph, record = file.model.graph, find_record(file.model)
    dims = {**record.dims, **dims} if record else dims
    tensors, dimensions, bodies = Tensors(file, data), Dimensions(dims), Bodies(file.model)
    if not all(node.domain for node in graph.node):
        standard_opset(bodies.main.opsets)
    for tensor in graph.initializer:  # now, so that no node and no dimension gets the blame
        if tensor.data_location == TensorProto.EXTERNAL and tensor.name in bodies.main.needed:
            with blaming("The model cannot be read"):
                data.reader(tensor)
    axis_names = read_inputs(graph, tensors, dimensions)
    for type in bodies.main.declared.values() if dims.keys() - dimensions.bound else ():
        for axis in type.tensor_type.shape.dim:  # a size that only the user knows, of an op that we lack
            if axis.dim_param in dims:
                dimensions.size(axis.dim_param)
    notes = dimensions.finish()
    bodies.main.sizes.update(dimensions.bound)
    reader = NodeReader(bodies, tensors)
    with dimensions.suspected():
        try:
            reader.read(bodies.main)
        except AxiscopeError as error:
            raise AxiscopeError(error.message + _ops_lacking(bodies)) from None
    tensors.builder.scope = ()
    with blaming("An output of the model"):
        result = tensors.finish(bodies.main.outputs)
    by_file_name = tensors.by_file_name(result)
    sharding = record.sharding(result, by_file_name) if record else read_sharding(file.model, by_file_name)
    return OnnxProgram(
        result,
        sharding.meshes,
        sharding.annotations,
        stored={weight: tensors.stored[weight] for weight in result.with_role("weight")},
        stored_as=tensors.stored_as,
        dimensions=dimensions.bound,
        axis_names=axis_names,
        diagnostics=(*notes, *opaque_warnings(result, "ONNX", reader.reasons.__getitem__), *sharding.diagnostics),
        file=file,
        data=data,
        by_file_name=by_file_name,
    )


def _ops_lacking(bodies: Bodies) -> str:
    """A sentence for a refusal, of which they may be the cause: what follows from an opaque op counts as data."""
    names = {full_name(node) for node in bodies.main.nodes if not bodies.function_of(node) and not is_defined(node)}
    names -= {*CONTROL, *CONVERTERS}
    listed = ", ".join(f"`{name}`" for name in sorted(names)[:20])
    return listed and f" The model uses ops that are not supported: {listed}."
