"""What every op and graph should compute, in NumPy. Kernels and sharded runs are checked against this."""

from axiscope.ops.reference.forms import evaluate_form
from axiscope.ops.reference.graphs import evaluate_graph
from axiscope.ops.reference.operations import evaluate_op

__all__ = ["evaluate_form", "evaluate_graph", "evaluate_op"]
