"""Any legal schedule gives the naive loop nest's numbers, and writes nothing outside its result."""

import platform
import random
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from axiscope import AxiscopeError
from axiscope.backends.llvm import kernels_of
from axiscope.codegen.host import host_cpu
from axiscope.ir.types import DTYPES, TensorType
from axiscope.kernels.replaying import replay_on_cpu
from axiscope.kernels.schedule import Schedule
from axiscope.kernels.spaces import cpu_space
from axiscope.kernels.strategy import Cpu, default_schedule, online_attention, register_tiled
from axiscope.ops import form_of
from axiscope.ops.reference import evaluate_op
from axiscope.tuning.evolution import Evolution
from axiscope.tuning.funnel import Funnel
from kernels.executing import execute
from programs import plan, script

WINDOW = {"strides": (1, 2), "padding": (1, 1, 1, 0), "dilation": (1, 1)}
PROBLEMS = [
    ("matmul", [(13, 7), (7, 19)], {}),
    ("matmul", [(2, 1, 7, 5), (3, 5, 35)], {}),
    ("matmul", [(200, 33), (33, 150)], {}),
    ("matmul", [(1, 70), (70, 133)], {}),
    ("nn.conv", [(2, 3, 6, 21), (7, 3, 3, 2)], WINDOW | {"groups": 1}),
    ("nn.softmax", [(5, 141)], {"axis": 1}),
    ("nn.softmax", [(6, 3, 11)], {"axis": 0}),
    ("sum", [(3, 9, 70)], {"axis": (0, 2), "keepdims": False}),
    ("permute_dims", [(5, 9, 11)], {"axes": (2, 0, 1)}),
]

_PRODUCT = script("return R.nn.gelu(R.matmul(x, w) + b)", x=(2, 27, 45), w=(45, 75), b=(75,))
KERNEL_KINDS = {
    "matmul": _PRODUCT,
    "bfloat16": _PRODUCT.replace("float32", "bfloat16"),
    "one row": script("return R.matmul(x, R.permute_dims(w))", x=(1, 45), w=(75, 45)),
    "convolution": script("return R.nn.conv2d(x, w, padding=1)", x=(1, 3, 9, 21), w=(19, 3, 3, 3)),
    "attention": script("return R.nn.attention(q, k, v)", q=(1, 37, 2, 12), k=(1, 70, 2, 12), v=(1, 70, 2, 9)),
    "norm": script("m = x - R.mean(x, axis=1, keepdims=True)\nreturn m / R.max(m, axis=1, keepdims=True)", x=(5, 77)),
    "elementwise": script("return R.exp(x) * y", x=(3, 1100), y=(1100,)),
    "reduction": script("return R.sum(x, axis=0)", x=(9, 77)),
}


def main_launch(source):
    return [launch for launch in plan(source, 1).builder().executable().launches if launch.offered][-1]


def problem(op, shapes, attributes):
    arrays = [np.random.default_rng(len(shape)).standard_normal(shape, np.float32) for shape in shapes]
    form = form_of(op, tuple(TensorType(shape, "float32") for shape in shapes), attributes)
    return form, arrays, evaluate_op(op, arrays, attributes)


def sample_schedule(form, choose):
    """Random steps, of which the refused ones are skipped."""
    schedule = Schedule.naive(form)

    def attempt(*step):
        nonlocal schedule
        try:
            schedule = schedule.replay((step,))
        except AxiscopeError:
            return

    if choose.random() < 0.7:
        attempt("accumulate")
    for _ in range(choose.randint(0, 3)):
        attempt("split", choose.choice(schedule.loops).name, choose.choice((2, 3, 4, 8)))
    for _ in range(5):
        attempt("reorder", *choose.sample([loop.name for loop in schedule.loops], len(schedule.loops)))
    attempt(choose.choice(("vectorize", "vectorize", "unroll")), schedule.loops[-1].name)
    for loop in schedule.tile:
        attempt("unroll", loop.name)
    for loop in schedule.loops[: choose.randint(0, 2)]:
        attempt("parallel", loop.name)
    attempt("pack", choose.randint(0, 2))
    if choose.random() < 0.5:
        attempt("prefetch", choose.randint(0, 1), choose.choice(schedule.loops).name)
    try:
        return schedule.verified()
    except AxiscopeError:
        return sample_schedule(form, choose)


@pytest.mark.parametrize(("op", "shapes", "attributes"), PROBLEMS)
@pytest.mark.sampled(3)
def test_sampled_schedules(op, shapes, attributes):
    form, arrays, expected = problem(op, shapes, attributes)
    for seed in range(12):
        schedule = sample_schedule(form, random.Random(seed))
        got = execute(schedule, arrays, host_cpu())
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4, err_msg=str(schedule))


