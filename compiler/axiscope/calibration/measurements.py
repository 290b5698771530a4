"""One measurement, and the work that each kind of row stands for."""

from typing import NamedTuple

from axiscope.documents.hardware import Hardware, TableName
from axiscope.prediction.kernels import Attention, Matmul, Stream, Work, kernel_seconds, routing_of
from axiscope.prediction.network import Traffic, traffic_seconds


class Layer(NamedTuple):
    """Kernels that were timed together."""

    kernels: tuple[Work, ...]
    quantized: int = 0  # elements that a kernel before them narrows from 16 bits to 8


class Measurement(NamedTuple):
    table: TableName
    work: Work | Layer | Traffic
    seconds: float

    def predicted(self, hardware: Hardware) -> float:
        if isinstance(work := self.work, Layer):
            before = [Stream(0, round(3 * work.quantized / hardware.quantize_speed))] if work.quantized else []
            return sum(kernel_seconds(kernel, hardware) for kernel in (*before, *work.kernels))
        return traffic_seconds(work, hardware) if isinstance(work, Traffic) else kernel_seconds(work, hardware)


def matmul(itemsize: int, m: int, k: int, n: int) -> Matmul:
    return Matmul(1, m, n, k, itemsize, itemsize * (m * k + k * n + m * n))


def matmul_fp8(m: int, k: int, n: int) -> Layer:
    """A benchmark quantises the activations in a kernel of their own. Engines leave that to the one before."""
    return Layer((Matmul(1, m, n, k, 1, m * k + k * n + 2 * m * n),), m * k)


def attention_prefill(itemsize: int, batch: int, heads: int, kv_heads: int, head_size: int, seq: int) -> Attention:
    moved = 2 * itemsize * batch * (heads + kv_heads) * seq * head_size
    pairs = seq * (seq + 1) // 2
    return Attention(batch * heads, batch * kv_heads, seq, seq, head_size, head_size, pairs, itemsize, moved)


def attention_decode(itemsize: int, batch: int, heads: int, kv_heads: int, head_size: int, context: int) -> Attention:
    moved = 2 * itemsize * batch * (heads + kv_heads * context) * head_size
    return Attention(batch * heads, batch * kv_heads, 1, context, head_size, head_size, context, itemsize, moved)


def experts(itemsize: int, tokens: int, hidden: int, width: int, chosen: int, count: int, tp: int, ep: int) -> Layer:
    """From dispatch to combine on one device, as a plan has them. Only the weights may have 8 bits."""
    if chosen > count:
        raise ValueError("`chosen` is more than `experts`")
    width, wide = -(-width // tp), max(itemsize, 2)
    _, touched, each = routing_of(-(-count // ep), tokens, chosen / count)
    rows = touched * each

    def product(n: int, k: int) -> Matmul:
        return Matmul(touched, each, n, k, itemsize, itemsize * touched * n * k + wide * rows * (n + k), True)

    dispatch = Stream(0, wide * hidden * (rows + min(tokens, rows)))
    gate, combine = (
        Stream(5 * rows * width, 3 * wide * rows * width),
        Stream(2 * rows * hidden, wide * hidden * (rows + tokens)),
    )
    return Layer((dispatch, product(2 * width, hidden), gate, product(hidden, width), combine))


def collective(itemsize: int, kind: str, devices: int, elements: int, devices_per_node: int) -> Traffic:
    """`elements` is the larger of what a device has before and after, as NCCL's tests count it."""
    sent = (2 if kind == "all_reduce" else 1) * itemsize * elements * (devices - 1) // devices
    return Traffic(kind, sent, min(devices, devices_per_node), -(-devices // devices_per_node))
