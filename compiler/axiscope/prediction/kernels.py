"""The time of one kernel on one device: a roofline, less what launches, padded tiles and idle processors lose."""

import math
from typing import NamedTuple

from axiscope.documents.hardware import Hardware

SPLIT_DEPTH = 8192  # a matmul with few tiles shares a longer sum than about this among processors
SPLIT_KEYS = 1024  # and attention does so with more keys than about this


class Matmul(NamedTuple):
    batch: int
    m: int
    n: int
    k: int
    itemsize: float  # of the operands
    bytes: int  # all that the kernel reads and writes, with its fused tail
    is_grouped: bool = False  # the batch is of experts, whose tokens are known only when it runs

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
    itemsize: float
    bytes: int
    backward_passes: float | None = None  # for a part of its gradient: the forward passes that it amounts to

    @property
    def flops(self) -> int:
        passes = 1 if self.backward_passes is None else self.backward_passes
        return round(2 * self.heads * self.pairs * (self.depth + self.value_depth) * passes)


class Stream(NamedTuple):
    """Elementwise ops, norms, lookups and copies."""

    flops: int
    bytes: int


Work = Matmul | Attention | Stream


class Routing(NamedTuple):
    """On one device."""

    experts: int
    touched: int  # those that get a token. No other's weights are read
    rows: int  # the tokens that each of those gets


def routing_of(experts: int, tokens: int, share: float) -> Routing:
    """What is expected if each token chooses each expert with the chance `share`, whatever the others choose."""
    touched = max(math.ceil(round(experts * (1 - (1 - share) ** tokens), 6)), 1)
    return Routing(experts, touched, max(round(experts * tokens * share / touched), 1))


def peak_flops(itemsize: float, hardware: Hardware) -> float:
    """For a product of operands with so many bytes an element."""
    if itemsize > 2:
        return hardware.flops * hardware.float32_speed * 4 / itemsize
    return hardware.flops * (1 if itemsize == 2 else hardware.float8_speed if itemsize == 1 else hardware.float4_speed)


def kernel_seconds(work: Work, hardware: Hardware) -> float:
    if isinstance(work, Matmul):
        busy = _matmul_seconds(work, hardware)
    elif isinstance(work, Attention):
        if work.backward_passes == 0:
            return 0.0
        busy = _attention_seconds(work, hardware)
        busy *= work.backward_passes / hardware.attention_backward_speed if work.backward_passes else 1
    else:
        busy = _stream_seconds(work, hardware)
    return max(hardware.launch_seconds + busy, hardware.kernel_seconds)


def _matmul_seconds(work: Matmul, hardware: Hardware) -> float:
    size, peak = hardware.tile_size, peak_flops(work.itemsize, hardware)
    # Either side can be the rows. Without tensor cores, a thin product gets a thin tile.
    step = size if peak > peak_flops(4, hardware) else min(size, 4)
    thin, wide = sorted((work.m, work.n))
    padded = 2 * work.batch * -(-thin // step) * step * wide * work.k
    wave = 2 * hardware.processors * size * min(size, step * max(thin, 1)) * work.k / (1 + work.k / SPLIT_DEPTH)
    compute = (padded + hardware.matmul_tail * wave) / (hardware.efficiency * peak)
    is_narrow = work.itemsize < 2 and peak > hardware.flops  # or else its weights are widened
    if not work.is_grouped:
        compute /= hardware.narrow_speed if is_narrow else 1
        return _overlapped(compute, _memory_seconds(work.bytes, 1, hardware), hardware)
    compute /= hardware.expert_float8_speed if is_narrow else hardware.expert_speed
    memory = _memory_seconds(work.bytes, hardware.expert_memory_speed, hardware)
    return _overlapped(compute, memory, hardware) + hardware.expert_seconds


def _attention_seconds(work: Attention, hardware: Hardware) -> float:
    if not work.pairs:
        return _memory_seconds(work.bytes, 1, hardware)
    tile, processors = 2 * hardware.tile_size, hardware.processors
    rows, span = min(work.queries, tile), work.pairs / work.queries
    rate = min(hardware.efficiency * hardware.attention_speed, 1) * peak_flops(work.itemsize, hardware)
    # The softmax runs on other units, beside the products.
    pair = math.hypot(2 * (work.depth + work.value_depth) / rate, hardware.softmax_flops / hardware.flops)
    # A tile on the edge of a mask is computed whole.
    visited = min(span + (rows - 1) / 2, work.keys) if hardware.tile_size > 1 else span
    tiles = work.heads * work.queries / tile
    compute = work.heads * work.queries * visited * pair
    # Keys beyond the number of queries are shared among processors, so they make no tile longer.
    longest = rows * min(2 * span, work.keys, work.queries) * pair * processors
    memory = _memory_seconds(work.bytes, hardware.attention_memory_speed, hardware)

    # Libraries have one kernel for a single query and another for many, and a few queries lie between.
    many = min((work.queries - 1) / (tile - 1), 1)
    compute += many * hardware.prefill_tile_seconds * tiles / processors
    busy = _overlapped(_overlapped(compute, hardware.attention_tail * longest, hardware), memory, hardware)
    new_bytes = work.kv_heads * min(work.queries, work.keys) * (work.depth + work.value_depth) * work.itemsize
    prefill = hardware.prefill_seconds + hardware.prefill_key_passes * new_bytes / hardware.memory_bandwidth
    splitting = span / (span + SPLIT_KEYS) * processors / (processors + work.kv_heads)
    decode = hardware.decode_seconds + hardware.decode_head_seconds * work.kv_heads / processors
    return busy + many * prefill + (1 - many) * (decode + hardware.split_keys_seconds * splitting)


def _stream_seconds(work: Stream, hardware: Hardware) -> float:
    rate = min(hardware.efficiency * hardware.elementwise_speed, 1) * peak_flops(4, hardware)
    cached = hardware.cache_bytes / (hardware.cache_bytes + work.bytes) if work.bytes else 0
    moved = work.bytes * (1 - cached + cached / hardware.elementwise_memory_speed)
    return _overlapped(work.flops / rate, _memory_seconds(moved, 1, hardware), hardware)


def _memory_seconds(moved: float, speed: float, hardware: Hardware) -> float:
    return moved / (min(hardware.memory_efficiency * speed, 1) * hardware.memory_bandwidth)


def _overlapped(first: float, second: float, hardware: Hardware) -> float:
    """A norm of the two times, which goes from their sum to the longer as `overlap` goes from 0 to 1."""
    shorter, longer = (first, second) if first < second else (second, first)
    serial = 1 - hardware.overlap
    if not serial or not shorter:
        return longer
    return longer * math.pow(1 + math.pow(shorter / longer, 1 / serial), serial)
