"""Reads the statements of a `T.prim_func`, for the shapes of one call, into a flat list of stores.

What a nest declares about itself (`T.reads`, `T.writes`, the extents and kinds of its axes) is not trusted.
"""

import ast
import itertools
from collections import ChainMap
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.blocks import Kernel, assemble
from axiscope.frontends.script.evaluator import Size
from axiscope.frontends.script.intrinsics import FUNCTIONS
from axiscope.frontends.script.nests import Buffer, Write, invert
from axiscope.frontends.script.prover import Prover, is_static
from axiscope.frontends.script.scalars import SELECTS, ScalarReader, cast, scalar, to_index
from axiscope.frontends.script.signatures import Table, as_tuple, convert, describe
from axiscope.frontends.script.source import Source
from axiscope.ir.arithmetic import affine, bounds, call, const, floor_divide, rewrite, subtract, variable
from axiscope.ir.conditions import FALSE, both, conjuncts, negation
from axiscope.ir.expression import INDEX, Expr, Var
from axiscope.ir.graph import Span
from axiscope.ir.types import DTYPES, FLOATS, MAX_ELEMENTS, TensorType

MAX_LOOPS = 32

RANGES = Table()  # these give the `(start, stop, step)` of each loop
DECLARATIONS = Table()  # these are assigned to names
_HINTS = ("T.reads", "T.writes", "T.func_attr", "T.block_attr", "T.sblock_attr")
_BLOCKS = ("T.block", "T.sblock")


@dataclass
class _Block:
    """The stores before it, and for each of its reduction axes, how far it is from its first value."""

    stores_before: int
    reduced: list[Expr] = field(default_factory=list)


def read_prim_func(
    source: Source,
    names: Mapping[str, Any],
    prover: Prover,
    function: ast.FunctionDef,
    arguments: Sequence[TensorType | float],
    outputs: Container[int],
) -> Kernel:
    """The blocks that `function` computes. It fills the tensors at the positions `outputs`."""
    reader = NestReader(source, names, prover)
    reader.read(function, arguments, outputs)
    with source.blaming(function):
        return assemble(reader.nest, prover, len(arguments))


