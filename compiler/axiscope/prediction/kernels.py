"""The time of one kernel on one device."""

from typing import NamedTuple

from axiscope.documents.hardware import Hardware


class Matmul(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    itemsize: int  # of the operands
    bytes: int  # all that the kernel reads and writes, with its fused tail

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k


class Attention(NamedTuple):
    heads: int  # query heads times sequences
    kv_heads: int  # likewise
    queries: int
    keys: int
    depth: int
    value_depth: int
    pairs: int  # of a query and a key in one head, that no mask hides
    itemsize: int
    bytes: int

    @property
    def flops(self) -> int:
        return 2 * self.heads * self.pairs * (self.depth + self.value_depth)


class Stream(NamedTuple):
    """Elementwise ops, norms, lookups and copies."""

    flops: int
    bytes: int


Work = Matmul | Attention | Stream


def peak_flops(itemsize: int, hardware: Hardware) -> float:
    return hardware.flops


def kernel_seconds(work: Work, hardware: Hardware) -> float:
    compute = work.flops / (hardware.efficiency * hardware.flops)
    return max(compute, work.bytes / hardware.memory_bandwidth, hardware.kernel_seconds)
