"""The Relax calls that declare their result's type: loop nests, opaque functions and casts."""

import ast
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.declarations import require_types
from axiscope.frontends.script.emitter import array_of
from axiscope.frontends.script.kernels import declared_type, emit_kernel
from axiscope.frontends.script.left_out import LeftOut
from axiscope.frontends.script.local_view import LocalView
from axiscope.frontends.script.relax import RelaxReader
from axiscope.frontends.script.signatures import Integers, Table, as_tuple, convert
from axiscope.ir.graph import Node
from axiscope.ir.types import TensorType

CALLS = Table()


def _one_of(*spellings: Any) -> Any:
    """A result type, in whichever spelling it is given. A list of one type is that type."""
    given = [require_types(declared) for declared in spellings if declared is not None]
    if len(given) > 1:
        raise AxiscopeError("The result type is given twice.")
    declared = given[0] if given else None
    return declared[0] if isinstance(declared, tuple) and len(declared) == 1 else declared


def _define_call_tir(*names: str, is_local: bool) -> None:
    @CALLS.define(*names)
    def call_tir(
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
        given = [_argument(reader, function, position, item) for position, item in enumerate(as_tuple(args))]
        results = [reader.concrete(item) for item in as_tuple(declared)]
        types = [*(item.type if isinstance(item, Node) else item for item in given), *results]
        # Scripts whose sizes were made static often keep `tir_vars` that no parameter takes, and TVM lets them.
        types += tir_vars[: max(len(function.args.args) - len(types), 0)]
        outputs = range(len(given), len(given) + len(results))
        if is_local:
            view = LocalView(emit, given, as_tuple(declared))
            kernel = view.lifted(module.kernel(function, view.local_types(types), outputs), types)
        else:
            kernel = module.kernel(function, types, outputs)
        made = emit_kernel(emit, kernel, dict(enumerate(given)), function.name, f"{emit.variable}.")
        for at, (node, item) in enumerate(zip(made, as_tuple(declared), strict=True)):
            if is_local and at in view.summed:
                emit.terms[node] = item.annotation
            else:
                reader.placed(node, item)
        return tuple(made) if isinstance(declared, tuple) else made[0]


_define_call_tir("R.call_tir", "R.dist.call_tir", is_local=False)
_define_call_tir("R.dist.call_tir_local_view", is_local=True)


def _argument(reader: RelaxReader, function: ast.FunctionDef, position: int, value: Any) -> Any:
    if isinstance(value, LeftOut):
        type = declared_type(reader.module, function, position)
        value = reader.module.stand_in(value, type) if isinstance(type, TensorType) else value
    return convert(value, [Node, float], "An argument of `R.call_tir`", reader.emit)


@CALLS.define("R.call_packed", "R.call_pure_packed")
def _call_packed(reader: RelaxReader, func: str, *args: Any, sinfo_args: Any = None, ty_args: Any = None) -> Any:
    return reader.opaque(func, args, _one_of(sinfo_args, ty_args))


@CALLS.define("R.call_dps_packed", "R.call_py_func")
def _call_dps_packed(reader: RelaxReader, func: str, args: Any, out_ty: Any = None, *, out_sinfo: Any = None) -> Any:
    return reader.opaque(func, as_tuple(args), _one_of(out_sinfo, out_ty))


@CALLS.define("R.dist.const")
def _distributed_const(reader: RelaxReader, value: Any, ty: Any) -> Any:
    constant = reader.emit.constant(array_of(value, reader.concrete(require_types(ty)).dtype))
    return reader.conform(constant, ty, "The constant")


@CALLS.define("R.match_cast")
def _match_cast(reader: RelaxReader, value: Any, ty: Any = None, *, struct_info: Any = None) -> Any:
    return reader.conform(reader.tensors(value), require_types(struct_info if ty is None else ty), "The value", True)
