"""Links: how an op's loops run along the axes of its operands, read off its index form.

An access is a chain of steps from a loop to an index, and a cut can be carried along the chain both ways.

    access        steps                 seen in
    i             none                  elementwise ops, permute_dims, matmul, reductions
    4*i + j       Embed(stride=4)       a reshape that splits an axis (for j: stride 1, repeating)
    i + 8         Embed(offset=8)       slice, and with a negative offset concat
    i // 4        Divide(4)             a reshape that merges axes, repeated KV heads
    2*i + k - 1   Slide(stride=2)       the window of a convolution or a pool
    i % 4         Modulo(4)             the minor side of that merge
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from axiscope.ir.arithmetic import bounds, const, is_within, rewrite, terms_of, variable
from axiscope.ir.cut import Cut, Part, ceil_divide, nobody
from axiscope.ir.expression import Affine, Apply, Const, Expr, Var, checks_in, loads_in, reductions_in
from axiscope.ir.form import Form
from axiscope.ops.attention import BY_LOG_SUM_EXP, attention_of
from axiscope.sharding.pieces import scan_of


@dataclass(frozen=True)
class Embed:
    """`offset + stride * index`, plus terms too small to reach the next stride, in an axis of `total`."""

    size: int
    total: int
    stride: int
    offset: int
    repeats: bool  # larger terms lay this stretch along the axis again and again

    def forward(self, cut: Cut) -> Cut | None:
        cut = cut.scaled(self.stride)
        return cut.repeated(self.total) if self.repeats else cut.window(-self.offset, self.total - self.offset)

    def backward(self, cut: Cut) -> Cut | None:
        stretch = self.size * self.stride
        inside = cut.folded(stretch) if self.repeats else cut.window(self.offset, self.offset + stretch)
        return inside and inside.divided(self.stride)


@dataclass(frozen=True)
class Divide:
    size: int
    divisor: int

    def forward(self, cut: Cut) -> Cut | None:
        return cut.divided(self.divisor)

    def backward(self, cut: Cut) -> Cut | None:
        # Devices that shared an index can each take their own indices out of the many that it becomes.
        parts = cut.scaled(self.divisor).parts
        return Cut.of(part if part.block % 1 else part._replace(unit=1) for part in parts).window(0, self.size)


@dataclass(frozen=True)
class Modulo:
    size: int
    modulus: int

    def forward(self, cut: Cut) -> Cut | None:
        return cut.folded(self.modulus)

    def backward(self, cut: Cut) -> Cut | None:
        return cut.repeated(self.size)


@dataclass(frozen=True)
class Slide:
    """`offset + stride * index`, plus terms of up to `reach`, in an axis of `total`. Neighbours overlap."""

    size: int
    total: int
    stride: int
    offset: int
    reach: int

    def forward(self, cut: Cut) -> Cut | None:
        if not cut.is_contiguous or self.offset > 0:
            return None
        read = min(self.offset + self.stride * (self.size - 1) + self.reach + 1, self.total)
        part = Part(read, read, cut.parts[0].block * self.stride, 1, -self.offset, self.reach + 1 - self.stride)
        return Cut.of([part, nobody(self.total - read)])

    def backward(self, cut: Cut) -> Cut | None:
        if not cut.is_contiguous:
            return None
        block = ceil_divide(cut.parts[0].block, self.stride)
        holders = ceil_divide(self.total, cut.parts[0].block)
        return Cut.of([Part(self.size, self.size, max(block, ceil_divide(self.size, holders)))])


Step = Embed | Divide | Modulo | Slide


@dataclass(frozen=True, eq=False)
class Link:
    """`loop` runs along `axis` of operand number `operand`. A loop that reads several stretches has several paths."""

    loop: Var
    operand: int
    axis: int
    paths: tuple[tuple[Step, ...], ...]

    @cached_property
    def is_identity(self) -> bool:
        return self.paths == ((),)

    @cached_property
    def is_minor(self) -> bool:
        """Whether one side is a minor factor of the other, so that only a strided cut goes through."""
        return any(isinstance(step, Modulo) or (isinstance(step, Embed) and step.repeats) for step in self.paths[0])

    @cached_property
    def is_sliding(self) -> bool:
        return any(isinstance(step, Slide) for step in self.paths[0])

    def operand_cut(self, cut: Cut) -> Cut | None:
        """What each device reads of the axis when the loop has this cut."""
        read = [_carry(path, cut, forward=True) for path in self.paths]
        whole = [piece for piece in read if piece is not None]
        return None if len(whole) < len(read) else whole[0] if len(whole) == 1 else overlay(whole)

    def loop_cut(self, cut: Cut) -> Cut | None:
        """The iterations that go with each device's share of the axis. Those that do not read it go to nobody."""
        return _carry(self.paths[0], cut, forward=False)


