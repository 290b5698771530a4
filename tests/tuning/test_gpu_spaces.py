"""GPU design spaces and their postprocessors. CUDA candidates run in the host harness, and Vulkan's on lavapipe."""

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.backends.cuda.kernels import GPU
from axiscope.kernels import gpu_spaces
from axiscope.kernels.gpu_strategy import naive
from axiscope.targets.backend import Workload
from axiscope.targets.space import Postprocessor
from axiscope.tuning.evolution import SAMPLE, Evolution
from axiscope.tuning.funnel import Funnel
from cuda.forms import matmul_form, op_form, whole_numbers
from cuda.harness import execute
from programs import assert_right, plan, script

HALF = Workload(matmul_form("float16", 512, 512, 512))
MATMUL = script("y = R.matmul(x, w)\nreturn y", x=(48, 64), w=(64, 40))


def search(space):
    return Evolution(space, Funnel([SAMPLE, *(check.name for check in space.postprocessors)]), seed=0)


def test_both_orders_accept_the_same_candidates_and_no_refused_one_is_tensorized():
    space = gpu_spaces.gpu_space(HALF, GPU)
    # Small enough to tensorize them all, with candidates past the limits of threads, shared memory and registers.
    knobs = {"down": (1, 8), "across": (8,), "rows": (16, 32), "columns": (16,), "depth": (32,), "stages": (2, 16)}
    spaces = [space._replace(knobs=knobs | {"parts": (1,)})]
    spaces += [space._replace(knobs=dict(zip(space.knobs, zip((1, 1, 128, 64, 32, 2, 1)), strict=True)))]
    spaces += [space._replace(knobs=dict(zip(space.knobs, zip((2, 2, 16, 16, 128, 11, 1)), strict=True)))]
    assert [check.name for check in space.postprocessors] == ["VerifyGPUCode", "RewriteTensorize"]
    nests, reasons = {}, set()

    def rewrite(schedule):
        return nests.setdefault(schedule.trace, gpu_spaces.rewrite_tensorize(schedule))

    def accepted(*order):
        searches = [search(each._replace(postprocessors=order)) for each in spaces]
        found = {trace for each in searches for _, trace in each.propose(8)}
        reasons.update(reason for each in searches for reason in each._funnel.stages["VerifyGPUCode"].reasons)
        return found

    tensorize = Postprocessor("RewriteTensorize", rewrite)
    first = accepted(gpu_spaces.VERIFY, tensorize)
    assert set(nests) == first and len(first) == 4
    assert accepted(tensorize, gpu_spaces.VERIFY) == first and len(nests) == 10
    assert all(any(word in reason for reason in reasons) for word in ("threads", "shared memory", "registers"))
    for trace, nest in nests.items():  # what the trace predicted is what tensorizing made
        fits = nest.threads <= GPU.max_threads and sum(each.type.bytes for each in nest.shared) <= GPU.max_shared_bytes
        assert fits or trace not in first


@pytest.mark.parametrize(
    "form",
    [
        matmul_form("float16", 24, 40, 32),
        matmul_form("float32", 17, 24, 12),
        op_form("nn.softmax", "float32", (5, 520), axis=1),
        op_form("add", "float32", (9, 200), (200,)),
    ],
    ids=["tensor cores", "tiled", "softmax", "elementwise"],
)
@pytest.mark.sampled(2)
def test_candidates_of_every_kind_give_the_naive_numbers(form):
    workload, arrays, backend = Workload(form), whole_numbers(form), axiscope.Target("cuda").backend
    space = backend.design_space(workload)
    if "rows" in space.knobs:  # the harness takes long over large tiles
        space = space._replace(knobs={name: options[:2] for name, options in space.knobs.items()})
    expected, candidates = execute(naive(workload, GPU), arrays), search(space).propose(3)
    assert len(candidates) == 3
    for _, trace in candidates:
        np.testing.assert_allclose(execute(backend.replay(workload, trace), arrays), expected, 1e-5, err_msg=str(trace))


def test_with_no_gpu_candidates_are_sampled_and_verified(monkeypatch):
    def nothing():
        raise AxiscopeError("There is no driver.")

    monkeypatch.setattr(axiscope.Target("cuda").backend, "attached", nothing)
    report = axiscope.tune({"program": {"source": MATMUL.replace("float32", "float16")}, "devices": {"*": "cuda"}}, 6)
    sample, verify, tensorize, measure, _ = report["stages"]
    assert (sample["candidates"], measure["candidates"], report["trials"]) == (6, 0, 0)
    assert tensorize["candidates"] == verify["candidates"] - verify["refused"] < 6
    assert "not measured. There is no driver." in report["notes"][0]


@pytest.mark.long
def test_vulkan_is_tuned_and_edited_like_any_target(tmp_path, monkeypatch):
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path))
    planned = plan(script("y = R.nn.softmax(x)\nreturn y", x=(6, 300)), 1, devices={"*": "vulkan"})
    (row,) = axiscope.tune(planned, 3)["kernels"]
    assert row["target"] == "vulkan" and len(row["trial_seconds"]) == 3 and all(row["trial_seconds"])
    assert_right(planned)
    assert planned.time_kernel("y", "bind i0 block")[1]["seconds"] > 0
    long = plan(script("y = R.sum(x, axis=1)\nreturn y", x=(8000, 4001)), 1, devices={"*": "vulkan"})
    with pytest.raises(AxiscopeError, match="end so long a loop early"):
        long.time_kernel("y", "")
