"""How far a result may lie from its reference."""

import math
from typing import NamedTuple

import numpy as np

from axiscope.ir.graph import Graph
from axiscope.ir.types import FLOATS, Array, working_dtype

# Of the largest expected magnitude, by the coarsest float type in the program. Integers must be equal.
TOLERANCES = {"bfloat16": 4e-2, "float16": 5e-3, "float32": 2e-4, "float64": 1e-10}
_LEAST_MAGNITUDE = 5e-3


class Distance(NamedTuple):
    error: float  # infinite unless infinities and NaN are in the same places
    allowed: float

    @property
    def matches(self) -> bool:
        return self.error <= self.allowed


def tolerance_of(graph: Graph) -> float:
    return max((TOLERANCES.get(node.type.dtype, 0.0) for node in graph.nodes), default=0.0)


def compare(got: Array, expected: Array, relative: float) -> Distance:
    """The largest error, and `relative` times the largest expected magnitude."""
    if got.dtype.name not in FLOATS:
        differences = np.maximum(got, expected).astype(np.uint64) - np.minimum(got, expected).astype(np.uint64)
        return Distance(float(np.max(differences, initial=0)), 0.0)
    errors, magnitudes = _by_element(got.astype(np.float64), expected.astype(np.float64))
    return Distance(float(errors.max(initial=0)), relative * (float(magnitudes.max(initial=0)) + _LEAST_MAGNITUDE))


def compare_rows(got: Array, expected: Array, relative: float) -> Distance:
    """As `compare`, for the row that is furthest out, and by that row's own magnitude.

    A language model gives a few tokens activations that are thousands of times the others, and would hide their errors.
    A row whose terms happen to cancel is measured by the median row.
    """
    if got.dtype.name not in FLOATS or got.ndim < 2 or not got.size:
        return compare(got, expected, relative)
    wide = working_dtype(got.dtype.name)
    errors, magnitudes = (each.max(axis=-1).ravel() for each in _by_element(got.astype(wide), expected.astype(wide)))
    allowed = relative * (np.maximum(magnitudes, np.median(magnitudes)).astype(np.float64) + _LEAST_MAGNITUDE)
    worst = np.argmax(errors / allowed)
    return Distance(float(errors[worst]), float(allowed[worst]))


def _by_element(got: Array, expected: Array) -> tuple[Array, Array]:
    """The errors, and the expected magnitudes that are finite."""
    agree = (got == expected) | (np.isnan(got) & np.isnan(expected))
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(got - expected), nan=math.inf, posinf=math.inf)
    return np.where(agree, 0, errors), np.where(np.isfinite(expected), np.abs(expected), 0)