def _carry(path: tuple[Step, ...], start: Cut, forward: bool) -> Cut | None:
    cut: Cut | None = start
    for step in path if forward else reversed(path):
        cut = cut and (step.forward(cut) if forward else step.backward(cut))
    return cut


def overlay(cuts: list[Cut]) -> Cut | None:
    """One cut from several of the same axis, if each holds only what the others leave to nobody."""
    held = sorted(((start, part) for cut in cuts for start, part in cut.located() if part.block), key=lambda x: x[0])
    merged = Cut(())
    for start, part in held:
        before = merged.window(0, start)
        if before is None or start < merged.size:
            return None
        merged = Cut.of([*before.parts, part])
    return merged.window(0, cuts[0].size)


def _path(index: Expr, loop: Var, total: int) -> tuple[Step, ...] | None:
    """The steps from `loop` to `index`, seen as a position in an axis of `total`."""
    terms, offset = terms_of(index)
    own = [(atom, stride) for atom, stride in terms if loop in atom.variables]
    if len(own) != 1 or any(factor < 0 or bounds(atom)[0] < 0 for atom, factor in terms):
        return None
    atom, stride = own[0]
    size = bounds(atom)[1] + 1
    larger = [factor for other, factor in terms if other is not atom and factor >= stride]
    smaller = sum(factor * bounds(other)[1] for other, factor in terms if factor < stride)
    if smaller >= stride or any(factor % (size * stride) for factor in larger) or (larger and offset):
        return None
    inner = _atom_path(atom, loop)
    if inner is None or (not isinstance(index, Affine) and size == total):
        return inner
    return (*inner, Embed(size, total, stride, offset, bool(larger)))


def _sliding_path(index: Expr, loop: Var, total: int, form: Form) -> tuple[Step, ...] | None:
    """For a loop of the result, along which a reduction's window moves."""
    terms, offset = terms_of(index)
    factors = dict(terms)
    stride = factors.pop(loop, 0)
    is_window = all(isinstance(atom, Var) and atom not in form.loops and factor > 0 for atom, factor in factors.items())
    reach = sum(factor * bounds(atom)[1] for atom, factor in factors.items())
    fits = loop in form.loops and is_window and reach >= stride > 0
    return (Slide(loop.extent, total, stride, offset, reach),) if fits else None


def _atom_path(atom: Expr, loop: Var) -> tuple[Step, ...] | None:
    match atom:
        case Var():
            return ()
        case Apply(function="floor_divide" | "floor_mod" as function, arguments=(inner, Const(value=int(number)))):
            low, high = bounds(inner)
            path = _path(inner, loop, high + 1) if low >= 0 and number > 0 else None
            step = Divide(high + 1, number) if function == "floor_divide" else Modulo(high + 1, number)
            return None if path is None else (*path, step)
    return None


@dataclass(frozen=True, eq=False)
class OpAxes:
    """The loops of an op that a mesh axis can split, and their links."""

    form: Form
    links: tuple[Link, ...]
    # Splitting a reduce loop leaves a partial result, to be finished by this combiner.
    combiners: dict[Var, str]
    # An indirect load is a sum over the indexed axis in which one term is not zero. These loops stand for that sum.
    lookups: dict[Var, Expr]
    # Axes that become a result axis but are also read whole, as a softmax's is. To follow their split, the
    # op takes its reductions in parts.
    passages: tuple[Link, ...]

    def along(self, operand: int, axis: int) -> list[Link]:
        return [link for link in self.links if link.operand == operand and link.axis == axis]

    @cached_property
    def joins(self) -> list[tuple[Link, Link | int]]:
        """The op's axis-graph edges: a link to the result's axis, or to another link of its reduce loop."""
        loops = self.form.loops
        return [(link, loops.index(link.loop)) for link in self.links + self.passages if link.loop in loops] + [
            (link, other)
            for position, link in enumerate(self.links)
            if link.loop in self.combiners
            for other in self.links[position + 1 :]
            if other.loop is link.loop and other.operand != link.operand
        ]

    def reach(self, operand: int, axis: int) -> range:
        """The stretch of an operand's axis that the op can read at all."""
        ends = [end for load in self.form.loads if load.operand == operand for end in bounds(load.indices[axis])]
        return range(max(min(ends), 0), min(max(ends) + 1, self.form.operands[operand].shape[axis]))

    @cached_property
    def unread(self) -> set[int]:
        return set(range(len(self.form.operands))) - {load.operand for load in self.form.loads}


