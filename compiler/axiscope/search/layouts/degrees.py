"""The degrees that a search tries. Each divides what it splits, as frameworks require."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from axiscope.frontends.huggingface.architecture import Architecture


@lru_cache(maxsize=1 << 10)
def divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if not number % each]
    return sorted({*small, *(number // each for each in small)})


class Degrees(NamedTuple):
    pp: int
    copies: int  # `dp` times `fsdp`
    cp: int
    tp: int
    ep: int

    @property
    def expert_shares(self) -> tuple[int, int, int]:
        """What `ep` takes from `copies`, from `cp` and from `tp`."""
        from_tp = math.gcd(self.ep, self.tp)
        from_cp = math.gcd(self.ep // from_tp, self.cp)
        return self.ep // from_tp // from_cp, from_cp, from_tp

    @property
    def group(self) -> "Degrees":
        """The fewest devices that work together within a layer."""
        return self._replace(pp=1, copies=self.expert_shares[0])


def all_degrees(model: Architecture, devices: int, length: int, batch: int | None) -> Iterator[Degrees]:
    """`length` is that of a sequence. With no `batch`, any number of copies will do."""
    for pp in (each for each in divisors(devices) if each <= model.layers):
        stage = devices // pp
        for tp in divisors(math.gcd(stage, model.heads)):
            for cp in divisors(math.gcd(stage // tp, length)):
                if batch is None or not batch % (stage // tp // cp):
                    for ep in divisors(math.gcd(stage, model.experts.count if model.experts else 1)):
                        yield Degrees(pp, stage // tp // cp, cp, tp, ep)
