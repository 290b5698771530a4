"""Plans, exports and kernels must stay as they are recorded here, so that a refactor proves itself.

After a change that is meant to alter them, run `pytest tests/golden --rewrite-golden` and read the diff.
"""

import hashlib
import json
from pathlib import Path

import pytest

import axiscope
from axiscope.backends import llvm
from axiscope.examples import list_examples
from axiscope.kernels.strategy import Cpu
from axiscope.runtime.assembly import schedules
from export.plans import BERT, GPT2, LLAMA, PHI3, REQUESTS, preset
from random_placements import random_plan

FOLDER = Path(__file__).parent / "files"
ONE_LAYER = {"num_hidden_layers": 1}
MERGED = {"path": str(Path(__file__).parents[1] / "runtime" / "shards-1" / "model.onnx")}
PLANS = {
    **{
        each["name"]: lambda each=each: each["request"]
        for each in list_examples()
        if "source" in each["request"]["program"]
    },
    **{name: REQUESTS[name] for name in ("stages", "twice_uneven", "crossed")},
    "bert": lambda: BERT,
    "dynamo": lambda: {"program": MERGED, "mesh": {"tp": 2}, "shard": {"*.q.weight": "S[1]"}},
    "llama_shared_heads": lambda: preset(LLAMA, "tensor", 8, dtype="bfloat16"),
    "llama_fully_sharded_sequence": lambda: preset(LLAMA | ONE_LAYER, "fully_sharded_sequence", 4),
    "gpt2_data_tensor": lambda: preset(GPT2 | {"n_layer": 1}, "data_tensor", 6, dtype="float16"),
    "phi3_tensor": lambda: preset(PHI3 | ONE_LAYER, "tensor", 2),
    "mlp_on_targets": lambda: {"program": {"example": "mlp"}, "devices": {"up": "cuda", "down": "blas"}},
}
KERNELS = [
    *((name, "llvm") for name in ("mlp", "fused_qkv", "loop_nest", "bert", "llama_shared_heads", "gpt2_data_tensor")),
    *((name, target) for name in ("attention", "llama_shared_heads") for target in ("cuda", "vulkan")),
]


@pytest.fixture
def golden(request):
    def compare(name, lines):
        text, path = "".join(f"{line}\n" for line in lines), FOLDER / f"{name}.txt"
        if request.config.getoption("--rewrite-golden"):
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8")

    return compare


def digest(value):
    """For what is too long to read. Times are rounded, since libraries sum floats in different orders."""
    rounded = json.loads(json.dumps(value), parse_float=lambda text: f"{float(text):.9g}")
    return hashlib.sha256(json.dumps(rounded, sort_keys=True).encode()).hexdigest()[:16]


def described(plan):
    shown = plan.to_json()
    for name, tensor in shown["tensors"].items():
        yield f"{name} = {tensor['op']}({', '.join(tensor['operands'])}): {tensor['placement']} {tensor['local_shape']}"
    for move in shown["collectives"] + shown["transfers"]:
        yield f"{move['kind']} of {move['tensor']}, {move['sent_bytes']} bytes: {move['why']}"
    yield from (note["message"] for note in shown["diagnostics"] + shown["suggestions"])
    yield from (
        f"{name}: {value:.9g}" if isinstance(value, float) else f"{name}: {value}"
        for name, value in shown["totals"].items()
    )
    yield from filter(None, shown["sources"].values())
    yield f"shards: {digest([plan.shards(name) for name in shown['order']])}"
    yield f"explanations: {digest([plan.explain(name) for name in shown['order'][::7]])}"
    yield f"profile: {digest(plan.profile())}"


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_and_its_exports(golden, name):
    plan = axiscope.plan(PLANS[name]())
    scripts = [f"{each['name']}: {digest(each['script'])}" for each in plan.passes()]
    exports = [f"{format}: {digest(plan.export(format))}" for format in ("jax", "dtensor", "tvmscript", "markdown")]
    golden(f"plan-{name}", [*described(plan), *scripts, *exports])


@pytest.mark.long
def test_random_plans(golden):
    golden("plans-random", (f"{seed}: {digest(list(described(random_plan(seed)[0])))}" for seed in range(60)))


@pytest.mark.parametrize(("name", "target"), KERNELS)
@pytest.mark.sampled(3)
def test_the_kernels(golden, monkeypatch, tmp_path, name, target):
    """As loops for one kind of CPU, whichever runs the test, and with no tuning record."""
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(llvm, "_cpu", lambda: Cpu(32, 16))
    schedules.cache_clear()
    lines = []
    for kernel in axiscope.plan(PLANS[name]() | {"devices": {"*": target}}).kernels():
        code = kernel["code"]
        lines.append(f"{kernel['name']} ×{kernel['launches']}, {kernel['implementation']}: {' '.join(kernel['ops'])}")
        lines.append(f"    {' | '.join(code['schedule'].splitlines())}")
        lines.append(f"    loops: {digest(code['loops'])}" + f", code: {digest(code['asm'])}" * (target != "llvm"))
    schedules.cache_clear()
    golden(f"kernels-{name}-{target}", lines)
