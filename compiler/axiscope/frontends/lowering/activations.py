"""The activations that are not ops."""

from axiscope.frontends.lowering.emit import Emit
from axiscope.ir.graph import Node

SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def scaled(emit: Emit, x: Node, factor: float) -> Node:
    return x if factor == 1 else emit("multiply", x, factor)


def clamped(emit: Emit, x: Node, low: Node | float | None, high: Node | float | None) -> Node:
    """If the bounds cross, `high` wins."""
    x = x if low is None else emit("maximum", x, low)
    return x if high is None else emit("minimum", x, high)


def leaky_relu(emit: Emit, x: Node, slope: Node | float) -> Node:
    return emit("where", emit("greater", x, 0), x, emit("multiply", x, slope))


def elu(emit: Emit, x: Node, alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Node:
    """Also SELU, with `SELU_ALPHA` and `SELU_SCALE`, and CELU, whose `input_scale` is 1 / `alpha`."""
    is_positive = emit("greater", x, 0)
    # An exponential that overflowed on the other side would turn the gradient into NaN.
    below = emit("expm1", scaled(emit, emit("where", is_positive, 0, x), input_scale))
    return scaled(emit, emit("where", is_positive, x, emit("multiply", below, alpha)), scale)


def hard_sigmoid(emit: Emit, x: Node, slope: float = 1 / 6, offset: float = 0.5) -> Node:
    return clamped(emit, emit("add", emit("multiply", x, slope), offset), 0, 1)


def hard_swish(emit: Emit, x: Node) -> Node:
    return emit("multiply", x, hard_sigmoid(emit, x))


def swish(emit: Emit, x: Node, alpha: float = 1.0) -> Node:
    """With an `alpha` of 1.702, this is the quick GELU."""
    return emit("nn.silu", x) if alpha == 1 else emit("multiply", x, emit("sigmoid", emit("multiply", x, alpha)))


def mish(emit: Emit, x: Node) -> Node:
    return emit("multiply", x, emit("tanh", emit("nn.softplus", x)))


def softplus(emit: Emit, x: Node, beta: float = 1.0, threshold: float = 20.0) -> Node:
    if beta == 1 and threshold >= 20:  # past 20 the two sides agree to nine digits
        return emit("nn.softplus", x)
    steep = scaled(emit, x, beta)
    return emit("where", emit("greater", steep, threshold), x, emit("divide", emit("nn.softplus", steep), beta))


def log_sigmoid(emit: Emit, x: Node) -> Node:
    return emit("negative", emit("nn.softplus", emit("negative", x)))


def softsign(emit: Emit, x: Node) -> Node:
    return emit("divide", x, emit("add", emit("abs", x), 1))


def thresholded(emit: Emit, x: Node, threshold: float, value: float = 0) -> Node:
    return emit("where", emit("less_equal", x, threshold), value, x)


def shrink(emit: Emit, x: Node, threshold: float, bias: float = 0) -> Node:
    """Zero up to `threshold` from zero. Beyond that, `x` moved towards zero by `bias`."""
    moved = emit("subtract", x, emit("multiply", emit("sign", x), bias)) if bias else x
    return emit("where", emit("less_equal", emit("abs", x), threshold), 0, moved)
