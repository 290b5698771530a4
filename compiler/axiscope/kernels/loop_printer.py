"""The loop IR as text, for people to read."""

from collections.abc import Iterator

from axiscope.ir.expression import Affine, Apply, Const, Expr, Load, Var
from axiscope.kernels import loop_ir
from axiscope.kernels.loop_ir import LANE, Block, GpuNest, LoopNest, Part, Register, Shared, SharedLoad

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "floor_mod": "%"}
_LONGEST_TEXT = 2000  # shared subexpressions are written out each time, which can be exponential


def nest_text(nest: LoopNest) -> str:
    operands = ", ".join(f"in{number}: {operand}" for number, operand in enumerate(nest.operands))
    heading = [f"kernel({operands}) -> out: {nest.result}"]
    if isinstance(nest, GpuNest):
        heading.append(f"  block in range({nest.tasks}), thread in range({nest.threads})")
        heading += (f"  shared {buffer.name}: {buffer.type}" for buffer in nest.shared)
    return "\n".join([*heading, *_lines(nest.body, "  ")])


def _lines(block: Block, indent: str) -> Iterator[str]:
    for statement in block:
        match statement:
            case loop_ir.Assign(register, value):
                yield f"{indent}{register.name} = {_text(value)}"
            case loop_ir.Fold(register, combiner, vector):
                yield f"{indent}{register.name} = {combiner}({register.name}, *{vector.name})"
            case loop_ir.Store(indices, value):
                yield f"{indent}out[{', '.join(map(_text, indices))}] = {_text(value)}"
            case loop_ir.For(variable, body, is_parallel, between):
                ends = ", ".join(map(_text, between)) if between else variable.extent
                yield f"{indent}{'parallel ' if is_parallel else ''}for {variable.name} in range({ends}):"
                yield from _lines(body, indent + "  ")
            case loop_ir.Tiles(variable, index, body, last):
                yield f"{indent}{variable.name} = {_text(index)}"
                if last:
                    yield f"{indent}if {variable.name} < {variable.extent}:"
                    yield from _lines(body, indent + "  ")
                    yield f"{indent}else:"
                yield from _lines(last, indent + "  ") if last else _lines(body, indent)
            case loop_ir.If(condition, body):
                yield f"{indent}if {_text(condition)}:"
                yield from _lines(body, indent + "  ")
            case loop_ir.SharedStore(buffer, index, value):
                yield f"{indent}{buffer.name}[{_text(index)}] = {_text(value)}"
            case loop_ir.RoundMatrices(register, elements, dtype):
                yield f"{indent}{register.name} = {dtype}({', '.join(map(_text, elements))})"
            case _:
                fields = (_text(field) if isinstance(field, Expr) else field for field in vars(statement).values())
                arguments = (field.name if isinstance(field, Shared) else str(field) for field in fields)
                yield f"{indent}{type(statement).__name__}({', '.join(arguments)})"


def _text(value: Expr, room: int = _LONGEST_TEXT) -> str:
    parts: list[str] = []
    for child in value.children:
        left = room - sum(map(len, parts)) - 4
        parts.append(_text(child, left) if left > 0 else "…")
    match value:
        case Const():
            return f"{value.value:.9g}" if isinstance(value.value, float) else str(value.value)
        case Var():
            return f"lanes({value.extent})" if value.name == LANE else value.name
        case Register():
            return value.name
        case Part():
            return f"{value.register.name}[{value.first}{f':{value.first + value.lanes}' * (value.lanes > 1)}]"
        case SharedLoad():
            return f"{value.buffer.name}[{parts[0]}]"
        case Load():
            return f"in{value.operand}[{', '.join(parts)}]"
        case Affine():
            terms = [part if n == 1 else f"{n}*{part}" for part, (_, n) in zip(parts, value.terms, strict=True)]
            return f"({' + '.join(terms + [str(value.offset)] * bool(value.offset))})"
        case Apply(function=function) if function in _INFIX:
            return f"({parts[0]} {_INFIX[function]} {parts[1]})"
    assert isinstance(value, Apply)
    return f"{value.dtype if value.function == 'cast' else value.function}({', '.join(parts)})"
