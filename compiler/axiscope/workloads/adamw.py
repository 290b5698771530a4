"""AdamW, with the defaults of `torch.optim.AdamW`. A 16-bit weight is the rounding of a float32 master."""

import math
from collections.abc import Callable
from typing import Any

from axiscope.ir.arithmetic import add, call, cast, divide, multiply, select, subtract
from axiscope.ir.expression import Expr
from axiscope.ir.graph import Node, Origin
from axiscope.ir.types import TensorType
from axiscope.passes.gradient.backward import Appender, elementwise, total

BETAS, EPSILON, WEIGHT_DECAY = (0.9, 0.999), 1e-8, 0.01


def _counted(step: Expr) -> Expr:
    return add(step, 1)


def _average(power: int, old: Expr, gradient: Expr) -> Expr:
    beta = BETAS[power - 1]
    return add(multiply(old, beta), multiply(gradient if power == 1 else multiply(gradient, gradient), 1 - beta))


def _stepped(rate: float, step: Expr, mean: Expr, square: Expr, weight: Expr, master: Expr | None = None) -> Expr:
    """State starts as zeros, so the first step takes the master from the weight."""
    value = select(call("less", step, 2), cast(weight, master.dtype), master) if master else weight
    first, second = (subtract(1, call("exp", multiply(cast(step, mean.dtype), math.log(beta)))) for beta in BETAS)
    spread = add(multiply(call("sqrt", square), divide(1, call("sqrt", second))), EPSILON)
    return subtract(multiply(value, 1 - rate * WEIGHT_DECAY), multiply(divide(mean, spread), divide(rate, first)))


class AdamW:
    def __init__(self, appender: Appender, learning_rate: float) -> None:
        self._appender, self._rate = appender, learning_rate
        self._steps: dict[int, Node] = {}

    def _replace(self, old: Node, like: Node, function: Callable[..., Expr], settings: Any, *operands: Node) -> Node:
        form = elementwise(tuple([operand.type for operand in operands]), function, *settings)
        new = self._appender.op(f"{old.name}.updated", "adamw", form, operands, Origin("update", like), old)
        new.replaces = old
        return new

    def update(self, weight: Node, gradient: Node, stage: int) -> None:
        """Each pipeline stage counts the steps for itself."""
        if stage not in self._steps:
            count = self._appender.state("optimizer.step", TensorType((), "float32"), Origin("update", weight), weight)
            count.scope = ("optimizer",)
            self._steps[stage] = self._replace(count, weight, _counted, (), count)

        def state(name: str) -> Node:
            return self._appender.state(f"{weight.name}.{name}", gradient.type, Origin("update", gradient), weight)

        mean, square = (
            self._replace(old, gradient, _average, (power,), old, gradient)
            for power, old in enumerate(map(state, ("exp_avg", "exp_avg_sq")), 1)
        )
        read = self._steps[stage], mean, square, weight
        if weight.type == gradient.type:
            self._replace(weight, weight, _stepped, (self._rate,), *read)
        else:
            master = self._replace(old := state("master"), gradient, _stepped, (self._rate,), *read, old)
            self._replace(weight, weight, total, (weight.type.dtype,), master)
