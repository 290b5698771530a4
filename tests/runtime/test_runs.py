"""Building, calling and checking a run."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.runtime.assembly import make_executable
from axiscope.runtime.memory import plan_arena
from programs import assert_right, kinds, plan, script

BERT = Path(__file__).parents[1] / "models" / "bert.onnx"
MATMUL = script("return R.matmul(x, w)", x=(150, 70), w=(70, 90))
LOOKUP = script("y = R.take(table, ids, axis=0)\nreturn y", ids=(3,), table=(8, 4))


def operands(seed=0):
    random = np.random.default_rng(seed)
    return {"x": random.standard_normal((150, 70), np.float32), "w": random.standard_normal((70, 90), np.float32)}


def test_a_sharded_bert_matches_onnx_runtime():
    shard = {"*.query.weight": "R, S[1]", "*.intermediate.dense.weight": "R, S[1]", "input_ids": "S[0], R"}
    request = {"program": {"path": str(BERT)}, "dims": {"batch": 3, "seq": 11}, "mesh": {"dp": 2, "tp": 3}}
    planned = axiscope.plan(request | {"shard": shard})
    assert kinds(planned).count("all_reduce") == 4
    inputs = {"input_ids": np.arange(33).reshape(3, 11), "attention_mask": np.tri(3, 11, 7, "int64")}
    with planned.build() as run:
        np.testing.assert_allclose(run(inputs)[0], onnxruntime.InferenceSession(BERT).run(None, inputs)[0], atol=2e-5)
        assert run.processes == [os.getpid()]
    assert_right(planned)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int32"])
def test_collectives_carry_every_type(dtype):
    source = script("t = R.permute_dims(x)\nreturn (R.matmul(x, w), t)", x=(5, 12), w=(12, 7))
    planned = plan(source.replace("float32", dtype), 3, {"x": "S[1]", "t": "S[1]"})
    assert kinds(planned) == ["all_to_all", "all_reduce"]
    assert_right(planned)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.sampled(3)
def test_results_survive_later_calls_from_many_threads(threads):
    with plan(MATMUL, 1).build(threads) as run, ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda seed: run(operands(seed))[0], range(200)))
    for seed, result in enumerate(results):
        np.testing.assert_allclose(result, operands(seed)["x"] @ operands(seed)["w"], atol=1e-4)


def test_outputs_share_memory_with_nothing():
    x = np.ones(4, "float32")
    with plan(script("y = R.exp(x)\nreturn (x, y, y)", x=(4,))).build() as run:
        same, first, second = run({"x": x})
    assert not np.shares_memory(same, x) and not np.shares_memory(first, second)


def test_inputs_in_any_memory_order_or_a_wider_type():
    given = operands()
    with plan(MATMUL, 2, {"w": "S[1]"}).build() as run:
        (result,) = run({"x": np.asfortranarray(given["x"]), "w": given["w"].astype(">f8")})
    np.testing.assert_allclose(result, given["x"] @ given["w"], atol=1e-4)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"ids": [0, 1, 2]}, r"needs `table` \(float32\[8, 4\]\)"),
        ([[0, 1, 2]], "as a mapping"),
        ({"ids": [0, 1], "table": np.ones((8, 4))}, r"must have the shape \[3\]"),
        ({"ids": [0, [1, 2], 2], "table": np.ones((8, 4))}, "rows differ"),
        ({"ids": [0, 1.5, 2], "table": np.ones((8, 4))}, "must be int64"),
        ({"ids": ["0", "1", "2"], "table": np.ones((8, 4))}, "must be int64"),
        ({"ids": [0, 1, 2], "tabel": np.ones((8, 4))}, "Did you mean `table`"),
        ({"ids": [0, 8, 2], "table": np.ones((8, 4))}, "line 3.*`y` was given an index that is out of range"),
        ({"ids": [0, -9, 2], "table": np.ones((8, 4))}, "out of range"),
    ],
)
@pytest.mark.parametrize("placement", ["R", "S[0]"])
def test_bad_inputs_are_refused_and_the_run_goes_on(inputs, message, placement):
    table = np.arange(32, dtype="float32").reshape(8, 4)
    with plan(LOOKUP, 2, {"table": placement}).build() as run:
        with pytest.raises(AxiscopeError, match=message):
            run(inputs)
        np.testing.assert_array_equal(run({"ids": [7, -8, 3], "table": table})[0], table[[7, 0, 3]])
    with pytest.raises(AxiscopeError, match="closed"):
        run({"ids": [7, -8, 3], "table": table})


def test_an_opaque_call_is_planned_but_not_run():
    source = script('y = R.call_packed("mine", x, sinfo_args=R.Tensor((4,), "float32"))\nreturn y', x=(4,))
    planned = plan(source, 2, {"x": "S[0]"})
    assert kinds(planned) == ["all_gather"]
    with pytest.raises(AxiscopeError, match=r"line 3.*`mine`"):
        planned.build()


def test_a_run_too_large_for_the_machine_is_refused():
    with pytest.raises(AxiscopeError, match="this machine has"):
        plan(script("return R.exp(x)", x=(2**22, 2**22))).build()


def test_the_arena_reuses_memory():
    planned = plan(script("x = R.nn.softmax(x)\n" * 20 + "return x", x=(16, 16)), 1)
    executable = make_executable(planned.program, planned.prediction.fused)
    offsets, size = plan_arena(executable.instructions, ())
    assert (len(offsets), size) == (20, 2 * 16 * 16 * 4)


def test_planning_never_loads_llvm():
    code = (
        "import sys, axiscope; plan = axiscope.plan({'program': {'example': 'attention'}})\n"
        "plan.to_json(), plan.passes(), plan.explain('y'); sys.exit('llvmlite' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_one_device_takes_arrays_in_any_layout():
    """Arrays that are exactly as declared take a shortcut, which reads their address from NumPy's own structure."""
    x = np.arange(48, dtype="float32").reshape(6, 8)
    unaligned = np.frombuffer(b"\0" + x[:3, :4].tobytes(), "float32", offset=1).reshape(3, 4)
    with plan(script("return R.add(x, x)", x=(3, 4)), 1).build() as run:
        for given in (x[:3, :4].copy(), x.ravel()[5:17].reshape(3, 4), x[::2, ::2], x[:4, :3].T, unaligned):
            np.testing.assert_array_equal(run({"x": given})[0], 2 * given)
