"""Element types and tensor types."""

import math
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from axiscope.errors import AxiscopeError, did_you_mean

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT8S = ("float8_e4m3fn", "float8_e5m2")  # only a cache has these
FLOATS = (*FLOAT8S, "float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES: dict[str, np.dtype[Any]] = {
    name: np.dtype(getattr(ml_dtypes, name) if name in ("bfloat16", *FLOAT8S) else name)
    for name in ("bool", *INTEGERS, *FLOATS)
}
PROGRAM_DTYPES = tuple(name for name in DTYPES if name not in FLOAT8S)  # those that a script or a file may have
MAX_ELEMENTS = 2**48
MAX_RANK = 16


def working_dtype(dtype: str) -> str:
    """The type in which arithmetic on this one is done."""
    return "float32" if dtype in ("float16", "bfloat16", *FLOAT8S) else dtype


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean type."""
    if dtype == "bool":
        return 0, 1
    bits = 8 * DTYPES[dtype].itemsize
    return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def strides_of(shape: Shape) -> Shape:
    """Row-major strides, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class TensorType(NamedTuple):
    shape: Shape
    dtype: str

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return DTYPES[self.dtype].itemsize

    @property
    def bytes(self) -> int:
        return self.size * self.itemsize

    def checked(self) -> "TensorType":
        """This type, if a tensor can have it."""
        if self.dtype not in DTYPES:
            raise AxiscopeError(f"There is no element type `{self.dtype}`.{did_you_mean(self.dtype, DTYPES)}")
        if self.rank > MAX_RANK:
            raise AxiscopeError(f"A tensor has at most {MAX_RANK} axes, and this one has {self.rank}.")
        if any(size < 0 for size in self.shape):
            raise AxiscopeError(f"The shape {list(self.shape)} has a negative size.")
        if math.prod(max(size, 1) for size in self.shape) > MAX_ELEMENTS:
            raise AxiscopeError(f"The shape {list(self.shape)} passes the limit of 2^48 elements.")
        return self

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"
