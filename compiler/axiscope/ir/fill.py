"""How much of a tensor of experts' rows holds tokens. Memory, traffic and arithmetic are counted for that part."""

from typing import NamedTuple

from axiscope.ir.types import Shape


class Fill(NamedTuple):
    rows: Shape  # the tensor's first axes: the experts, and then those of the tokens
    chosen: int  # experts for each token
    imbalance: float = 1  # what the busiest device gets, over the mean

    @property
    def mean(self) -> float:
        return self.chosen / self.rows[0]

    def share(self, experts: int) -> float:
        """Of the rows on the busiest device, if it holds so many experts. No token chooses an expert twice."""
        return min(self.imbalance * self.mean, self.chosen / max(experts, 1), 1)

    def of(self, shape: Shape) -> "Fill | None":
        """This fill, if a tensor of that shape has the same rows."""
        return self if shape[: len(self.rows)] == self.rows else None
