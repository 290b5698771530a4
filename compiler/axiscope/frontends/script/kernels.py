"""A loop nest in the graph: as one call makes it, or as a whole program."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.blocks import Kernel
from axiscope.frontends.script.emitter import Emitter
from axiscope.frontends.script.evaluator import Size, Symbol
from axiscope.frontends.script.relax import Module, RelaxReader
from axiscope.frontends.script.signatures import convert
from axiscope.ir.graph import Node
from axiscope.ir.types import INTEGERS, TensorType


def emit_kernel(emit: Emitter, kernel: Kernel, given: Mapping[int, Any], function: str, prefix: str) -> list[Node]:
    """Its outputs. Each buffer that it fills becomes a tensor, which is called after it."""
    values = dict(given)
    for block in kernel.blocks:
        operands = [values[value] for value in block.operands]
        values[block.result] = emit.builder.loop_nest(block.form, operands, prefix + block.name, function)
    return [values[value] for value in kernel.outputs]


class _Parameters(RelaxReader):
    """Reads what a nest declares of its parameters, where no call says what they are."""

    def __init__(self, module: Module, function: ast.FunctionDef, is_entry: bool) -> None:
        super().__init__(module, (function,) if is_entry else ())
        self.parameters = module.source.parameters(function)
        self.buffer_names: dict[str, ast.arg | ast.Name] = {
            parameter.arg: parameter for parameter, _ in self.parameters
        }
        self.shapes: dict[int, tuple[Size, ...]] = {}
        self._matches: dict[str, ast.Call] = {}
        for statement in function.body:
            match statement:
                case ast.Assign(targets=[ast.Name() as target], value=ast.Call(args=[ast.Name(id=handle), *_]) as call):
                    if self.source.called(call) == "T.match_buffer":
                        self._matches[handle], self.buffer_names[handle] = call, target
            self.declare_symbols(statement)

    def type_of(self, position: int) -> TensorType | int:
        parameter, annotation = self.parameters[position]
        if isinstance(annotation, ast.Subscript) and isinstance(annotation.slice, ast.Tuple):  # T.Buffer[(4,), "int8"]
            annotation = ast.copy_location(ast.Call(annotation.value, annotation.slice.elts, []), annotation)
        if self.source.dotted(annotation).removeprefix("T.") in INTEGERS:
            return self.size_of(parameter.arg)
        call = self._matches.get(parameter.arg, annotation)
        if not isinstance(call, ast.Call) or self.source.called(call) not in ("T.Buffer", "T.match_buffer"):
            raise AxiscopeError(f"`{parameter.arg}` must be a buffer with a shape, or a whole number that is a size.")
        given = dict(zip(("shape", "dtype"), call.args[parameter.arg in self._matches :], strict=False))
        given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        if "shape" not in given:
            raise AxiscopeError(f"The buffer `{parameter.arg}` needs a shape.")
        for part in ast.walk(given["shape"]):
            if isinstance(part, ast.Name) and part.id not in ("T", "min", "max"):
                self.names.setdefault(part.id, Symbol(part.id))
        self.shapes[position] = self.shape(given["shape"]) or ()
        dtype = convert(self.evaluate(given["dtype"]), [str], "An element type") if "dtype" in given else "float32"
        return TensorType(self.resolve(self.shapes[position]), dtype).checked()


def declared_type(module: Module, function: ast.FunctionDef, position: int) -> TensorType | int | None:
    """Of a nest's parameter, if the nest gives it with no symbolic size."""
    reader = _Parameters(module, function, is_entry=False)
    with suppress(AxiscopeError):
        return reader.type_of(position) if position < len(reader.parameters) else None
    return None


def read_alone(module: Module, function: ast.FunctionDef) -> list[Node]:
    """A nest as the program. The buffers that it stores to are the outputs, and the others its input and weights."""
    reader, emit, source = _Parameters(module, function, is_entry=True), module.emit, module.source
    targets = (
        part.value for part in ast.walk(function) if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store)
    )
    stored = {target.id for target in targets if isinstance(target, ast.Name)}
    types, given, outputs = list[TensorType | float](), dict[int, Node](), list[int]()
    for position, (parameter, _) in enumerate(reader.parameters):
        emit.builder.span, buffer = source.span(parameter), reader.buffer_names[parameter.arg]
        with source.blaming(parameter):
            types.append(type := reader.type_of(position))
        if (buffer.id if isinstance(buffer, ast.Name) else buffer.arg) in stored:
            outputs.append(position)
        elif isinstance(type, TensorType):
            given[position] = emit.builder.parameter(source.spelling(buffer), type, "weight" if given else "input")
            symbols = enumerate(map(reader.symbol_in, reader.shapes[position]))
            module.axis_names |= {(given[position], axis): symbol for axis, symbol in symbols if symbol}
    if not outputs:
        raise AxiscopeError(f"`{function.name}` stores to none of its parameters, so it has no result.")
    emit.builder.span = source.span(function)
    kernel = module.kernel(function, types, tuple(outputs))
    # Only the last value of a buffer gets its plain name.
    last = {block.name: block for block in kernel.blocks}
    blocks = [
        block if last[block.name] is block else block._replace(name=f"{block.name}.before") for block in kernel.blocks
    ]
    return emit_kernel(emit, kernel._replace(blocks=blocks), given, function.name, "")
