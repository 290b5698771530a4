"""Prints an index form as a `T.prim_func`.

A nested reduction becomes a buffer of scope "local", which the script reader folds back into the form.
"""

import math
from collections import Counter
from collections.abc import Sequence

from axiscope.ir.arithmetic import const, identity_of, rewrite, within
from axiscope.ir.conditions import TRUE, both, evidently_implies, is_checked, negation
from axiscope.ir.expression import INDEX, Affine, Apply, Const, Expr, Load, Reduce, Var, loads_in, reductions_in
from axiscope.ir.form import Form
from axiscope.ir.types import FLOATS, TensorType

# A subexpression with more terms than this gets a name if it is used twice.
_MOST_REPEATED = 10
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _ATOM = range(8)
_INFIX = {
    "or": ("or", _OR),
    "and": ("and", _AND),
    "less": ("<", _COMPARISON),
    "less_equal": ("<=", _COMPARISON),
    "equal": ("==", _COMPARISON),
    "not_equal": ("!=", _COMPARISON),
    "add": ("+", _SUM),
    "subtract": ("-", _SUM),
    "multiply": ("*", _PRODUCT),
    "divide": ("/", _PRODUCT),
    "floor_divide": ("//", _PRODUCT),
    "floor_mod": ("%", _PRODUCT),
}
_FUNCTIONS = {
    "divide": "truncdiv",
    "remainder": "truncmod",
    "power": "pow",
    "maximum": "max",
    "minimum": "min",
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
}


def print_prim_func(name: str, form: Form) -> tuple[list[str], list[int]]:
    """The function's lines, and the operands that it takes: those that the form reads."""
    loops = [*form.loops, *(loop for reduction in form.reductions for loop in reduction.loops)]
    body = rewrite(form.body, {loop: const(0) for loop in loops if loop.extent == 1})
    form = Form(form.operands, form.shape, body if form.result.size else const(0, body.dtype))
    operands = sorted({load.operand for load in form.loads})
    buffers: dict[int | Expr, str] = {operand: f"x{position}" for position, operand in enumerate(operands)}
    parameters = [f"{buffers[operand]}: T.Buffer({_type(form.operands[operand])})" for operand in operands]
    parameters.append(f"result: T.Buffer({_type(form.result)})")
    allocations: list[str] = []
    blocks, order = [], list(dict.fromkeys(loops))
    for reduction in reductions_in(form.body):
        if reduction is not form.body:
            outer, buffer = [loop for loop in order if loop in reduction.variables], f"reduced{len(allocations)}"
            type = TensorType(tuple(loop.extent for loop in outer), reduction.dtype)
            allocations.append(f'{buffer} = T.sblock_alloc_buffer({_type(type)}, scope="local")')
            blocks += _BlockPrinter(form, buffers, order).block(buffer, outer, reduction)
            buffers[reduction] = buffer
    blocks += _BlockPrinter(form, buffers, order).block("result", form.loops, form.body)
    header = ["@T.prim_func(private=True, s_tir=True)", f"def {name}({', '.join(parameters)}):"]
    return header + indented(allocations + blocks), operands


def indented(lines: Sequence[str]) -> list[str]:
    return [line and f"    {line}" for line in lines]


def _type(type: TensorType) -> str:
    return f'{type.shape}, "{type.dtype}"'


