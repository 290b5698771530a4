"""Turns the stores of a loop nest into index forms, one for each version of a buffer that is read or returned.

A form says what each element *is*, so a store is inverted: `out[i + 4] = f(i)` becomes `f(i0 - 4)` where
`4 <= i0`, and the buffer's earlier value elsewhere. Loops that do not move the store must be a reduction.
Each store is taken to finish before the next begins, and `_check_order` proves that this changes nothing.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.nests import Buffer, Nest, Write, invert
from axiscope.frontends.script.prover import Prover, is_static
from axiscope.frontends.script.updates import accumulate, find_update
from axiscope.ir.arithmetic import call, checked, const, flatten, rewrite, select, subtract, variable, within
from axiscope.ir.conditions import FALSE, TRUE, both, conjuncts, negation
from axiscope.ir.expression import Apply, Const, Expr, Load, Var, checks_in, loads_in, reductions_in, walk
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import Shape, TensorType

MAX_DEPTH = 150


class Block(NamedTuple):
    """Values are numbered: the function's arguments first, and then the results of its blocks."""

    name: str
    form: Form
    operands: tuple[int, ...]
    result: int


class Kernel(NamedTuple):
    blocks: list[Block]
    outputs: list[int]


@dataclass
class _Contents:
    """A buffer after the stores so far. `body` and `written` are expressions of `spatial_loops(shape)`."""

    private: tuple[Var, ...]  # loops each of whose steps has its own copy, along new axes in front
    shape: Shape
    body: Expr
    written: Expr
    value: int | None = None  # the value that holds `body`, once there is one
    stores: list[Write] = field(default_factory=list)


class _Target(NamedTuple):
    """Where a store lands. `steps` gives the loops that move it, and `reaches` the elements that it can reach."""

    steps: dict[Var, Expr]
    reaches: Expr


def assemble(nest: Nest, prover: Prover, argument_count: int) -> Kernel:
    return _Assembler(nest, prover, argument_count).run()


