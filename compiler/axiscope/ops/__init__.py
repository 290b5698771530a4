"""Every op, defined once as a function from operand types to an index form. Names follow Relax."""

from axiscope.ops import (
    contractions,
    elementwise,
    experts,
    indexing,
    merging,
    normalization,
    reductions,
    scatter,
    views,
)
from axiscope.ops.registry import OPS, form_of

__all__ = [
    "OPS",
    "contractions",
    "elementwise",
    "experts",
    "form_of",
    "indexing",
    "merging",
    "normalization",
    "reductions",
    "scatter",
    "views",
]
