"""GPU schedules are traces: they replay, their limits follow by arithmetic, and any legal one is right."""

import json
import random

import numpy as np
import pytest

from axiscope import AxiscopeError
from axiscope.backends.cuda.kernels import GPU
from axiscope.kernels.gpu_schedule import Gpu, GpuSchedule
from axiscope.kernels.gpu_strategy import IMPLEMENTATIONS, Tile, lowered, tiled_by
from axiscope.ops.reference import evaluate_op
from axiscope.targets.backend import Workload
from cuda.forms import matmul_form, matmul_reference, op_form, schedules, whole_numbers
from cuda.harness import execute

PROBLEMS = [
    ("nn.softmax", [(5, 72)], {"axis": 1}),
    ("nn.layer_norm", [(6, 3, 8), (6,), (6,)], {"axes": (0,), "epsilon": 1e-5}),
    ("sum", [(4, 9, 20)], {"axis": (0, 2), "keepdims": False}),
    ("matmul", [(2, 7, 12), (12, 20)], {}),
    ("permute_dims", [(5, 8, 12)], {"axes": (2, 0, 1)}),
]


def sample_schedule(form, choose):
    """Random steps, of which the refused ones are skipped, until they fit together."""
    while True:
        schedule = GpuSchedule.of(form, choose.choice((GPU, Gpu())))

        def attempt(*step):
            nonlocal schedule
            try:
                schedule = schedule.replay((step,))
            except AxiscopeError:
                return

        attempt("partial", choose.choice((1, 1, 2)))
        attempt(
            "fuse",
            "f",
            *choose.sample(
                [loop.name for loop in schedule.loops], choose.randint(0, 1) * 2 % (len(schedule.loops) + 1)
            ),
        )
        for _ in range(choose.randint(1, 3)):
            attempt("split", choose.choice(schedule.loops).name, choose.choice((2, 3, 4, 8, 32)))
        for _ in range(3):
            attempt("reorder", *choose.sample([loop.name for loop in schedule.loops], len(schedule.loops)))
        attempt(choose.choice(("vectorize", "parallel")), schedule.loops[-1].name)
        for loop in schedule.loops[: choose.randint(0, 2)]:
            attempt("bind", loop.name, "block")
        for loop in schedule.loops:
            attempt(
                *choose.choice(
                    (("bind", loop.name, "thread"), ("bind", loop.name, "team"), ("bind", loop.name, "none"))
                )
            )
        if schedule.loops[-1].iterations <= 4:
            attempt("unroll", schedule.loops[-1].name)
        try:
            return schedule.verified()
        except AxiscopeError:
            continue


@pytest.mark.parametrize(("op", "shapes", "attributes"), PROBLEMS)
def test_sampled_schedules(op, shapes, attributes, seeds=range(4)):
    form = op_form(op, "float32", *shapes, **attributes)
    arrays = whole_numbers(form)
    for seed in seeds:
        schedule = sample_schedule(form, random.Random(seed))
        actual = execute(schedule, arrays, backwards=seed % 2)
        np.testing.assert_allclose(actual, evaluate_op(op, arrays, attributes), 1e-5, 1e-5, err_msg=str(schedule))


def test_sampled_tiles(seeds=range(4)):
    for seed in seeds:
        choose, tensorized = random.Random(seed), seed % 2
        sizes, transposed = [choose.choice((8, 17, 24, 40)) for _ in range(3)], choose.choice([(), (0,), (1,), (0, 1)])
        form, schedule = matmul_form("float16" if tensorized else "float32", *sizes, transposed), None
        while not schedule:
            own = [choose.choice((16, 32) if tensorized else (1, 2, 4)) for _ in range(2)]
            shape = [size * choose.choice((1, 2) if tensorized else (2, 4, 6)) for size in own]
            tile = Tile(*shape, choose.choice((32, 64) if tensorized else (2, 4, 6)), *own, choose.randint(2, 4))
            try:
                schedule = tiled_by(GpuSchedule.of(form, GPU), tile, tensorized).verified()
            except AxiscopeError:
                continue
        arrays = whole_numbers(form)
        np.testing.assert_array_equal(execute(schedule, arrays), matmul_reference(arrays, transposed), str(tile))


