"""The small programs that are timed to calibrate this machine.

Each is a chain of equal ops, so that its kernels meet the caches as a model's do: activations warm, and weights and
cached keys cold.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from axiscope.calibration import measurements
from axiscope.documents.hardware import TableName
from axiscope.ir.types import DTYPES, Shape
from axiscope.prediction.kernels import Work

COLD_BYTES = 128 << 20  # of those in a chain, which is more than a cache holds
LEAST_LINKS, MOST_LINKS = 4, 256


class Sizes(NamedTuple):
    dtype: str
    matmuls: list[tuple[int, int]]  # rows, and the side of a square weight
    norms: list[tuple[int, int]]  # rows and width
    prefills: list[tuple[int, int, int, int, int]]  # as the columns of their tables
    decodes: list[tuple[int, int, int, int, int]]


def _sizes(dtype: str, scale: int, most_flops: float) -> Sizes:
    rows = (1, 4, 16, 64, 128 * scale, 256 * scale, 1024 * scale)
    sides = (384 * scale, 768 * scale, 1536 * scale, 3072 * scale)
    heads = ((1, 12, 12, 32), (1, 8, 2, 64), (4, 8, 8, 64), (1, 16, 4, 128))
    groups = [(batch * scale, *others) for batch, *others in heads]
    return Sizes(
        dtype,
        [(1, 32), (16, 32), *((m, side) for m in rows for side in sides if 2 * m * side**2 <= most_flops)],
        [(m * scale, width * scale) for m in (1, 16, 128, 1024, 4096) for width in (384, 2048)],
        [(b, h, kv, size, seq * scale) for b, h, kv, size in groups for seq in (64, 192, 512)],
        [(b, h, kv, size, context * scale) for b, h, kv, size in groups for context in (64, 512, 2048)],
    )


SIZES = {"llvm": _sizes("float32", 1, 5e9), "cuda": _sizes("bfloat16", 4, 1e12)}


class Probe(NamedTuple):
    table: TableName
    work: Work | None  # of one link; a norm's is read from its form
    source: str
    links: int


def probes(sizes: Sizes) -> Iterator[Probe]:
    dtype, itemsize = sizes.dtype, DTYPES[sizes.dtype].itemsize
    for m, side in sizes.matmuls:
        links = _cold_links(itemsize * side**2)
        weights = {f"w{link}": (side, side) for link in range(links)}
        source = _chain("R.matmul({x}, w{link})", links, {"x0": (m, side)}, weights, dtype)
        yield Probe("matmul", measurements.matmul(itemsize, m, side, side), source, links)
    for m, width in sizes.norms:
        op = "R.nn.layer_norm({x}, gain, bias, axes=-1)"
        source = _chain(op, 2 * LEAST_LINKS, {"x0": (m, width)}, {"gain": (width,), "bias": (width,)}, dtype)
        yield Probe("elementwise", None, source, 2 * LEAST_LINKS)
    for row in sizes.prefills:
        source = _attention(row, row[-1], ', causal_mask="TopLeft"', LEAST_LINKS, dtype)
        yield Probe("attention_prefill", measurements.attention_prefill(itemsize, *row), source, LEAST_LINKS)
    for row in sizes.decodes:
        work = measurements.attention_decode(itemsize, *row)
        links = _cold_links(work.bytes)
        yield Probe("attention_decode", work, _attention(row, 1, "", links, dtype), links)


def _cold_links(link_bytes: int) -> int:
    return min(max(COLD_BYTES // link_bytes, LEAST_LINKS), MOST_LINKS)


def _attention(row: tuple[int, int, int, int, int], queries: int, mask: str, links: int, dtype: str) -> str:
    batch, heads, kv_heads, head_size, keys = row
    inputs = {"x0": (batch, queries, heads, head_size)}
    inputs |= {f"{name}{link}": (batch, keys, kv_heads, head_size) for link in range(links) for name in "kv"}
    return _chain(f"R.nn.attention({{x}}, k{{link}}, v{{link}}{mask})", links, inputs, {}, dtype)


def _chain(op: str, links: int, inputs: Mapping[str, Shape], weights: Mapping[str, Shape], dtype: str) -> str:
    parameters = ", ".join(f'{name}: R.Tensor({shape}, "{dtype}")' for name, shape in {**inputs, **weights}.items())
    body = [f'R.func_attr({{"num_input": {len(inputs)}}})']
    body += [f"x{link + 1} = {op.format(x=f'x{link}', link=link)}" for link in range(links)]
    return "\n    ".join([f"@R.function\ndef main({parameters}):", *body, f"return x{links}\n"])
