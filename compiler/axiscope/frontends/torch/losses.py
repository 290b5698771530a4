"""Converters for ATen's losses. A model that returns one first trains on it."""

from axiscope.frontends.lowering.activations import log_sigmoid
from axiscope.frontends.lowering.shapes import along, reshaped, resized
from axiscope.frontends.torch.calls import Call, converts
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS

_NONE, _MEAN, _SUM = range(3)  # of `reduction`


def _reduced(call: Call, losses: Node, reduction: int, weight: Node | None = None) -> Node:
    losses = call("multiply", losses, call.cast(weight, losses.type.dtype)) if weight else losses
    if reduction == _NONE:
        return losses
    return call("mean" if reduction == _MEAN else "sum", losses, axis=tuple(range(losses.type.rank)), keepdims=False)


def _wide(call: Call, x: Node) -> Node:
    return call.widened(call.typed(x))


@converts("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss")
def _distance(call: Call, x: Node, target: Node, reduction: int = _MEAN, beta: float = 1, delta: float = 1) -> Node:
    difference = call("subtract", _wide(call, x), _wide(call, target))
    if call.op == "mse_loss":
        return _reduced(call, call("square", difference), reduction)
    size, bend = call("abs", difference), {"l1_loss": 0, "smooth_l1_loss": beta, "huber_loss": delta}[call.op]
    if bend:
        near = call("multiply", call("square", difference), 0.5 / bend)
        size = call("where", call("less", size, bend), near, call("subtract", size, bend / 2))
    return _reduced(call, call("multiply", size, delta) if call.op == "huber_loss" else size, reduction)


@converts("binary_cross_entropy", "binary_cross_entropy_with_logits")
def _binary_cross_entropy(
    call: Call,
    x: Node,
    target: Node,
    weight: Node | None = None,
    pos_weight: Node | None = None,
    reduction: int = _MEAN,
) -> Node:
    x, target = _wide(call, x), _wide(call, target)
    if call.op.endswith("logits"):
        yes, no = log_sigmoid(call, x), log_sigmoid(call, call("negative", x))
    else:
        yes, no = (call("maximum", call("log", each), -100) for each in (x, call("subtract", 1, x)))
    yes = call("multiply", yes, _wide(call, pos_weight)) if pos_weight else yes
    losses = call("subtract", call("multiply", call("subtract", target, 1), no), call("multiply", target, yes))
    return _reduced(call, losses, reduction, weight)


@converts("cross_entropy_loss", "nll_loss", "nll_loss_nd", "nll_loss2d")
def _cross_entropy(
    call: Call,
    x: Node,
    target: Node,
    weight: Node | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0,
) -> Node:
    axis, x, weight = min(x.type.rank - 1, 1), _wide(call, x), weight and _wide(call, weight)
    surprise = call("negative", call("nn.log_softmax", x, axis=axis) if call.op == "cross_entropy_loss" else x)
    surprise = call("multiply", surprise, along(call, weight, x, axis)) if weight else surprise

    def smoothed(own: Node) -> Node:
        if not label_smoothing:
            return own
        even = call("mean", surprise, axis=(axis,), keepdims=False)
        return call("add", call("multiply", own, 1 - label_smoothing), call("multiply", even, label_smoothing))

    if target.type.dtype in FLOATS:
        own = call("sum", call("multiply", surprise, _wide(call, target)), axis=(axis,), keepdims=False)
        return _reduced(call, smoothed(own), reduction)
    counts = call("not_equal", target := call.cast(target, "int64"), ignore_index)
    labels = call("where", counts, target, 0)
    own = call("gather_elements", surprise, reshaped(call, labels, resized(x.type.shape, axis, 1)), axis=axis)
    losses = call("where", counts, smoothed(reshaped(call, own, target.type.shape)), 0)
    if reduction != _MEAN:
        return _reduced(call, losses, reduction)
    shares = (
        call("where", counts, call("take", weight, labels, axis=0), 0) if weight else call.cast(counts, x.type.dtype)
    )
    return call("divide", _reduced(call, losses, _SUM), _reduced(call, shares, _SUM))
