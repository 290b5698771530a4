"""TVM's side of `tuning.py`: python tuning_peer.py SAMPLES TRIALS. The last line that it prints is JSON."""

import json
import os
import sys
import tempfile
import time

import tvm
import tvm.s_tir.tensor_intrin
from tvm import te
from tvm.s_tir import Schedule
from tvm.s_tir import meta_schedule as ms


def matmul(size, dtype):
    x, w = (te.placeholder((size, size), dtype, name) for name in "xw")
    k = te.reduce_axis((0, size), "k")
    y = te.compute((size, size), lambda i, j: te.sum(x[i, k].astype("float32") * w[k, j].astype("float32"), k), "y")
    return tvm.IRModule({"main": te.create_prim_func([x, w, y])})


def candidate_seconds(samples):
    """Replay a design space's trace with new decisions, and run the postprocessors up to VerifyGPUCode."""
    module, target = matmul(1024, "float16"), tvm.target.Target("nvidia/nvidia-a100")
    space = ms.space_generator.PostOrderApply(sch_rules="from-target", postprocs="from-target", mutator_probs={})
    context = ms.TuneContext(mod=module, target=target, space_generator=space, task_name="matmul")
    traces = [each.trace for each in context.generate_design_space() if "tensorize" in str(each.trace)]
    checks = list(context.space_generator.postprocs)
    checks = checks[: [type(check).__name__ for check in checks].index("VerifyGPUCode") + 1]
    start = time.perf_counter()
    for seed in range(samples):
        schedule = Schedule(module, seed=seed + 1, debug_mask=0, error_render_level="none")
        tvm.s_tir.schedule.Trace(traces[seed % len(traces)].insts, {}).apply_to_schedule(schedule, True)
        schedule.enter_postproc()
        all(check.apply(schedule) for check in checks)
    return (time.perf_counter() - start) / samples


def build(module, target, parameters):
    """TVM's own builder, but for its import of every tensor intrinsic, which alone can pass a worker's time limit."""
    from tvm.driver import build
    from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

    return build(RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module), target=target)


def search(trials):
    cores, name = len(os.sched_getaffinity(0)), tvm.target.codegen.llvm_get_system_cpu()
    os.environ["TVM_NUM_THREADS"] = str(cores)
    target = tvm.target.Target({"kind": "llvm", "mcpu": name, "num-cores": cores})
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        module, builder = matmul(512, "float32"), ms.builder.LocalBuilder(max_workers=cores, f_build=build)
        database = ms.tune_tir(module, target, folder, trials, builder=builder, num_tuning_cores=cores, seed=1)
        seconds = time.perf_counter() - start
        times = [sum(map(float, each.run_secs)) / len(each.run_secs) for each in database.get_all_tuning_records()]
    return {"search": seconds, "gflops": 2e-9 * 512**3 / min(times)}


if __name__ == "__main__":
    samples, trials = map(int, sys.argv[1:])
    print(json.dumps({"candidate": candidate_seconds(samples), **search(trials)}))
