"""Staged matmuls in the harness, and that the harness fails a kernel that is wrong in the ways a GPU's can be."""

import re

import numpy as np
import pytest

from axiscope.backends.cuda.kernels import GPU
from axiscope.codegen.ptx import compile_to_ptx
from axiscope.ir.arithmetic import cast, multiply, reduce, variable
from axiscope.ir.expression import Load
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.types import TensorType
from axiscope.kernels.gpu_schedule import GpuSchedule
from axiscope.kernels.gpu_strategy import TENSOR_TILES, TILES, Tile, tiled_by
from cuda.forms import BACKEND, matmul_form, matmul_reference, op_form, schedules, whole_numbers
from cuda.harness import KernelFault, execute

LAYOUTS = [(), (1,), (0,), (0, 1)]


def with_tile(form, tile, tensorized):
    return tiled_by(GpuSchedule.of(form, GPU), tile, tensorized).verified()


def test_every_tile_fits():
    for tiles, dtype in ((TENSOR_TILES, "float16"), (TILES, "float32")):
        assert all(with_tile(matmul_form(dtype, 512, 512, 512), tile, dtype == "float16").stages for tile in tiles)


# The largest tile, as x @ W and as x @ W.T, and then lines of every length that changes the shared layout.
@pytest.mark.parametrize(("number", "tile"), list(enumerate([*TENSOR_TILES[:1] * 2, *TENSOR_TILES[-4:]])), ids=str)
@pytest.mark.sampled(2)
def test_tensor_tiles_are_exact_and_have_no_bank_conflict(number, tile):
    transposed, dtype = LAYOUTS[number % 4], ("float16", "bfloat16")[number % 3 % 2]
    form = matmul_form(dtype, tile.rows - 8, tile.columns, tile.stages * tile.depth + 8, transposed, tail=number > 1)
    schedule, arrays = with_tile(form, tile, True), whole_numbers(form)
    assert all(side.is_copied for side in schedule.staged)
    actual = execute(schedule, arrays, backwards=number % 2, conflicts=0)
    np.testing.assert_array_equal(actual, matmul_reference(arrays, transposed))


@pytest.mark.parametrize(("number", "tile"), list(enumerate([TILES[0], *TILES[2:]])), ids=str)
def test_register_tiles_are_exact(number, tile):
    transposed = LAYOUTS[number % 4]
    form = matmul_form("float32", tile.rows + 4, tile.columns - 4, 2 * tile.depth + 4, transposed, tail=True)
    arrays = whole_numbers(form)
    actual = execute(with_tile(form, tile, False), arrays, backwards=number % 2)
    np.testing.assert_array_equal(actual, matmul_reference(arrays, transposed))


@pytest.mark.parametrize(
    ("dtype", "sizes", "transposed", "batch", "implementation", "kernels"),
    [
        ("float16", (33, 71, 45), (), (2,), "tensor_cores", 1),
        ("bfloat16", (70, 35, 72), (1,), (), "tensor_cores", 1),
        ("float16", (18, 36, 20), (0,), (), "tensor_cores", 1),
        ("bfloat16", (4, 24, 2048), (1,), (), "tensor_cores", 2),
        ("float32", (33, 71, 45), (1,), (2, 3), "tiled", 1),
        ("float32", (3, 20, 2048), (), (), "tiled", 2),
    ],
)
def test_odd_batched_and_deep_matmuls(dtype, sizes, transposed, batch, implementation, kernels):
    form = matmul_form(dtype, *sizes, transposed, batch, tail=True)
    (name, schedule), arrays = next(iter(schedules(form).items())), whole_numbers(form)
    assert (name, len(BACKEND.kernels(schedule))) == (implementation, kernels)
    np.testing.assert_array_equal(execute(schedule, arrays), matmul_reference(arrays, transposed))


