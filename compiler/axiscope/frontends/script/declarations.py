"""The types that Relax functions declare, and the literals that go with them: shapes, constants and meshes."""

from dataclasses import dataclass
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.devices import target_of
from axiscope.frontends.script.emitter import Emitter, array_of, leaves
from axiscope.frontends.script.evaluator import COMMON, Size
from axiscope.frontends.script.signatures import Integers, ShapeValue, Table, convert, describe
from axiscope.ir.graph import Annotation
from axiscope.ir.mesh import MAX_DEVICES, DeviceMesh
from axiscope.ir.types import Array

# The first argument of each is a shape that may name unbound symbols. A tuple's type is a tuple of types.
TYPES = Table()
LITERALS = Table(COMMON)


@dataclass(frozen=True)
class DeclaredTensor:
    shape: tuple[Size, ...] | None
    dtype: str | None
    rank: int = -1
    annotation: Annotation | None = None
    target: str | None = None


@dataclass(frozen=True)
class DeclaredSizes:
    """`R.Shape` or `R.Prim`: numbers that are known while reading."""

    shape: tuple[Size, ...] | None
    scalar: bool = False


@dataclass(frozen=True)
class DeclaredObject:
    pass


@TYPES.define("R.Tensor")
def _tensor(
    emit: Emitter, shape: Any = None, dtype: str | None = None, vdevice: Any = None, *, ndim: int = -1
) -> DeclaredTensor:
    target = None if vdevice is None else target_of(emit, vdevice)
    return DeclaredTensor(shape, None if dtype in ("", "void") else dtype, ndim, target=target)


@TYPES.define("R.DTensor", "R.dist.DTensor")
def _dtensor(
    emit: Emitter, shape: Any, dtype: str, device_mesh: Any, placement: str, *, ndim: int = -1
) -> DeclaredTensor:
    return DeclaredTensor(shape, dtype, ndim, emit.annotation(device_mesh, placement))


@TYPES.define("R.Shape")
def _shape_type(_: Emitter, values: Any = None, ndim: int = -1) -> DeclaredSizes:
    return DeclaredSizes(values)


@TYPES.define("R.Object", "R.Any")
def _object(_: Emitter) -> DeclaredObject:
    return DeclaredObject()


@LITERALS.define("R.shape", "R.ShapeExpr")
def _shape(_: Emitter, value: Integers) -> ShapeValue:
    return ShapeValue(value)


@LITERALS.define("R.prim_value", "R.str", "R.dtype", "R.ExternFunc")
def _plain(_: Emitter, value: float | str) -> float | str:
    return value


@LITERALS.define("T.FloatImm", "T.IntImm")
def _typed_number(_: Emitter, dtype: str, value: float) -> float:
    return value


@LITERALS.define("R.tuple")
def _tuple(_: Emitter, *fields: Any) -> tuple[Any, ...]:
    return fields


@LITERALS.define("R.const")
def _const(_: Emitter, value: Any, dtype: str | None = None) -> Array:
    kinds = {type(number) for number in leaves(value)}
    return array_of(value, dtype or ("bool" if kinds == {bool} else "int32" if kinds == {int} else "float32"))


@LITERALS.define("I.Range")
def _range(_: Emitter, begin: int, end: int) -> range:
    return range(begin, end)[: MAX_DEVICES + 1]


@LITERALS.define("R.device_mesh", "R.dist.device_mesh")
def _device_mesh(_: Emitter, shape: Integers, device_ids: Any) -> DeviceMesh:
    devices = device_ids if isinstance(device_ids, range) else convert(device_ids, [Integers], "`device_ids`")
    return DeviceMesh.create(shape, devices=devices)


def require_types(declared: Any) -> Any:
    for item in leaves(declared):
        if not isinstance(item, DeclaredTensor | DeclaredSizes | DeclaredObject):
            raise AxiscopeError(f'Expected a type such as `R.Tensor((2, 3), "float32")`, not {describe(item)}.')
    return declared
