"""The Relax calls that declare their result's type: loop nests, opaque functions and casts."""

from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.declarations import require_types
from axiscope.frontends.script.emitter import array_of
from axiscope.frontends.script.prim_func import read_prim_func
from axiscope.frontends.script.relax import RelaxReader
from axiscope.frontends.script.signatures import Integers, Table, as_tuple, convert
from axiscope.ir.graph import Node

CALLS = Table()


def _one_of(*spellings: Any) -> Any:
    """A result type, in whichever spelling it is given. A list of one type is that type."""
    given = [require_types(declared) for declared in spellings if declared is not None]
    if len(given) > 1:
        raise AxiscopeError("The result type is given twice.")
    declared = given[0] if given else None
    return declared[0] if isinstance(declared, tuple) and len(declared) == 1 else declared


@CALLS.define("R.call_tir", "R.dist.call_tir")
def _call_tir(
    reader: RelaxReader,
    gvar: Any,
    args: Any,
    out_ty: Any = None,
    tir_vars: Integers = (),
    *,
    out_sinfo: Any = None,
    ty_args: Any = None,
) -> Any:
    module, emit, declared = reader.module, reader.emit, _one_of(out_sinfo, out_ty, ty_args)
    if not declared:
        raise AxiscopeError("`R.call_tir` needs the type of its result, `out_ty`.")
    if isinstance(gvar, str) and gvar not in module.functions:
        return reader.opaque(gvar, as_tuple(args), declared)
    function = reader.function(module.functions[gvar] if isinstance(gvar, str) else gvar, "T.prim_func")
    given = [convert(item, [Node, float], "An argument of `R.call_tir`", emit) for item in as_tuple(args)]
    results = [reader.concrete(item) for item in as_tuple(declared)]
    types = [item.type if isinstance(item, Node) else item for item in given]
    # Scripts whose sizes were made static often keep `tir_vars` that no parameter takes, and TVM lets them.
    scalars = tir_vars[: max(len(function.args.args) - len(types) - len(results), 0)]
    key = function, (*types, *results, *scalars), len(given)
    if key not in module.kernels:
        module.expand(function)
        module.kernels[key] = read_prim_func(module.source, module.names, module.prover, *key)
    kernel = module.kernels[key]
    values = dict(enumerate(given))
    for block in kernel.blocks:
        operands, name = [values[value] for value in block.operands], f"{emit.variable}.{block.name}"
        values[block.result] = emit.builder.loop_nest(block.form, operands, name, function.name)
    nodes = tuple(
        reader.placed(values[value], item) for value, item in zip(kernel.outputs, as_tuple(declared), strict=True)
    )
    return nodes if isinstance(declared, tuple) else nodes[0]


@CALLS.define("R.call_packed", "R.call_pure_packed")
def _call_packed(reader: RelaxReader, func: str, *args: Any, sinfo_args: Any = None, ty_args: Any = None) -> Any:
    return reader.opaque(func, args, _one_of(sinfo_args, ty_args))


@CALLS.define("R.call_dps_packed")
def _call_dps_packed(reader: RelaxReader, func: str, args: Any, out_ty: Any = None, *, out_sinfo: Any = None) -> Any:
    return reader.opaque(func, as_tuple(args), _one_of(out_sinfo, out_ty))


@CALLS.define("R.dist.const")
def _distributed_const(reader: RelaxReader, value: Any, ty: Any) -> Any:
    constant = reader.emit.constant(array_of(value, reader.concrete(require_types(ty)).dtype))
    return reader.conform(constant, ty, "The constant")


@CALLS.define("R.match_cast")
def _match_cast(reader: RelaxReader, value: Any, ty: Any = None, *, struct_info: Any = None) -> Any:
    return reader.conform(reader.tensors(value), require_types(struct_info if ty is None else ty), "The value", True)