def test_both_factors_from_one_operand_and_widened_before_they_multiply():
    (row, column), k = spatial_loops((24, 24)), variable("k", 40)
    factors = (cast(Load("float16", 0, (axis, k)), "float32") for axis in (row, column))
    form = Form((TensorType((24, 40), "float16"),), (24, 24), reduce("add", [k], multiply(*factors)))
    (x,) = whole_numbers(form)
    for name in ("tensor_cores", "tiled"):
        np.testing.assert_array_equal(execute(schedules(form)[name], [x]), x.astype("float32") @ x.T)


def test_infinity_in_the_last_term_does_not_meet_the_padding():
    form = matmul_form("float16", 16, 16, 24)
    left, right = np.ones((16, 24), "float16"), np.ones((24, 16), "float16")
    left[:, -1] = right[-1] = np.inf
    for name in ("tensor_cores", "tiled"):
        assert np.isposinf(execute(schedules(form)[name], [left, right])).all()


def changed(pattern, replacement, occurrence):
    def edit(text):
        found = list(re.finditer(pattern, text))[occurrence]
        return text[: found.start()] + found.expand(replacement) + text[found.end() :]

    return edit


def goes_wrong(schedule, edit):
    arrays = whole_numbers(schedule.form)
    try:
        return not np.array_equal(execute(schedule, arrays, edit), execute(schedule, arrays))
    except KernelFault:
        return True


BARRIER, WAIT = r"  (tail )?call void @llvm.nvvm.barrier.*", r"  (tail )?call void @llvm.nvvm.cp.async.wait.*"


@pytest.mark.parametrize(
    ("pattern", "replacement", "occurrence"),
    [
        *((BARRIER, "", occurrence) for occurrence in range(2)),
        *((WAIT, "", occurrence) for occurrence in range(3)),
        (r"wait.group\(i32 1\)", "wait.group(i32 2)", 1),
        (r"(call .*x4).trans", r"\1", 0),
    ],
)
def test_a_broken_pipeline_fails(pattern, replacement, occurrence):
    schedule = with_tile(matmul_form("float16", 32, 32, 160), Tile(32, 32, 32, 16, 16, 3), True)
    assert goes_wrong(schedule, changed(pattern, replacement, occurrence))


@pytest.mark.parametrize(
    ("form", "occurrence"),
    [
        *((matmul_form("float32", 16, 32, 128), occurrence) for occurrence in range(2)),
        *((op_form("nn.softmax", "float32", (1, 512), axis=1), occurrence) for occurrence in range(3)),
    ],
)
def test_a_removed_barrier_fails(form, occurrence):
    assert goes_wrong(next(iter(schedules(form).values())), changed(BARRIER, "", occurrence))


@pytest.mark.parametrize("size", [1, 16], ids=["misaligned", "past the end"])
@pytest.mark.parametrize("buffer", ["in0", "out"])
def test_a_stray_access_fails(buffer, size):
    schedule = schedules(op_form("abs", "float32", (256 + 4 * (size == 1),)))["coalesced"]
    moved = rf"  %moved = getelementptr i8, ptr addrspace(1) %{buffer}, i64 {size}\n\1%moved,"
    with pytest.raises(KernelFault, match="misaligned, or outside"):
        execute(schedule, whole_numbers(schedule.form), changed(rf"(  \S+ = getelementptr .*)%{buffer},", moved, 0))


@pytest.mark.parametrize("transposed", [(), (1,)])
def test_a_large_half_matmul_is_pipelined_on_tensor_cores(transposed):
    name, schedule = next(iter(schedules(matmul_form("float16", 4096, 4096, 4096, transposed)).items()))
    assert name == "tensor_cores" and schedule.trace[-2:] == (("stage", 3), ("tensorize",))
    _, ptx = compile_to_ptx(BACKEND.kernels(schedule)[0].source)
    (loop,) = re.findall(r"\n(\$L\w+):(.*)bra\s+\1;", ptx, re.S)
    counts = [loop[1].count(word) for word in ("mma.sync", "ldmatrix", "cp.async.cg", "bar.sync", "ld.", "st.")]
    assert counts == [128, 32, 12, 1, 0, 0]
