"""Checks the cuda target on a real GPU, and times it: PYTHONPATH=compiler:tests python benchmarks/gpu_check.py

It needs no network and no front-end build. Each stage is a process of its own, stopped at its deadline, so a kernel
that hangs or faults costs only that stage. The exit status is 1 if a result was wrong or a stage did not finish.
A missed speed target is shown, and is no failure.
"""

import argparse
import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial

from gpu_timing import computed, time_kernels

import axiscope
from attention_cases import PROBLEMS
from axiscope.api.request import parse_request
from axiscope.ir.graph import Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ops import form_of
from axiscope.ops.reference import evaluate_op
from axiscope.system.machine import available_cores
from axiscope.targets.backend import Workload
from backward_cases import GRADIENTS, SCATTERS
from cuda.forms import BACKEND, LARGER_OPS, larger_operands, schedules
from op_cases import CASES, Case, assert_matches
from programs import plan, script, single_op

CHECKS_END, ALL_END = 270, 460  # seconds from the start
DTYPES_CHECKED = ("float16", "bfloat16", "float32")
ON_GPU = {"*": "cuda"}


def check_ops(share, shares, small):
    """Every op, in every implementation that suits it."""
    larger = [
        Case(f"{op}-{dtype}{shapes}", op, larger_operands(dtype, shapes), attributes)
        for op, dtype, shapes, attributes, *_ in LARGER_OPS
    ]
    right = wrong = 0
    for case in [*larger, *CASES][share :: shares * (150 if small else 1)]:
        form, (graph, inputs) = form_of(case.op, case.types, case.attributes), single_op(case)
        if not form.result.size or BACKEND.refusal(case.op, form):
            continue
        for name in [name for name, suits in BACKEND.implementations.items() if suits(Workload(form))]:
            fields = {"program": {"source": ""}, "devices": ON_GPU, "strategies": {case.op: {"cuda": name}}}
            planned = axiscope.Plan(Program(graph), (DeviceMesh.create((1,)),), [], request=parse_request(fields))
            try:
                with planned.build(1) as run:
                    assert_matches(run(inputs)[0], evaluate_op(case.op, case.arrays, case.attributes))
                right += 1
            except AssertionError as error:
                print(f"WRONG {case.id} by {name}: {' '.join(str(error).split())[:400]}")
                wrong += 1
            except axiscope.AxiscopeError as error:  # the context may be ruined, so there is no going on
                raise SystemExit(f"FAILED {case.id} by {name}: {error}") from None
    print(f"ops, share {share + 1} of {shares}: {right} right, {wrong} wrong")
    return not wrong


def check_attention(small):
    """The online kernels against NumPy, with NaN in the blocks that they must skip."""
    problems = (replace(problem, dtype=dtype) for problem, dtype in itertools.product(PROBLEMS, DTYPES_CHECKED))
    cases = [(problem, {"poisoned": problem.distant_keys()}) for problem in problems]
    return check_cases("attention", cases[: 1 if small else None])


def check_backward(small):
    """Scatters and attention's gradients, likewise."""
    gradients = (each.of_type(dtype) for each, dtype in zip(GRADIENTS, itertools.cycle(DTYPES_CHECKED)))
    return check_cases("backward", [(case, {}) for case in (*gradients, *SCATTERS)][: 1 if small else None])


def check_cases(title, cases):
    wrong = 0
    for case, options in cases:
        name, schedule = next(iter(schedules(case.form()).items()))
        try:
            case.check(partial(computed, schedule), **options)
        except AssertionError as error:
            print(f"WRONG {title} {case} by {name}: {' '.join(str(error).split())[:400]}")
            wrong += 1
    print(f"{title}: {len(cases) - wrong} right, {wrong} wrong")
    return not wrong


def check_plans(small):
    """Whole programs against the unsharded NumPy reference."""
    tokens, width = (4, 16) if small else (200, 512)
    shapes = {"x": (tokens, width), "up": (width, 4 * width), "down": (4 * width, width)}
    mlp = script("return R.matmul(R.nn.gelu(R.matmul(x, up)), down)", **shapes)
    plans = {
        "MLP, matmuls on the GPU and the rest on the CPU": plan(mlp, 1, devices={"*": "llvm", "op:matmul": "cuda"})
    }
    llama = {"model_type": "llama", "hidden_size": width, "intermediate_size": 3 * width, "num_hidden_layers": 2}
    llama |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 1001 if not small else 11}
    rules = {"*.q_proj.weight": "S[0]", "*.up_proj.weight": "S[0]"}
    for dtype in () if small else ("float32", "float16", "bfloat16"):
        request = {"program": {"config": llama}, "dims": {"batch": 2, "seq": tokens}, "dtype": dtype}
        plans[f"Llama in {dtype}, sharded in two"] = axiscope.plan(
            request | {"mesh": {"tp": 2}, "shard": rules, "devices": ON_GPU}
        )
    plans["MLP, sharded in three"] = plan(mlp, 3, {"up": "S[1]"}, devices=ON_GPU)
    if not small:
        plans["GPT-2, sharded in four"] = axiscope.plan({"program": {"example": "gpt2"}, "devices": ON_GPU})
    is_right = True
    for title, planned in plans.items():
        report = planned.check().to_json()
        verdict = "right" if report["matches"] else f"WRONG from {report['first_difference']}"
        print(f"{title}: {verdict}, largest error {report['max_error']}, on {report['target']}")
        is_right &= report["matches"]
    return is_right


def _stage(function, *arguments):
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(0 if function(*arguments) else 1)


def run_stages(stages, deadline):
    """Run them side by side, and give the names of those that failed or had to be stopped."""
    spawn = multiprocessing.get_context("spawn")
    processes = {name: spawn.Process(target=_stage, args=stage) for name, stage in stages.items()}
    for process in processes.values():
        process.start()
    failed = []
    for name, process in processes.items():
        process.join(max(deadline - time.monotonic(), 0))
        if process.exitcode != 0:
            failed.append(name if process.exitcode else f"{name} (out of time)")
            process.kill()
    return failed


def main():
    start, parser = time.monotonic(), argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--small", action="store_true", help="a few tiny cases, to try this script itself")
    small = parser.parse_args().small
    try:
        for gpu in BACKEND.attached():
            print(f"{gpu['name']}: {gpu['architecture']}, {gpu['cores']} processors", flush=True)
    except axiscope.AxiscopeError as error:
        raise SystemExit(str(error)) from None
    shares = 1 if small else min(max(available_cores() // 2, 1), 6)
    checks = {f"ops {share + 1}": (check_ops, share, shares, small) for share in range(shares)}
    with tempfile.TemporaryDirectory() as os.environ["AXISCOPE_DATA_DIR"]:
        failed = run_stages(
            checks
            | {
                "plans": (check_plans, small),
                "attention": (check_attention, small),
                "backward": (check_backward, small),
            },
            start + CHECKS_END,
        )
        failed += run_stages({"timings": (time_kernels, small, start + ALL_END - 30)}, start + ALL_END)
    verdict = f"Failed: {', '.join(failed)}" if failed else "Every result was right"
    print(f"{verdict}, in {time.monotonic() - start:.0f} s.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