class _BlockPrinter:
    def __init__(self, form: Form, buffers: dict[int | Expr, str], order: list[Var]) -> None:
        self._form, self._buffers, self._order = form, buffers, order
        self._names: dict[Expr, str] = {}

    def block(self, buffer: str, outer: Sequence[Var], value: Expr) -> list[str]:
        inner = value.loops if isinstance(value, Reduce) else ()
        loops = {loop: f"i{axis}" for axis, loop in enumerate(outer) if loop.extent != 1}
        loops |= {loop: f"k{axis}" for axis, loop in enumerate(inner)}
        self._names.update({loop: f"v{name}" for loop, name in loops.items()})
        element = f"{buffer}[{', '.join(self._names.get(loop, '0') for loop in outer) or '()'}]"
        lines = []
        if loops:
            kinds, names = "S" * (len(loops) - len(inner)) + "R" * len(inner), ", ".join(loops.values())
            lines.append(f'{", ".join(self._names.values())} = T.axis.remap("{kinds}", [{names}])')
        if isinstance(value, Reduce):
            start = identity_of(value.combiner, value.dtype)
            lines += ["with T.init():", f"    {element} = {self._text(start, TRUE)}"]
            total = Load(value.dtype, -1, ())
            self._names[total] = element
            value = Apply(value.dtype, value.combiner, (total, value.body))
        for number, part in enumerate(self._repeated(value)):
            lines.append(f"shared{number}: T.let = {self._text(part, TRUE)}")
            self._names[part] = f"shared{number}"
        lines = [f'with T.sblock("{buffer}"):', *indented([*lines, f"{element} = {self._text(value, TRUE)}"])]
        extents = ", ".join(str(loop.extent) for loop in loops)
        return [f"for {', '.join(loops.values())} in T.grid({extents}):", *indented(lines)] if loops else lines

    def _repeated(self, root: Expr) -> list[Expr]:
        """The large subexpressions that are used more than once, each after those that it contains."""
        uses, sizes = Counter[Expr](), dict[Expr, int]()

        def measure(part: Expr) -> int:
            uses[part] += 1
            if part not in sizes:
                sizes[part] = 1 if isinstance(part, Reduce) else 1 + sum(map(measure, part.children))
            return sizes[part]

        measure(root)
        return [part for part, size in sizes.items() if uses[part] > 1 and size > _MOST_REPEATED]

    def _text(self, part: Expr, guard: Expr, level: int = _OR, bare: bool = False) -> str:
        """`part`, which is only used where `guard` holds. `bare` says that a number's type is clear."""
        if part in self._names:
            return self._names[part]
        if isinstance(part, Const):
            value = bool(part.value) if part.dtype == "bool" else part.value
            literal = repr(value) if math.isfinite(value) else f'"{value}"'
            return literal if bare and part.dtype == INDEX else f"T.{part.dtype}({literal})"
        text, own = self._compound(part, guard)
        return text if own >= level else f"({text})"

    def _compound(self, part: Expr, guard: Expr) -> tuple[str, int]:
        match part:
            case Reduce():
                indices = [self._names[loop] for loop in self._order if loop in part.variables]
                return f"{self._buffers[part]}[{', '.join(indices) or '()'}]", _ATOM
            case Load():
                return self._load(part, guard), _ATOM
            case Affine():
                return self._sum(part, guard), _SUM
        assert isinstance(part, Apply), f"{part} is not bound by any loop"
        function, (first, *others) = part.function, part.arguments
        if function == "select":
            arms = zip(others, (first, negation(first)), strict=True)
            chosen, otherwise = (self._text(arm, both(guard, condition)) for arm, condition in arms)
            return f"T.if_then_else({self._text(first, guard)}, {chosen}, {otherwise})", _ATOM
        if function == "negative":
            return f"-{self._text(first, guard, _ATOM)}", _SIGN
        if function == "not" and part.dtype == "bool":
            return f"not {self._text(first, guard, _NOT)}", _NOT
        bare = not all(isinstance(argument, Const) for argument in part.arguments)
        if function in _INFIX and (function not in _FUNCTIONS or part.dtype in ("bool", *FLOATS)):
            symbol, level = _INFIX[function]
            left = self._text(first, guard, level + (level == _COMPARISON), bare)
            right = self._text(others[0], guard, level + 1, bare)
            if symbol in ("==", "!=") and first.dtype == INDEX and loads_in(first) and isinstance(others[0], Var):
                right = f'T.Cast("{INDEX}", {right})'  # TVM's loops are int32, and it widens none for these two
            return f"{left} {symbol} {right}", level
        arguments = ", ".join(self._text(argument, guard, bare=bare) for argument in part.arguments)
        if function == "cast":
            return f'T.Cast("{part.dtype}", {arguments})', _ATOM
        if function == "checked":
            return f'T.call_pure_extern("{INDEX}", "checked_index", {arguments})', _ATOM
        return f"T.{_FUNCTIONS.get(function, function)}({arguments})", _ATOM

    def _sum(self, part: Affine, guard: Expr) -> str:
        text = ""
        for atom, factor in part.terms:
            is_negated = factor < 0 and not text  # a leading minus binds more tightly than `//` and `%`
            term = self._text(atom, guard, _ATOM if is_negated else _PRODUCT)
            sign = "-" if is_negated else "" if not text else " - " if factor < 0 else " + "
            text += sign + (term if abs(factor) == 1 else f"{term} * {abs(factor)}")
        if part.offset == -(2**63):  # its magnitude is no int64
            return f"{text} + {part.offset}"
        return text + (f" {'-' if part.offset < 0 else '+'} {abs(part.offset)}" if part.offset else "")

    def _load(self, load: Load, guard: Expr) -> str:
        """A form's load gives zero outside its operand, which a script has to spell out."""
        shape = self._form.operands[load.operand].shape
        indices = ", ".join(self._text(index, guard, bare=True) for index in load.indices)
        text = f"{self._buffers[load.operand]}[{indices or '()'}]"
        axes = zip(load.indices, shape, strict=True)
        if all(is_checked(index, size) or evidently_implies(guard, within([index], (size,))) for index, size in axes):
            return text
        inside, zero = self._text(within(load.indices, shape), guard), self._text(const(0, load.dtype), guard)
        return f"T.if_then_else({inside}, {text}, {zero})"