def _is_lookup(form: Form, operand: int, index: Expr, size: int) -> bool:
    """Whether each result reads one position, given by data. Its holder computes the result, and the others zero."""
    if not loads_in(index):
        return False
    checks = checks_in(form.body)
    is_in_range = is_within(index, size) or (index in checks and index.children[1] is const(size))
    is_summed = form.outer_reduction is None or form.outer_reduction.combiner == "add"
    # What the others read of the operand is garbage, which must not fail a check.
    feeds_a_check = any(load.operand == operand for check in checks for load in loads_in(check))
    is_one_per_result = index.variables <= set(form.loops) and not reductions_in(index)
    return is_one_per_result and is_in_range and is_summed and not feeds_a_check


def _is_passage(form: Form, loop: Var, indices: Iterable[Expr], axis: int) -> bool:
    """Whether the result follows an operand's axis, which the op otherwise reads only by reducing all along it."""
    if scan := scan_of(form):
        return axis == scan.axis and loop is form.loops[axis]
    reduced = {each for reduction in form.reductions for each in reduction.loops if each.extent == loop.extent}
    return loop in form.loops and all(index is loop or index in reduced for index in indices)


def _is_bare(body: Expr, total: Expr) -> bool:
    """Whether attention's result is its weighted sum, or else zero."""
    match body:
        case Apply(function="select", arguments=(_, Const(value=0), rest)):
            return _is_bare(rest, total)
    return body is total


@lru_cache(maxsize=1 << 14)
def axes_of(form: Form) -> OpAxes:
    outer, loads = form.outer_reduction, form.loads
    combiners = dict.fromkeys(outer.loops, outer.combiner) if outer else {}
    scan = scan_of(form)
    combiners = {} if scan else combiners
    if attention := attention_of(form):
        # Its softmax runs along the same keys as its sum, so one split serves all three loops.
        is_bare = attention.column is form.loops[-1] and _is_bare(attention.body, attention.total)
        combiners = {attention.key: BY_LOG_SUM_EXP} if is_bare else {}
        loads = loads_in(rewrite(form.body, dict.fromkeys(attention.keys, attention.key)))
    loops = [loop for loop in (*form.loops, *combiners) if loop.extent > 1]
    accesses: dict[tuple[int, int], dict[Expr, None]] = {}
    for load in loads:
        for axis, index in enumerate(load.indices):
            accesses.setdefault((load.operand, axis), {})[index] = None
    links, lookups, passages = [], {}, []
    for (operand, axis), indices in sorted(accesses.items(), key=lambda item: item[0]):
        size = form.operands[operand].shape[axis]
        if size < 2 or 0 in form.shape:
            continue
        for loop in loops:
            found = (_path(index, loop, size) for index in indices)
            slides = (
                _sliding_path(index, loop, size, form) if path is None else path
                for index, path in zip(indices, found, strict=True)
            )
            paths = [path for path in slides if path is not None]
            if len(paths) == len(indices):
                links.append(Link(loop, operand, axis, tuple(paths)))
            elif (loop in indices or scan) and loop.extent == size and _is_passage(form, loop, indices, axis):
                passages.append(Link(loop, operand, axis, ((),)))
        index, *others = indices
        if not others and not attention and _is_lookup(form, operand, index, size):
            row = variable(f"row{operand}_{axis}", size)
            links.append(Link(row, operand, axis, ((),)))
            combiners[row], lookups[row] = "maximum" if form.body.dtype == "bool" else "add", index
    return OpAxes(form, tuple(links), combiners, lookups, tuple(passages))