class _Assembler:
    def __init__(self, nest: Nest, prover: Prover, argument_count: int) -> None:
        self._nest, self._prover, self._argument_count = nest, prover, argument_count
        self._blocks: list[Block] = []
        self._types = {buffer.argument: buffer.type for buffer in nest.buffers}
        self._targets: dict[Write, _Target] = {}
        self._fresh = (f"r{number}" for number in itertools.count())
        self._uses: dict[Buffer, list[tuple[Write, Load | None]]] = {buffer: [] for buffer in nest.buffers}
        for store in nest.stores:
            self._uses[store.buffer].append((store, None))
            for load in self._loads(store):
                self._uses[nest.reads[load.operand].buffer].append((store, load))
        self._contents = {buffer: self._empty(buffer) for buffer in nest.buffers}

    def run(self) -> Kernel:
        for store in self._nest.stores:
            try:
                self._apply(store)
            except AxiscopeError as error:
                raise AxiscopeError(error.message, *store.span) from None
        self._check_order()
        outputs = []
        for buffer, contents in self._contents.items():
            if buffer.argument is not None and not buffer.is_input:
                if contents.written is not TRUE:
                    span = contents.stores[-1].span if contents.stores else buffer.span
                    raise AxiscopeError(f"The output `{buffer.name}` may not be written in full.", *span)
                outputs.append(self._value_of(buffer))
            elif contents.stores and not buffer.is_local:
                self._value_of(buffer)
        return Kernel(self._blocks, outputs)

    def _loads(self, store: Write) -> list[Load]:
        parts = [part for root in (store.value, store.guard) for part in walk(root)]
        self._prover.spend(len(parts))
        return list(dict.fromkeys(part for part in parts if isinstance(part, Load)))

    def _empty(self, buffer: Buffer) -> _Contents:
        """A temporary that is used only inside some outer loops, and not indexed by them, is each step's own."""
        private: list[Var] = []
        if buffer.argument is None and (uses := self._uses[buffer]):
            moving = {loop for store, load in uses for index in (load or store).indices for loop in index.variables}
            moving.update(*(store.first_step_of for store, _ in uses))
            nests = [self._nest.reads[load.operand].loops if load else store.loops for store, load in uses]
            for loops in zip(*nests, strict=False):
                if len(set(loops)) > 1 or loops[0] in moving:
                    break
                private.append(loops[0])
        shape = (*(loop.extent for loop in private), *buffer.type.shape)
        written = TRUE if buffer.is_input or 0 in shape else FALSE
        value = buffer.argument if buffer.is_input else None
        return _Contents(tuple(private), shape, const(0, buffer.type.dtype), written, value)

    def _at(self, buffer: Buffer, expression: Expr, indices: tuple[Expr, ...]) -> Expr:
        """An expression of a buffer's elements, at one of them. `indices` are as the script gives them."""
        contents = self._contents[buffer]
        self._prover.spend(sum(1 for _ in walk(expression)))
        return rewrite(expression, dict(zip(spatial_loops(contents.shape), contents.private + indices, strict=True)))

    def _target(self, store: Write) -> _Target:
        contents = self._contents[store.buffer]
        indices, position = contents.private + store.indices, spatial_loops(contents.shape)
        steps = invert(indices, position)
        if any(not index.variables <= steps.keys() for index in indices):
            raise AxiscopeError(
                f"Several steps of these loops may store to one element of `{store.buffer.name}`, in a pattern "
                "that is not a reduction. Give each axis of the result its own loop."
            )
        conditions = [within([step], (loop.extent,)) for loop, step in steps.items()]
        for index, wanted in zip(indices, position, strict=True):
            miss = subtract(rewrite(index, steps), wanted)
            conditions += [] if miss is const(0) else [call("equal", miss, 0)]
        for part in conjuncts(store.guard):
            conditions += [rewrite(part, steps)] if is_static(part) and part.variables <= steps.keys() else []
        return _Target(steps, both(*(x for x in conjuncts(both(*conditions)) if not self._prover.implies(TRUE, x))))

    def _apply(self, store: Write) -> None:
        buffer, contents = store.buffer, self._contents[store.buffer]
        steps, reaches = self._targets[store] = self._target(store)
        repeats = [loop for loop in store.loops if loop not in steps and loop not in store.first_step_of]
        own = self._check_reads(store, reaches)
        update = find_update(store.value, own) if own and repeats else None
        value = update.term if update else store.value
        guards = [part for part in conjuncts(store.guard) if not (is_static(part) and part.variables <= steps.keys())]
        inner = both(*(part for part in guards if not part.variables.isdisjoint(repeats)))
        outer = both(*(part for part in guards if part.variables.isdisjoint(repeats)))
        if repeats and any(own in loads_in(part) for part in (value, inner, outer)):
            raise AxiscopeError(
                f"Each step uses the `{buffer.name}` that the last one left, and this is not a sum, a product, a "
                "maximum, a minimum or a bitwise reduction. Other loop-carried dependences are not supported."
            )
        if not update and (inner is not TRUE or not value.variables.isdisjoint(repeats)):
            raise AxiscopeError(f"A loop that does not index `{buffer.name}` overwrites it at every step.")
        loops = {loop: variable(next(self._fresh), loop.extent) for loop in repeats}
        value, inner, outer = (self._resolve(part, steps | loops, reaches) for part in (value, inner, outer))
        if update:
            value = accumulate(update.combiner, contents.body, list(loops.values()), inner, value)
        condition = both(reaches, outer)
        contents.body = value if contents.written is FALSE else select(condition, value, contents.body)
        contents.value = None
        contents.stores.append(store)
        if contents.written is not TRUE:
            written = condition if contents.written is FALSE else call("or", contents.written, condition)
            contents.written = TRUE if self._prover.implies(TRUE, written) else written

    def _check_reads(self, store: Write, reaches: Expr) -> Load | None:
        """Refuse reads of what is not there yet. Gives the load of the very element that is stored, if any."""
        own = None
        for load in self._loads(store):
            buffer, stores, loops = self._nest.reads[load.operand]
            contents, guards = self._contents[buffer], self._nest.guards.get(load, [store.guard])
            if stores != len(contents.stores):
                raise AxiscopeError(f"This uses a value that was read from `{buffer.name}` before a store changed it.")
            if buffer is store.buffer and load.indices == store.indices and loops == store.loops:
                own = load
            elif buffer is store.buffer:
                apart = negation(self._at(buffer, reaches, load.indices))
                if not all(self._prover.implies(guard, apart) for guard in guards):
                    raise AxiscopeError(
                        f"This reads elements of `{buffer.name}` that other steps of the same loop write. "
                        "Loop-carried dependences are not supported."
                    )
            if contents.written is not TRUE:
                written = self._at(buffer, contents.written, load.indices)
                if not all(self._prover.implies(self._resolve(guard, {}, TRUE), written) for guard in guards):
                    raise AxiscopeError(
                        f"This may read an element of `{buffer.name}` that has not been written. "
                        "A reduction needs `T.init()` or a store before its loop."
                    )
        return own

    def _resolve(self, expression: Expr, steps: dict[Var, Expr], reaches: Expr) -> Expr:
        """`expression` with its loops replaced, and with loads of values in place of loads of buffers."""

        def load(old: Load, indices: tuple[Expr, ...]) -> Expr:
            buffer = self._nest.reads[old.operand].buffer
            contents = self._contents[buffer]
            indices = (*(steps.get(loop, loop) for loop in contents.private), *_checked_only(indices, reaches))
            # Outside the buffer, its run-time checks could fail on elements that do not exist.
            if buffer.is_local and (within(indices, contents.shape) is TRUE or not checks_in(contents.body)):
                self._prover.spend(sum(1 for _ in walk(contents.body)))
                return rewrite(contents.body, dict(zip(spatial_loops(contents.shape), indices, strict=True)))
            return Load(old.dtype, self._value_of(buffer), indices)

        return rewrite(expression, steps, load)

    def _value_of(self, buffer: Buffer) -> int:
        """Make a block of what the buffer holds, unless there is one."""
        contents = self._contents[buffer]
        if contents.value is None:
            depths: dict[Expr, int] = {}
            for part in walk(contents.body):
                depths[part] = 1 + max((depths[child] for child in part.children), default=0)
            if depths[contents.body] > MAX_DEPTH:
                raise AxiscopeError(f"The value of `{buffer.name}` is more than {MAX_DEPTH} operations deep.")
            operands = sorted({load.operand for load in loads_in(contents.body)})
            loops = dict.fromkeys(loop for reduction in reductions_in(contents.body) for loop in reduction.loops)
            names = {loop: variable(f"k{number}", loop.extent) for number, loop in enumerate(loops)}
            body = rewrite(contents.body, names, lambda old, at: Load(old.dtype, operands.index(old.operand), at))
            form = Form(tuple(self._types[operand] for operand in operands), contents.shape, body)
            contents.value = self._argument_count + len(self._blocks)
            contents.body = Load(body.dtype, contents.value, tuple(subtract(loop, 0) for loop in form.loops))
            self._types[contents.value] = TensorType(contents.shape, body.dtype).checked()
            self._blocks.append(Block(buffer.name, form, tuple(operands), contents.value))
        return contents.value

    def _check_order(self) -> None:
        """Where two statements share loops and a buffer, the first must be done with an element before the second."""
        order = {store: position for position, store in enumerate(self._nest.stores)}
        for buffer, writer, other, load in self._meetings():
            shared = [loop for loop in writer.loops if loop in other.loops]
            steps, reaches = self._targets[writer]
            indices, is_earlier = (load or other).indices, order[writer] < order[other]
            # The writer may be at any step of a loop that does not move it, so take the worst.
            late = [loop for loop in shared if is_earlier and loop not in writer.first_step_of]
            worst = {loop: const(loop.extent - 1 if loop in late else 0) for loop in shared}
            written_at = [self._at(buffer, steps[loop], indices) if loop in steps else worst[loop] for loop in shared]
            used_at = [const(0) if loop in other.first_step_of else loop for loop in shared]
            times = [flatten(at, tuple(loop.extent for loop in shared)) for at in (written_at, used_at)]
            in_order = call("less_equal", *(times if is_earlier else reversed(times)))
            guards = self._nest.guards.get(load, [other.guard]) if load else [other.guard]
            meets = self._at(buffer, reaches, indices)
            if not all(self._prover.implies(both(guard, meets), in_order) for guard in guards):
                first, second = sorted((writer.span, other.span))
                raise AxiscopeError(
                    f"This and line {first.line} use `{buffer.name}` in one loop, and the order of their steps "
                    "matters. Give each its own loop; with `T.init`, mark each summed axis as a reduction.",
                    *second,
                )

    def _meetings(self) -> Iterator[tuple[Buffer, Write, Write, Load | None]]:
        """Each store, with each other statement in its loops that stores to its buffer or loads from it."""
        for buffer, uses in self._uses.items():
            for writer in self._contents[buffer].stores:
                self._prover.spend(len(uses) // 16)
                for other, load in uses:
                    if other is not writer and writer.loops and other.loops[:1] == writer.loops[:1]:
                        yield buffer, writer, other, load


def _checked_only(indices: tuple[Expr, ...], condition: Expr) -> Iterator[Expr]:
    """The indices, with their run-time checks made only where `condition` holds."""
    for index in indices:
        match index:
            case Apply(function="checked", arguments=(inner, Const(value=int(size)))):
                yield checked(select(condition, inner, const(0)), size)
            case _:
                yield index