def test_with_no_shuffles_a_team_works_through_shared_memory():
    form = op_form("nn.softmax", "float32", (3, 300), axis=1)
    schedule, arrays = IMPLEMENTATIONS["team"](Workload(form), Gpu()), whole_numbers(form)
    assert "Combine" not in str(lowered(schedule)[0][1])
    np.testing.assert_allclose(execute(schedule, arrays), evaluate_op("nn.softmax", arrays, {"axis": 1}), 1e-5)


@pytest.mark.parametrize(
    "form",
    [matmul_form("bfloat16", 64, 64, 4096), op_form("nn.softmax", "float32", (9, 4096), axis=1)],
    ids=["matmul", "softmax"],
)
def test_a_trace_replays_from_json_and_predicts_its_resources(form):
    for schedule in schedules(form).values():
        assert GpuSchedule.of(form, GPU).replay(json.loads(json.dumps(schedule.trace))) == schedule
        _, nest = lowered(schedule)[0]
        assert sum(buffer.type.bytes for buffer in nest.shared) <= schedule.shared_bytes <= GPU.max_shared_bytes
        assert (nest.tasks, nest.threads) == (schedule.tasks, schedule.threads)


def test_naive_suits_a_result_with_more_elements_than_a_grid_has_threads():
    form = op_form("negative", "int8", (3000,))
    schedule, arrays = (
        IMPLEMENTATIONS["naive"](Workload(form), GPU._replace(max_blocks=5)).verified(),
        whole_numbers(form),
    )
    np.testing.assert_array_equal(execute(schedule, arrays), -arrays[0])


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        ([("bind", "i0", "thread")], "at most 1024 threads"),
        ([("bind", "i1", "block")], "must be outermost"),
        ([("bind", "i0", "warp")], "binds to one of block, thread, team"),
        ([("split", "i1", 8), ("vectorize", "i1.1")], "lanes of a vector must divide 4"),
        ([("split", "i1", 24), ("bind", "i1.1", "team")], "a power of two of threads"),
        ([("fuse", "i0", "i1")], "a new name"),
        ([("accumulate",), ("fuse", "all", "i1", "k")], "only with its like"),
        ([("accumulate",)], "must be staged"),
        ([("stage", 2)], "needs an accumulated sum of products"),
        ([("accumulate",), ("stage", 2)], "a serial loop over an even number of unrolled steps"),
        ([("accumulate",), ("tensorize",)], "take 16 rows, columns and terms"),
        ([("partial", 3)], "parts must be equal"),
        ([("parallel", "i0")], "there is no step"),
    ],
)
def test_an_illegal_step_is_refused_with_its_reason(trace, reason):
    with pytest.raises(AxiscopeError, match=reason):
        GpuSchedule.of(matmul_form("float32", 2048, 2048, 64), GPU).replay(trace).verified()


@pytest.mark.parametrize(
    ("dtype", "tile", "reason"),
    [
        ("float16", Tile(256, 256, 64, 64, 64, 3), "bytes of shared memory"),
        ("float16", Tile(128, 128, 32, 128, 128), "255 registers"),
        ("float16", Tile(48, 64, 32, 16, 16), "powers of two"),
        ("float32", Tile(64, 64, 32, 32, 32), "take 16-bit floats"),
    ],
)
def test_a_tile_past_a_limit_is_refused_before_it_is_lowered(dtype, tile, reason):
    schedule = tiled_by(GpuSchedule.of(matmul_form(dtype, 512, 512, 512), GPU), tile, tensorized=True)
    with pytest.raises(AxiscopeError, match=reason):
        schedule.verified()