class NestReader(ScalarReader):
    calls = FUNCTIONS

    def read(self, function: ast.FunctionDef, arguments: Sequence[TensorType | float], outputs: Container[int]) -> None:
        self.names = self._scopes = ChainMap[str, Any]({}, dict(self.names))
        self.block: _Block | None = None
        self.span = self.source.span(function)
        self.starts: dict[Expr, Expr] = {}  # the first value of each loop variable
        self._declared: list[tuple[Buffer, tuple[Size, ...], str, Span]] = []
        self._first_step_of = frozenset[Var]()
        self._counter = itertools.count()
        parameters = self.source.parameters(function)
        if len(parameters) != len(arguments):
            counts = f"{len(parameters)} parameters, and this call gives it {len(arguments)}, outputs included"
            raise AxiscopeError(f"`{function.name}` has {counts}.")
        for position, ((parameter, annotation), argument) in enumerate(zip(parameters, arguments, strict=True)):
            self.span = self.source.span(parameter)
            with self.source.blaming(parameter):
                self._bind_parameter(parameter, annotation, argument, position, position not in outputs)
        try:
            self.run(function.body)
        except AxiscopeError:
            self._check_buffers(bound_only=True)  # a wrong argument explains more than what follows from it
            raise
        self._check_buffers(bound_only=False)

    def _bind_parameter(
        self, parameter: ast.arg, annotation: ast.expr, argument: TensorType | float, position: int, is_input: bool
    ) -> None:
        name = parameter.arg
        if isinstance(annotation, ast.Subscript) and isinstance(annotation.slice, ast.Tuple):  # T.Buffer[(4,), "int8"]
            annotation = ast.copy_location(ast.Call(annotation.value, annotation.slice.elts, []), annotation)
        kind = self.source.called(annotation) or self.source.dotted(annotation)
        dtype = kind.removeprefix("T.")
        if isinstance(argument, TensorType) and kind in ("T.Buffer", "T.handle"):
            buffer = self.names[name] = Buffer(self.source.spelling(parameter), argument, self.span, position, is_input)
            self.nest.buffers.append(buffer)
            if kind == "T.Buffer" and isinstance(annotation, ast.Call):
                shape = [self.shape(part) for part in annotation.args[:1]]
                others = [self.evaluate(part) for part in annotation.args[1:]]
                DECLARATIONS["T.match_buffer"](self, [buffer, *shape, *others], self.keywords(annotation, "shape"))
        elif not isinstance(argument, TensorType) and dtype in DTYPES:
            self.names[name] = const(argument, dtype) if dtype in FLOATS else convert(argument, [int], f"`{name}`")
            if dtype not in FLOATS and self.sizes.setdefault(name, int(argument)) != argument:
                raise AxiscopeError(f"`{name}` is given as {argument}, but a buffer has it as {self.sizes[name]}.")
        else:
            given = f"a tensor of {argument}" if isinstance(argument, TensorType) else "a number"
            raise AxiscopeError(f"The call gives `{name}` {given}, which does not fit its type.")

    def declare(self, buffer: Buffer, shape: tuple[Size, ...], dtype: str) -> None:
        self.match_shape(shape, buffer.type.shape)
        self._declared.append((buffer, shape, dtype, self.span))

    def _check_buffers(self, bound_only: bool) -> None:
        """This waits until the end, since a later buffer may be the one that binds a symbol."""
        for buffer, shape, dtype, span in self._declared:
            try:
                declared = TensorType(self.resolve(shape), dtype)
            except AxiscopeError:
                if bound_only:
                    continue
                raise
            if declared != buffer.type:
                raise AxiscopeError(f"`{buffer.name}` is declared {declared}, but the call gives {buffer.type}.", *span)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer = self.loops, self.guard, self.block, self._first_step_of
        scopes = self._scopes.maps
        self._scopes.maps = [{}, *scopes]
        try:
            yield
        finally:
            self._scopes.maps = scopes
            self.loops, self.guard, self.block, self._first_step_of = outer

    def execute(self, statement: ast.stmt) -> None:
        self.span = self.source.span(statement)
        match statement:
            case ast.Assign(targets=[ast.Subscript() as target], value=value):
                self._store(target, self.evaluate(value))
            case ast.AugAssign(target=ast.Subscript() as target, op=op, value=value):
                self._store(target, self.operator(op, self.evaluate(target), self.evaluate(value)))
            case ast.Assign(targets=[target], value=ast.Call() as value) if self.source.called(value) in DECLARATIONS:
                self.assign(target, self._declaration(target, value))
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target=target, value=ast.expr() as value):
                self._let(target, self.evaluate(value), getattr(statement, "annotation", None))
            case ast.For(target=target, iter=ast.Call() as header, body=body, orelse=[]):
                with self._scope():
                    self._loop(target, header)
                    self.run(body)
            case ast.If(test=test, body=body, orelse=otherwise):
                condition = self.condition(test)
                for guard, branch in ((condition, body), (negation(condition), otherwise)):
                    with self._scope(), self.assuming(guard):
                        self._assume_first_step(self._started(guard))
                        self.run(branch)
            case ast.With(items=[ast.withitem(context_expr=header, optional_vars=None)], body=body):
                with self._scope():
                    self._enter(self.source.called(header))
                    self.run(body)
            case ast.Expr(value=ast.Call(args=[argument], keywords=[]) as value) if (
                self.source.called(value) == "T.where"
            ):
                self._current_block("T.where", at_top=True)
                self.guard = both(self.guard, self.condition(argument))
            case ast.Expr(value=ast.Call(args=[ast.Constant()]) as value) if self.source.called(value) == "T.evaluate":
                pass
            case ast.Expr(value=value):
                if self.source.called(value) not in _HINTS:
                    raise AxiscopeError(f"This gives {describe(self.evaluate(value))}, which nothing uses.")
            case _:
                super().execute(statement)

    def _declaration(self, target: ast.expr, syntax: ast.Call) -> Any:
        name = self.source.called(syntax)
        at = 1 if name == "T.match_buffer" else 0 if name.endswith("_buffer") else None
        arguments = [self.shape(part) if n == at else self.evaluate(part) for n, part in enumerate(syntax.args)]
        value = DECLARATIONS[name](self, arguments, self.keywords(syntax, "shape"))
        if isinstance(value, Buffer) and isinstance(target, ast.Name):
            value.name = self.source.spelling(target)
        return value

    def _let(self, target: ast.expr, value: Any, annotation: ast.expr | None) -> None:
        for part in ast.walk(target):
            if isinstance(part, ast.Name) and any(part.id in scope for scope in self._scopes.maps[1:-1]):
                raise AxiscopeError(f"`{part.id}` is set outside this scope and cannot change. Use a buffer instead.")
        if isinstance(annotation, ast.Subscript) and self.source.dotted(annotation.value) == "T.let":
            annotation = annotation.slice
        dtype = self.source.dotted(annotation).removeprefix("T.") if annotation else "let"
        # Loop variables are all int64 here, so an index that is declared int32 stays as it is.
        if dtype != "let" and not (dtype == "int32" and scalar(value).dtype == INDEX and is_static(scalar(value))):
            value = cast(scalar(value), dtype)
        self.assign(target, value)

    def _loop(self, target: ast.expr, header: ast.Call) -> None:
        if (name := self.source.called(header)) not in RANGES:
            self.evaluate(header)
            raise AxiscopeError("A loop runs over `range`, `T.serial` or `T.grid`.")
        values = []
        for start, stop, step in RANGES[name](self, [self.evaluate(x) for x in header.args], self.keywords(header)):
            distance = affine([(stop, 1 if step > 0 else -1), (start, -1 if step > 0 else 1)], abs(step) - 1)
            count = floor_divide(distance, abs(step))
            if not is_static(count) or not is_static(start):
                raise AxiscopeError("The bounds of a loop cannot come from data.")
            if (extent := bounds(count)[1]) > MAX_ELEMENTS or len(self.loops) >= MAX_LOOPS:
                raise AxiscopeError(f"A nest has at most {MAX_LOOPS} loops, of at most 2^48 steps each.")
            loop: Expr = const(0)
            if extent > 1:
                self.loops += (variable(f"loop{next(self._counter)}", extent),)
                loop = self.loops[-1]
            self.guard = both(self.guard, call("less", loop, count))
            values.append(affine([(start, 1), (loop, step)]))
            self.starts[values[-1]] = start
        self.assign(target, values[0] if len(values) == 1 else tuple(values))

    def _current_block(self, what: str, at_top: bool = False) -> _Block:
        if self.block is None or (at_top and len(self.nest.stores) > self.block.stores_before):
            raise AxiscopeError(f"`{what}` belongs at the top of a `T.sblock`.")
        return self.block

    def reduce_axis(self, value: Expr, first: Expr) -> None:
        self._current_block("T.axis").reduced.append(subtract(value, first))

    def _enter(self, name: str) -> None:
        if name in _BLOCKS:
            self.block = _Block(len(self.nest.stores))
            return
        if name != "T.init":
            raise AxiscopeError("In a loop nest, `with` opens `T.sblock`, `T.block` or `T.init`.")
        # `T.init` runs where every reduction axis has its first value, which must be the loops' first step.
        axes = self._current_block(name, at_top=True).reduced
        zeros = {loop: const(0) for axis in axes for loop in axis.variables}
        at_start = all(bounds(rewrite(axis, zeros)) == (0, 0) for axis in axes)
        if not at_start or invert(axes, axes).keys() != zeros.keys():
            raise AxiscopeError("`T.init` needs reduction axes that start at 0 and have loops of their own.")
        self._assume_first_step(list(zeros))

    def _started(self, guard: Expr) -> list[Var]:
        """The loops that `guard` holds at their first step, as `if k == 0` does in place of `T.init`."""
        return [loop for loop in self.loops if call("equal", loop, 0) in conjuncts(guard)]

    def _assume_first_step(self, loops: Sequence[Var]) -> None:
        if zeros := {loop: const(0) for loop in loops}:
            self.prover.spend(len(self.names))
            # In a scope of their own, so that they still count as set outside the statements to come.
            self.names.update({key: _substitute(value, zeros) for key, value in self.names.items()})
            self._scopes.maps.insert(0, {})
            facts = [rewrite(fact, zeros) for fact in conjuncts(self.guard)]
            self.guard = both(*(fact for fact in facts if fact is not call("equal", 0, 0)))
            self._first_step_of = self._first_step_of.union(loops)

    def _store(self, target: ast.Subscript, value: Any) -> None:
        buffer = self.evaluate(target.value)
        if not isinstance(buffer, Buffer):
            raise AxiscopeError(f"Only a buffer can be stored to, not {describe(buffer)}.")
        if buffer.is_input:
            raise AxiscopeError(f"`{buffer.name}` is an input, and `R.call_tir` must leave its inputs as they are.")
        indices = self.access(buffer, self.evaluate(target.slice), "write")
        if not all(map(is_static, indices)):
            raise AxiscopeError("A store at a position that comes from data (a scatter) is not supported.")
        if FALSE not in conjuncts(self.guard):
            element = cast(scalar(value), buffer.type.dtype)
            store = Write(buffer, indices, element, self.guard, self.loops, self._first_step_of, self.span)
            self.nest.stores.append(store)
            buffer.stores += 1