@pytest.mark.parametrize("source", KERNEL_KINDS.values(), ids=KERNEL_KINDS)
@pytest.mark.sampled(3)
def test_the_tuners_candidates_of_every_kind_give_the_naive_numbers(source):
    launch, cpu = main_launch(source), host_cpu()
    form = launch.workload.form
    arrays = [np.random.default_rng(0).standard_normal(shape).astype(DTYPES[dtype]) for shape, dtype in form.operands]
    expected = execute(Schedule.naive(form), arrays, cpu).astype("float32")
    candidates = Evolution(cpu_space(launch.workload, cpu), Funnel(["Sample", "VerifyRegisters"]), seed=0).propose(5)
    assert len(candidates) >= 3
    for _, trace in candidates:
        got = execute(replay_on_cpu(launch.workload, trace), arrays, cpu).astype("float32")
        np.testing.assert_allclose(
            got, expected, rtol=1e-2 if "16" in form.result.dtype else 1e-4, atol=1e-4, err_msg=str(trace)
        )


@pytest.mark.parametrize(
    ("triple", "name", "cpu", "instruction"),
    [
        ("x86_64-linux-gnu", "skylake-avx512", Cpu(64, 32), r"vfmadd\d+ps.*zmm"),
        ("x86_64-linux-gnu", "haswell", Cpu(32, 16), r"vfmadd\d+ps.*ymm"),
        ("aarch64-linux-gnu", "neoverse-n1", Cpu(16, 32), r"fmla\s+v\d+\.4s"),
    ],
)
@pytest.mark.sampled(3)
def test_contractions_compile_to_each_processors_vectors(triple, name, cpu, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(name)
    for kind in ("matmul", "bfloat16", "convolution", "attention"):
        workload = main_launch(KERNEL_KINDS[kind]).workload
        schedule = online_attention(workload.form, cpu) or register_tiled(workload, cpu)
        assembly = machine.emit_assembly(llvm.parse_assembly(kernels_of(schedule, cpu)[-1].module))
        assert len(re.findall(instruction, assembly)) >= 6, kind


@pytest.mark.parametrize("cpu", [Cpu(16, 16), Cpu(16, 32), Cpu(32, 16), Cpu(64, 32)], ids=str)
@pytest.mark.parametrize(("op", "shapes", "attributes"), PROBLEMS)
@pytest.mark.sampled(4)
def test_default_schedules_for_every_vector_width(cpu, op, shapes, attributes):
    form, arrays, expected = problem(op, shapes, attributes)
    schedule = default_schedule(form, cpu)
    assert Schedule.naive(form).replay(schedule.trace) == schedule
    np.testing.assert_allclose(execute(schedule, arrays, cpu), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("depth", "rows"), [(1024, 8), (3072, 8), (512, 16), (1040, 24)])
def test_a_tile_has_no_more_rows_in_one_set_of_the_cache_than_it_has_ways(depth, rows):
    form, arrays, expected = problem("matmul", [(48, depth), (depth, 16)], {})
    schedule = default_schedule(form, Cpu(64, 32))
    assert schedule.tile[0].iterations == rows
    np.testing.assert_allclose(execute(schedule, arrays, Cpu(64, 32)), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("trace", "reason"),
    [
        ([("split", "nope", 2)], "there is no loop `nope`"),
        ([("split", "i0", 0)], "positive factor"),
        ([("split", "i0", 4), ("split", "i0.1", 3)], "must be even"),
        ([("split", "i0", 4), ("reorder", "i0.1", "i0.0", "i1")], "stays inside"),
        ([("parallel", "i1")], "must be outermost"),
        ([("vectorize", "i0")], "only the innermost"),
        ([("accumulate",), ("vectorize", "k")], "runs in order"),
        ([("accumulate",), ("reorder", "k", "i0", "i1")], "unrolled or vectors"),
        ([("unroll", "i0"), ("unroll", "i1")], "at most 64 copies"),
        ([("pack", 1)], "cannot be packed"),
        ([("verified",)], "there is no step"),
    ],
)
def test_an_illegal_step_is_refused_with_its_reason(trace, reason):
    with pytest.raises(AxiscopeError, match=reason):
        Schedule.naive(problem(*PROBLEMS[0])[0]).replay(trace).verified()


def test_a_matmul_is_tiled_packed_threaded_and_uses_the_hosts_vectors():
    pack, matmul = plan(script("return R.matmul(x, w)", x=(96, 64), w=(64, 128)), 1).kernels()
    assert pack["name"].endswith("(pack)")
    assert {"parallel", "unroll", "vectorize", "pack"} <= {
        line.split()[0] for line in matmul["code"]["schedule"].splitlines()
    }
    assert f"<{host_cpu().lanes('float32')} x float>" in matmul["code"]["llvm"]
    if platform.machine() == "x86_64" and host_cpu().vector_bytes >= 32:
        assert matmul["code"]["asm"].count("vfmadd") >= 12
