"""Names an export's symbolic dimensions, gives them sizes, and holds those to what the export was traced for."""

from collections.abc import Mapping
from typing import NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.frontends.dimensions import Dimensions
from axiscope.frontends.torch.document import Export, Expression, Remarks, TensorMeta
from axiscope.frontends.torch.symbols import Symbols, symbols_in


class Sizes(NamedTuple):
    symbols: Symbols
    dimensions: Dimensions
    axis_names: dict[tuple[str, int], str]


def bind_sizes(export: Export, remarks: Remarks, inputs: Mapping[str, TensorMeta], dims: Mapping[str, int]) -> Sizes:
    """A dimension that is given no size has that of the example. The file's own symbol, such as `s77`, names it too."""
    names: dict[str, str] = {}
    examples: dict[str, int] = {}
    axis_names: dict[tuple[str, int], str] = {}
    axes = [
        (name, axis, size.as_expr)
        for name, meta in inputs.items()
        for axis, size in enumerate(meta.sizes)
        if size.as_expr
    ]
    for name, axis, expression in sorted(axes, key=lambda each: not each[2].expr_str.startswith("Symbol")):
        for symbol in symbols_in(expression.expr_str):
            is_plain = expression.expr_str.startswith("Symbol")
            if symbol not in names:
                wanted = remarks.axes.get(name, {}).get(axis, f"{name}_{axis}" if is_plain else symbol)
                names[symbol] = symbol if wanted in names.values() else wanted
                examples[symbol] = _example(expression, symbol, examples)
            axis_names |= {(name, axis): names[symbol]} if is_plain else {}
    dimensions = Dimensions({names.get(name, name): size for name, size in dims.items()})
    symbols = Symbols({symbol: dimensions.size(name, examples[symbol]) for symbol, name in names.items()})
    symbols.shapes = {name: symbols.declared(meta).shape for name, meta in inputs.items()}
    if symbols.values != examples:
        _check(export, symbols, names)
    return Sizes(symbols, dimensions, axis_names)


def _example(expression: Expression, symbol: str, others: Mapping[str, int]) -> int:
    """An input's size is a multiple of its symbol, plus a number."""
    offset, first = (Symbols({**others, symbol: value}).evaluate(expression.expr_str) for value in (0, 1))
    return max(int((next(iter((expression.hint or {}).values()), 0) - offset) // ((first - offset) or 1)), 1)


def _check(export: Export, symbols: Symbols, names: Mapping[str, str]) -> None:
    """Outside these bounds the model's code may take another path than the graph does."""
    again = "Export the model again with an example of the size that you want."
    for symbol, bounds in export.range_constraints.items():
        size, least, most = symbols.values.get(symbol), bounds.min_val or 0, bounds.max_val
        # PyTorch writes 2 for a size that has no lower bound, and runs it at 1 all the same.
        if size is not None and ((least > 2 and size < least) or (most is not None and size > most)):
            span = f"{least:,} or more" if most is None else f"{max(least, 1):,} to {most:,}"
            raise AxiscopeError(
                f"The model was exported for a `{names[symbol]}` of {span}, and it is {size:,}. {again}"
            )
    for guard in export.guards_code:
        try:
            holds = ".size()" not in guard or symbols.evaluate(guard)
        except AxiscopeError:
            holds = False
        if not holds:
            raise AxiscopeError(f"The export holds only where `{guard[:200]}`, which these dimensions break. {again}")