def _substitute(value: Any, replacements: Mapping[Var, Expr]) -> Any:
    if isinstance(value, tuple):
        return tuple(_substitute(item, replacements) for item in value)
    return rewrite(value, replacements) if isinstance(value, Expr) else value


_Ranges = list[tuple[Expr, Expr, int]]


# How a loop is scheduled does not change what it computes, so `thread` and `annotations` have no effect.
@RANGES.define("T.serial", "T.parallel", "T.vectorized", "T.unroll", "T.thread_binding")
def _serial(
    _: NestReader, start: Any, stop: Any = None, thread: str = "", *, annotations: Any = None, step: int = 1
) -> _Ranges:
    if step == 0:
        raise AxiscopeError("A loop's step cannot be zero.")
    ends = (0, start) if stop is None or isinstance(stop, str) else (start, stop)
    return [(to_index(ends[0]), to_index(ends[1]), step)]


@RANGES.define("range")
def _range(reader: NestReader, start: Any, stop: Any = None, step: int = 1) -> _Ranges:
    return _serial(reader, start, None if stop is None else to_index(stop), step=step)


@RANGES.define("T.grid")
def _grid(_: NestReader, *extents: Any) -> _Ranges:
    return [(const(0), to_index(extent), 1) for extent in extents]


@DECLARATIONS.define("T.match_buffer")
def _match_buffer(
    reader: NestReader,
    param: Any,
    shape: Any,
    dtype: str = "float32",
    *,
    scope: str = "global",
    align: int = -1,
    offset_factor: int = 0,
) -> Buffer:
    if not isinstance(param, Buffer) or shape is None:
        raise AxiscopeError("`T.match_buffer` takes a whole parameter and its shape.")
    reader.declare(param, shape, dtype)
    return param


