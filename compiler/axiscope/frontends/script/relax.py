"""Reads a Relax function into the graph."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.frontends.dimensions import Dimensions
from axiscope.frontends.script.blocks import Kernel
from axiscope.frontends.script.declarations import (
    LITERALS,
    TYPES,
    DeclaredObject,
    DeclaredSizes,
    DeclaredTensor,
    require_types,
)
from axiscope.frontends.script.devices import DEVICES
from axiscope.frontends.script.distributed import DISTRIBUTED
from axiscope.frontends.script.emitter import OBJECT, Emitter, leaves
from axiscope.frontends.script.evaluator import Evaluator, Symbol
from axiscope.frontends.script.indexing import INDEXING
from axiscope.frontends.script.layers import LAYERS
from axiscope.frontends.script.left_out import LeftOut, type_in_call
from axiscope.frontends.script.operators import OPERATORS
from axiscope.frontends.script.prim_func import read_prim_func
from axiscope.frontends.script.prover import Prover
from axiscope.frontends.script.signatures import ShapeValue, Table, as_tuple, convert, describe
from axiscope.frontends.script.source import Source
from axiscope.frontends.script.windows import WINDOWS
from axiscope.ir.graph import Node
from axiscope.ir.types import Array, TensorType

MAX_CALL_DEPTH = 32
# These take the emitter. The calls that need the function's reader are in `Module.calls`.
TENSOR_CALLS = Table(LITERALS | OPERATORS | INDEXING | LAYERS | WINDOWS | DISTRIBUTED | DEVICES)
SYNTAX = ("R.dataflow", "R.output", "R.func_attr", "R.Tuple", "R.Prim")


@dataclass(eq=False)
class Module:
    """What the functions of one script share."""

    source: Source
    dimensions: Dimensions
    calls: Table
    emit: Emitter = field(default_factory=Emitter)
    prover: Prover = field(default_factory=Prover)
    names: dict[str, Any] = field(default_factory=dict)
    functions: dict[str, ast.FunctionDef] = field(default_factory=dict)
    constants: Mapping[tuple[str, int], Array] = field(default_factory=dict)
    axis_names: dict[tuple[Node, int], str] = field(default_factory=dict)
    python: set[str] = field(default_factory=set)  # the functions that are plain Python, and are never read
    stand_ins: dict[LeftOut, Node] = field(default_factory=dict)
    _kernels: dict[tuple[ast.FunctionDef, tuple[TensorType | float, ...], Sequence[int]], Kernel] = field(
        default_factory=dict
    )

    def kernel(self, function: ast.FunctionDef, types: Sequence[TensorType | float], outputs: Sequence[int]) -> Kernel:
        key = function, tuple(types), outputs
        if key not in self._kernels:
            self.expand(function)
            self._kernels[key] = read_prim_func(self.source, self.names, self.prover, *key)
        return self._kernels[key]

    def stand_in(self, constant: LeftOut, type: TensorType) -> Node:
        """A weight in the place of a constant whose value is not in the script."""
        if constant not in self.stand_ins:
            self.stand_ins[constant] = self.emit.builder.parameter(f"constant{constant.number}", type, "weight")
            self.emit.named.add(self.stand_ins[constant])
        return self.stand_ins[constant]

    def expand(self, function: ast.FunctionDef) -> None:
        self.source.expand(sum(1 for _ in ast.walk(function)) + len(self.names))


class RelaxReader(Evaluator):
    """Reads the entry function, one inlined call, or the statements outside any function."""

    def __init__(self, module: Module, callers: tuple[ast.FunctionDef, ...] = (), prefix: str = "") -> None:
        super().__init__(module.source, module.names)
        self.module, self.emit, self.calls = module, module.emit, module.calls
        self._callers, self._prefix = callers, prefix
        self._input_count = 1
        self._assigned: tuple[ast.expr, ast.expr] | None = None  # the value being assigned, and its declared type

    def saved_constant(self, kind: Any, number: Any) -> Any:
        value = self.module.constants.get((kind, number)) if isinstance(kind, str) and isinstance(number, int) else None
        if value is not None:
            return self.emit.constant(value)
        if self.module.constants or not (
            self._callers and isinstance(kind, str) and kind.endswith(("Constant", "Const")) and type(number) is int
        ):
            return super().saved_constant(kind, number)
        return self.module.stand_ins.get(LeftOut(number), LeftOut(number))

    def read_entry(self, function: ast.FunctionDef) -> list[Node]:
        for statement in function.body:
            if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
                self._read_attributes(call)
        for position, (parameter, annotation) in enumerate(self.source.parameters(function)):
            self.emit.builder.span = self.source.span(parameter)
            with self.source.blaming(parameter):
                role: Literal["input", "weight"] = "input" if position < self._input_count else "weight"
                name = self.source.spelling(parameter)
                self.names[parameter.arg] = self._parameter(name, self.declaration(annotation), role)
        outputs = list(leaves(self._read_body(function)))
        if not outputs or not all(isinstance(output, Node) for output in outputs):
            raise self.source.error(function.body[-1], "The function must return a tensor or a tuple of tensors.")
        return outputs

    def _read_attributes(self, call: ast.Call) -> None:
        """Of the attributes, only `num_input` bears on what a function computes."""
        if self.source.dotted(call.func) == "R.func_attr":
            if len(call.args) != 1 or call.keywords or not isinstance(attributes := call.args[0], ast.Dict):
                raise self.source.error(call, "`R.func_attr` takes one dictionary.")
            for key, value in zip(attributes.keys, attributes.values, strict=True):
                if isinstance(key, ast.Constant) and key.value == "num_input":
                    self._input_count = convert(self.evaluate(value), [int], "`num_input`")
                    if not 0 <= self._input_count <= len(self._callers[0].args.args):
                        raise self.source.error(value, "`num_input` must be from 0 to the number of parameters.")

    def _parameter(self, name: str, declared: Any, role: Literal["input", "weight"]) -> Any:
        if isinstance(declared, tuple):
            return tuple(self._parameter(f"{name}[{index}]", item, role) for index, item in enumerate(declared))
        shape = getattr(declared, "shape", None) or ()
        self.names.update({size.id: Symbol(size.id) for size in shape if self._is_new(size)})
        if isinstance(declared, DeclaredSizes):
            if declared.shape is None and not declared.scalar:
                raise AxiscopeError('A shape parameter names its sizes, as in `R.Shape(["n"])`.')
            sizes = (self.size_of(name),) if declared.shape is None else self.resolve(shape)
            return sizes[0] if declared.scalar else ShapeValue(sizes)
        node = self.emit.name(self.emit.builder.parameter(name, self.concrete(declared), role), name)
        for axis, size in enumerate(shape):
            if symbol := self.symbol_in(size):
                self.module.axis_names[node, axis] = symbol
        return self.placed(node, declared)

    def _is_new(self, size: Any) -> bool:
        return isinstance(size, ast.Name) and size.id not in self.names

    def _read_body(self, function: ast.FunctionDef) -> Any:
        *statements, last = function.body
        self.run(statements)
        if not isinstance(last, ast.Return) or last.value is None:
            raise self.source.error(last, f"`{function.name}` must end by returning its result.")
        self._begin(last, "result")
        with self.source.blaming(last):
            result = self.tensors(self.evaluate(last.value))
            if len(self._callers) == 1:
                self._name_items(result, "result")
            if function.returns:
                self.emit.builder.span = self.source.span(function.returns)
                self.conform(result, self.declaration(function.returns), "The result")
            return result

    def _inline(self, function: ast.FunctionDef, arguments: Sequence[Any]) -> Any:
        if function in self._callers or len(self._callers) >= MAX_CALL_DEPTH:
            raise AxiscopeError(f"Calls are inlined, so they cannot recurse or go more than {MAX_CALL_DEPTH} deep.")
        parameters = self.source.parameters(function)
        if len(arguments) != len(parameters):
            raise AxiscopeError(f"`{function.name}` takes {len(parameters)} arguments, and has {len(arguments)}.")
        self.module.expand(function)
        variable, span, first = self.emit.variable, self.emit.builder.span, len(self.emit.builder.nodes)
        callee = RelaxReader(self.module, (*self._callers, function), f"{variable}.")
        declared = tuple(callee.declaration(annotation) for _, annotation in parameters)
        values = callee.conform(self.tensors(tuple(arguments)), declared, f"An argument of `{function.name}`", True)
        callee.names.update({parameter.arg: value for (parameter, _), value in zip(parameters, values, strict=True)})
        result = callee._read_body(function)
        # What the call made is the caller's to name.
        self.emit.named -= set(leaves(result)) & set(self.emit.builder.nodes[first:])
        self.emit.variable, self.emit.builder.span = variable, span
        return result

    def _begin(self, statement: ast.stmt, variable: str) -> None:
        self.emit.builder.span = self.source.span(statement)
        self.emit.variable = self._prefix + variable

    def execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                first = target.elts[0] if isinstance(target, ast.Tuple) and target.elts else target
                self._begin(statement, self.source.spelling(first) if isinstance(first, ast.Name) else "item")
                self._assigned = (value, statement.annotation) if isinstance(statement, ast.AnnAssign) else None
                self.assign(target, self._with_stand_in(self.evaluate(value), value))
                if isinstance(statement, ast.AnnAssign) and isinstance(target, ast.Name) and self._callers:
                    self.conform(self.names[target.id], self.declaration(statement.annotation), f"`{target.id}`")
            case ast.AugAssign(target=ast.Name() as target, op=op, value=value):
                self._begin(statement, self.source.spelling(target))
                self.bind(target, self.operator(op, self.evaluate(target), self.evaluate(value)))
            case ast.With(items=[ast.withitem(context_expr=ast.Call() as call, optional_vars=None)], body=body) if (
                self.source.dotted(call.func) == "R.dataflow"
            ):
                self.run(body)
            case ast.Expr(value=ast.Call() as call) if self._callers:
                self._begin(statement, "effect")
                if (name := self.source.dotted(call.func)) == "R.output":
                    self.evaluate(ast.copy_location(ast.Tuple(call.args), call))
                elif name != "R.func_attr":
                    self.evaluate(call)
            case ast.Return():
                raise AxiscopeError("`return` must be the function's last statement, outside `R.dataflow`.")
            case _:
                super().execute(statement)

    def _type_of(self, syntax: ast.expr) -> TensorType | None:
        """As the statement declares it, if this is all that it assigns."""
        declared = self._assigned and self._assigned[0] is syntax and self.declaration(self._assigned[1])
        return self.concrete(declared) if isinstance(declared, DeclaredTensor) else None

    def _with_stand_in(self, value: Any, syntax: ast.expr) -> Any:
        type = isinstance(value, LeftOut) and self._type_of(syntax)
        return self.module.stand_in(value, type) if type else value

    def bind(self, target: ast.Name, value: Any) -> None:
        if self._callers:
            name, value = self._prefix + self.source.spelling(target), self.tensors(value)
            if isinstance(value, Node):
                value = self.emit.name(value, name)
            else:
                self._name_items(value, name)
        self.names[target.id] = value

    def _name_items(self, value: Any, name: str) -> None:
        """Call the tensors that no variable holds after their place in a tuple, until one does."""
        if isinstance(value, tuple):
            for index, item in enumerate(value):
                self._name_items(item, f"{name}[{index}]")
        elif isinstance(value, Node) and value not in self.emit.named and not value.name.endswith("]"):
            self.emit.named.remove(self.emit.name(value, name))

    def tensors(self, value: Any) -> Any:
        """`value`, with its constants made nodes."""
        if type(value) is tuple:
            return tuple(map(self.tensors, value))
        return self.emit.constant(value) if isinstance(value, np.ndarray) else value

    def size_of(self, symbol: str) -> int:
        if symbol not in self.sizes and len(self._callers) == 1:
            self.sizes[symbol] = self.module.dimensions.size(symbol)
        return super().size_of(symbol)

    def call(self, name: str, syntax: ast.Call) -> Any:
        if name in TENSOR_CALLS:
            arguments = [self.evaluate(argument) for argument in syntax.args]
            keywords = self.keywords(syntax) if syntax.keywords else {}
            for position, each in enumerate(arguments):
                if isinstance(each, LeftOut):
                    type = type_in_call(name.removeprefix("R."), position, arguments, keywords, self._type_of(syntax))
                    arguments[position] = self.module.stand_in(each, type) if type else each
            return TENSOR_CALLS[name](self.emit, arguments, keywords)
        if name in TYPES:
            shape = [self.shape(argument) for argument in syntax.args[:1]]
            keywords = self.keywords(syntax, "values" if name == "R.Shape" else "shape")
            return TYPES[name](self.emit, [*shape, *map(self.evaluate, syntax.args[1:])], keywords)
        if name == "R.Tuple" and not syntax.keywords:
            items = tuple(map(self.declaration, syntax.args))
            return items[0] if len(items) == 1 and isinstance(syntax.args[0], ast.List | ast.Tuple) else items
        if name == "R.Prim":
            return DeclaredSizes(self.keywords(syntax, "value").get("value"), scalar=True)
        match syntax.func:
            case ast.Name(id=owner) | ast.Attribute(value=ast.Name(id=owner)) if owner not in self.names:
                pass
            case ast.Attribute(value=base, attr="astype"):
                arguments = [self.evaluate(argument) for argument in (base, *syntax.args)]
                return OPERATORS["R.astype"](self.emit, arguments, self.keywords(syntax))
            case ast.Name() | ast.Attribute(value=ast.Name()) if name not in self.calls and not syntax.keywords:
                function = self.function(self.evaluate(syntax.func), "R.function")
                return self._inline(function, [self.evaluate(argument) for argument in syntax.args])
        return super().call(name, syntax)

    def function(self, value: Any, kind: str) -> ast.FunctionDef:
        if not isinstance(value, ast.FunctionDef) or self.source.decorator(value) != kind:
            raise AxiscopeError(f"This needs a `@{kind}` of the module. Call a `@T.prim_func` with `R.call_tir`.")
        return value

    def compound(self, syntax: ast.expr) -> Any:
        if isinstance(syntax, ast.Attribute):
            name = self.source.dotted(syntax)
            if name in ("R.Object", "R.Any", "R.Tensor", "R.Shape"):
                return TYPES[name](self.emit, (), {})
            if name in ("R.Tuple", "T.int64", "T.int32"):
                return () if name == "R.Tuple" else DeclaredSizes(None, scalar=True)
        return super().compound(syntax)

    def attribute(self, base: Any, name: str) -> Any:
        if base is self.module:
            if name in self.module.python:
                raise AxiscopeError(
                    f"`{name}` is Python, which is never run. Call it with `R.call_py_func` to plan it."
                )
            if name not in self.module.functions:
                raise AxiscopeError(f"The module has no function `{name}`.{did_you_mean(name, self.module.functions)}")
            return self.module.functions[name]
        if isinstance(base, Node) and name in ("shape", "dtype"):
            return ShapeValue(base.type.shape) if name == "shape" else base.type.dtype
        return super().attribute(base, name)

    def operate(self, op: str, *operands: Any) -> Any:
        name = "R.mod" if op == "floor_mod" else f"R.{op}"  # as in TVM, `%` truncates on tensors
        return OPERATORS[name](self.emit, operands, {}) if name in OPERATORS else super().operate(op, *operands)

    def declaration(self, syntax: ast.expr) -> Any:
        return require_types(self.evaluate(syntax))

    def concrete(self, declared: Any) -> TensorType:
        if isinstance(declared, DeclaredObject):
            return OBJECT
        if not isinstance(declared, DeclaredTensor):
            raise AxiscopeError("This needs the type of a tensor, such as `R.Tensor`.")
        if declared.shape is None or declared.dtype is None or declared.rank not in (-1, len(declared.shape)):
            raise AxiscopeError('This type needs a shape and an element type, as in `R.Tensor(("n", 4), "float32")`.')
        return TensorType(self.resolve(declared.shape), declared.dtype).checked()

    def placed(self, node: Node, declared: Any) -> Node:
        if target := getattr(declared, "target", None):
            self.emit.locate(node, target)
        annotation = getattr(declared, "annotation", None)
        return self.emit.annotate(node, annotation) if annotation else node

    def conform(self, value: Any, declared: Any, what: str, copy: bool = False) -> Any:
        """Check a value against its declared type. With `copy`, a placement goes on a copy of the tensor."""
        self._match(value, declared)
        return self._check(value, declared, what, copy)

    def _match(self, value: Any, declared: Any) -> None:
        if isinstance(declared, tuple):
            for item, part in zip(as_tuple(value), declared, strict=False):
                self._match(item, part)
        elif isinstance(declared, DeclaredTensor) and isinstance(value, Node):
            self.match_shape(declared.shape or (), value.type.shape)
        elif isinstance(declared, DeclaredSizes) and all(isinstance(size, int) for size in as_tuple(value)):
            self.match_shape(declared.shape or (), as_tuple(value))

    def _check(self, value: Any, declared: Any, what: str, copy: bool) -> Any:
        if isinstance(declared, tuple):
            if type(value) is not tuple or len(value) != len(declared):
                raise AxiscopeError(f"{what} is declared a tuple of {len(declared)}, but it is {describe(value)}.")
            return tuple(self._check(item, part, what, copy) for item, part in zip(value, declared, strict=True))
        if isinstance(declared, DeclaredSizes):
            sizes = as_tuple(value)
            if any(isinstance(size, Node) for size in sizes) or (
                declared.shape and self.resolve(declared.shape) != sizes
            ):
                raise AxiscopeError(f"{what} does not have the sizes that are declared.")
        elif isinstance(declared, DeclaredTensor):
            shape, dtype = convert(value, [Node], what).type
            wanted = TensorType(
                shape if declared.shape is None else self.resolve(declared.shape), declared.dtype or dtype
            )
            if wanted != (shape, dtype) or declared.rank not in (-1, len(shape)):
                rank = "" if declared.rank == -1 else f" with {declared.rank} axes"
                shown = wanted.dtype if declared.shape is None else wanted
                raise AxiscopeError(f"{what} is declared {shown}{rank}, but it is {value.type}.")
            if value in self.emit.terms or value in self.emit.finished:  # TVM calls both whole, even along other axes
                return value
            return self.placed(
                self.emit("annotate_sharding", value) if copy and declared.annotation else value, declared
            )
        return value

    def opaque(self, function: str, arguments: tuple[Any, ...], declared: Any) -> Any:
        if isinstance(declared, tuple) and declared:
            return tuple(self.opaque(function, arguments, item) for item in declared)
        node = self.emit.opaque(self.concrete(declared or DeclaredObject()), function, arguments)
        return () if declared == () else self.placed(node, declared)
