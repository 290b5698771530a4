"""Turns a `.pt2` file into a `Program`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from axiscope.errors import AxiscopeError, blaming
from axiscope.frontends.opaque import opaque_warnings
from axiscope.frontends.torch.aliasing import Tensor
from axiscope.frontends.torch.archive import DAMAGED, Archive, load_archive
from axiscope.frontends.torch.growing import GrowingGraph
from axiscope.frontends.torch.nodes import NodeReader, Values, type_of
from axiscope.frontends.torch.sizes import bind_sizes
from axiscope.frontends.torch.stored import StoredTensors
from axiscope.ir.graph import Diagnostic, Node, Program


def read_export(path: Path, dims: Mapping[str, int]) -> Program:
    """With its symbolic dimensions bound by `dims`, and its weights not yet read."""
    archive = load_archive(path)
    try:
        return _read(archive, dims)
    except (LookupError, RecursionError, TypeError, ValueError):
        raise AxiscopeError(f"The graph names something that it does not define. {DAMAGED}") from None


def _read(archive: Archive, dims: Mapping[str, int]) -> Program:
    body, signature = archive.export.graph_module.graph, archive.export.graph_module.signature
    given = [spec.user_input.arg for spec in signature.input_specs if spec.user_input]
    if any(tag.startswith("as_sym") for argument in given for tag in argument):
        raise AxiscopeError("The model has a number as a dynamic input. Export it as a fixed one, or as a tensor.")
    inputs = {name: body.tensor_values[name] for each in given if (name := each.get("as_tensor", {}).get("name"))}
    symbols, dimensions, axis_names = bind_sizes(archive.export, archive.remarks, inputs, dims)
    notes, graph = dimensions.finish(), GrowingGraph()
    values: Values = {}
    for name, meta in inputs.items():
        with blaming(f"The input `{name}`"):
            declared = symbols.declared(meta)
            values[name] = Tensor(graph.builder.parameter(name, type_of(declared), "input"), declared)
    stored = StoredTensors(archive, graph)
    for spec in filter(None, (each.parameter or each.buffer or each.tensor_constant for each in signature.input_specs)):
        with blaming(f"The tensor `{spec.name}`"):
            values[spec.arg.name] = stored.tensor(spec, symbols.declared(body.tensor_values[spec.arg.name]))
    first_values = {tensor: tensor.read() for tensor in values.values()}

    results = NodeReader(graph, symbols).read(body, values)
    outputs = [
        result
        for spec, result in zip(signature.output_specs, results, strict=True)
        if spec.user_output or spec.loss_output
    ]
    if refusal := next((output for output in outputs if isinstance(output, AxiscopeError)), None):
        raise AxiscopeError(refusal.message)
    if not (nodes := [output.read() for output in outputs if isinstance(output, Tensor)]):
        raise AxiscopeError("The model returns no tensor.")
    changed = [node.name for tensor, node in first_values.items() if tensor.read() is not node]
    changed += filter(None, (spec.changed for spec in signature.output_specs))
    result = graph.finish(nodes)
    weights = result.with_role("weight")
    made_up = [weight for weight in weights if weight in stored.made_up]
    return Program(
        result,
        stored={weight: stored.readers[weight] for weight in weights},
        dimensions=dimensions.bound,
        axis_names={(result.by_name[name], axis): dimension for (name, axis), dimension in axis_names.items()},
        diagnostics=(*notes, *graph.notes.values(), *_about(changed, made_up), *opaque_warnings(result, "PyTorch")),
        has_random_weights=bool(made_up),
    )


def _about(changed: Sequence[str], made_up: Sequence[Node]) -> Iterator[Diagnostic]:
    def listed(names: Sequence[str]) -> str:
        return f"`{names[0]}`" + f" and {len(names) - 1:,} more" * bool(names[1:])

    if changed:
        message = f"The model changes {listed(changed)} in place. Every run starts from the first values again."
        yield Diagnostic("note", "model", message)
    if made_up:
        message = (
            f"The file has no values for {listed([node.name for node in made_up])}, as on the meta device. "
            "A run uses seeded random numbers."
        )
        yield Diagnostic("note", "model", message)