@DECLARATIONS.define("T.alloc_buffer", "T.sblock_alloc_buffer", "T.decl_buffer")
def _alloc_buffer(
    reader: NestReader, shape: Any, dtype: str = "float32", *, scope: str = "global", align: int = -1
) -> Buffer:
    type = TensorType(reader.resolve(convert(shape, [tuple], "The shape")), dtype).checked()
    reader.nest.buffers.append(Buffer("temporary", type, reader.span, is_local=scope == "local"))
    return reader.nest.buffers[-1]


@DECLARATIONS.define("T.axis.remap")
def _remap(reader: NestReader, kinds: str, bindings: Any, dtype: str = "int32") -> Any:
    values = [to_index(value) for value in as_tuple(bindings)]
    if len(kinds) != len(values) or set(kinds) - set("SR"):
        raise AxiscopeError("`T.axis.remap` takes one letter, S or R, for each loop.")
    for kind, value in zip(kinds, values, strict=True):
        if kind == "R":
            reader.reduce_axis(value, reader.starts.get(value, const(0)))
    return values[0] if len(values) == 1 else tuple(values)


@DECLARATIONS.define("T.axis.spatial", "T.axis.S", "T.axis.opaque", "T.axis.scan")
def _spatial(_: NestReader, dom: Any, binding: Any, dtype: str = "int32") -> Expr:
    return to_index(binding)


@DECLARATIONS.define("T.axis.reduce", "T.axis.R")
def _reduce(reader: NestReader, dom: Any, binding: Any, dtype: str = "int32") -> Expr:
    reader.reduce_axis(to_index(binding), to_index(dom[0] if isinstance(dom, tuple) and dom else 0))
    return to_index(binding)


KNOWN_CALLS = (
    *(*FUNCTIONS, *SELECTS, *RANGES, *DECLARATIONS, *_HINTS, *_BLOCKS),
    *("T.Buffer", "T.handle", "T.init", "T.where", "T.evaluate"),
)
