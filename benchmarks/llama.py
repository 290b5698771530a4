"""Planning Llama 3 70B on eight devices, against JAX: python benchmarks/llama.py [--jax PYTHON] [--against FOLDER]

PYTHON is an interpreter that has jax. It traces and partitions the same unrolled model for eight CPU devices, from the
same shardings. It must also compile it, but only the two passes that partition are counted, as XLA's log times them.
Every figure is taken in a new process, so nothing is cached. Imports are not timed.

FOLDER is the `compiler` folder of another version, which then plans the same layouts in alternating runs. That version
gets the presets as rules, on at most 4,096 devices.

`--training` also plans a training step of Llama 3.1 405B on 8,192 devices, against the forward pass of 70B.
`--decoding` does the same for DeepSeek-V3's step of decoding, in two layouts.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys

import axiscope
from axiscope.examples import example_request

MOST_SECONDS, MOST_MEGABYTES = 1, 300
LARGE = {  # each with the preset that is nearest to it
    "data_tensor": {"dp": 1024, "tp": 8},
    "fully_sharded_sequence": {"fsdp": 1024, "tp": 8, "sequence": True},
    "data_sequence": {"pp": 8, "dp": 128, "tp": 8, "sequence": True},
}
MOST_TRAINING_RATIO, MOST_DECODING_RATIO = 3, 2
TRAINING = {
    "dims": {"batch": 2048, "seq": 8192},
    "workload": {"kind": "train", "microbatches": 32, "recompute": "selective"},
    "parallel": {"pp": 16, "dp": 64, "tp": 8, "sequence": True, "zero": 1},
}
SIZES_405B = {"hidden_size": 16384, "intermediate_size": 53248, "num_hidden_layers": 126, "num_attention_heads": 128}
LOG_PASSES = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "hlo_pass_pipeline=1"}
PARTITIONING = re.compile(r"HLO pass: (?:shardy-xla|spmd-partitioning) time: [^(]*\((\d+) us\)")
PRELUDE = """
import json, resource, sys, time
request = json.load(sys.stdin)
def report(seconds, all_reduces):
    print(seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, all_reduces)
"""
AXISCOPE = """
import axiscope
start = time.perf_counter()
plan = axiscope.plan(request).to_json()
report(time.perf_counter() - start, sum(collective["kind"] == "all_reduce" for collective in plan["collectives"]))
"""
JAX = """
import jax, jax.numpy as jnp, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", request["mesh"]["tp"])
mesh = Mesh(np.array(jax.devices()), ("tp",))
config, batch, seq = request["program"]["config"], request["dims"]["batch"], request["dims"]["seq"]
hidden, ffn, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
size = hidden // heads

def array(shape, *split, dtype=jnp.bfloat16):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, PartitionSpec(*split)))

def norm(x, weight):
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt((wide * wide).mean(-1, keepdims=True) + config["rms_norm_eps"])
    return (wide * scale).astype(x.dtype) * weight

def model(ids, table, layers, last_norm, head):
    angles = jnp.arange(seq)[:, None, None] / config["rope_theta"] ** (jnp.arange(0, size, 2) / size)
    cos, sin = jnp.cos(angles).astype(table.dtype), jnp.sin(angles).astype(table.dtype)
    def rotate(x):
        first, second = jnp.split(x, 2, -1)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)
    x, seen = table[ids], jnp.tri(seq, dtype=bool)
    for w in layers:
        normal = norm(x, w["first_norm"])
        query, key, value = ((normal @ w[name].T).reshape(batch, seq, -1, size) for name in "qkv")
        key, value = (jnp.repeat(each, heads // kv_heads, 2) for each in (rotate(key), value))
        scores = jnp.einsum("bihd,bjhd->bhij", rotate(query), key) * size**-0.5
        probabilities = jax.nn.softmax(jnp.where(seen, scores, -jnp.inf).astype(jnp.float32)).astype(x.dtype)
        x = x + jnp.einsum("bhij,bjhd->bihd", probabilities, value).reshape(x.shape) @ w["o"].T
        normal = norm(x, w["second_norm"])
        x = x + (jax.nn.silu(normal @ w["gate"].T) * (normal @ w["up"].T)) @ w["down"].T
    return norm(x, last_norm) @ head.T

rows = {"q": hidden, "k": kv_heads * size, "v": kv_heads * size, "gate": ffn, "up": ffn}
layer = {name: array((count, hidden), "tp") for name, count in rows.items()}
layer |= {"o": array((hidden, hidden), None, "tp"), "down": array((hidden, ffn), None, "tp")}
layer |= {"first_norm": array((hidden,)), "second_norm": array((hidden,))}
ids, table = array((batch, seq), dtype=jnp.int32), array((vocabulary, hidden), "tp")
start = time.perf_counter()
traced = jax.jit(model).lower(ids, table, [layer] * config["num_hidden_layers"], array((hidden,)), table)
report(time.perf_counter() - start, traced.compile().as_text().count(" all-reduce("))
"""


def measure(python, code, request, **variables):
    """The seconds that the code reports, those of XLA's partitioning, the resident memory and the all-reduces."""
    command, text = [python, "-c", PRELUDE + code], json.dumps(request)
    done = subprocess.run(command, input=text, env=os.environ | LOG_PASSES | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    seconds, megabytes, all_reduces = map(float, done.stdout.split())
    return seconds, sum(map(int, PARTITIONING.findall(done.stderr))) / 1e6, megabytes, all_reduces


def medians(python, code, request, rounds):
    return map(statistics.median, zip(*(measure(python, code, request) for _ in range(rounds)), strict=True))


def compare(request, folder, rounds):
    large = {"program": request["program"], "dims": request["dims"] | {"batch": 1024}}
    presets = axiscope.plan(large | {"mesh": {"d": 4096}}).to_json()["model"]["presets"]
    pairs = {"8 devices": (request, request)}
    for preset in (preset for preset in presets if preset["name"] in LARGE):
        rules, degrees = {key: preset[key] for key in ("mesh", "shard")}, LARGE[preset["name"]]
        pairs[f"8,192 devices, {degrees}"] = large | {"parallel": degrees}, large | rules
    for title, (ours, theirs) in pairs.items():
        runs = [
            (
                measure(sys.executable, AXISCOPE, ours)[0],
                measure(sys.executable, AXISCOPE, theirs, PYTHONPATH=folder)[0],
            )
            for _ in range(rounds)
        ]
        new, old = map(statistics.median, zip(*runs, strict=True))
        print(f"{title}: {new:.2f} s against {old:.2f} s, {new / old:.2f}× as long", flush=True)


def compare_step(title, step, target, request, folder, rounds):
    variables = {"PYTHONPATH": folder} if folder else {}
    runs = [
        (measure(sys.executable, AXISCOPE, step)[0], measure(sys.executable, AXISCOPE, request, **variables)[0])
        for _ in range(rounds)
    ]
    new, old = map(statistics.median, zip(*runs, strict=True))
    print(f"{title}: {new:.2f} s against {old:.2f} s, {new / old:.1f}× as long (target {target}×)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jax", metavar="PYTHON")
    parser.add_argument("--against", metavar="FOLDER")
    parser.add_argument("--training", action="store_true")
    parser.add_argument("--decoding", action="store_true")
    parser.add_argument("--layers", type=int, default=80)
    parser.add_argument("--rounds", type=int, default=5, help="of Axiscope; JAX gets half as many, rounded up")
    options = parser.parse_args()
    request = example_request("llama_70b")
    request["program"]["config"]["num_hidden_layers"] = options.layers
    ours, _, megabytes, all_reduces = medians(sys.executable, AXISCOPE, request, options.rounds)
    print(f"Axiscope: {ours:.2f} s, {megabytes:.0f} MB, {all_reduces:.0f} all-reduces", flush=True)
    if options.against:
        compare(request, options.against, options.rounds)
    if options.training:
        step = {"program": {"config": request["program"]["config"] | SIZES_405B}, **TRAINING}
        compare_step("A step of 405B", step, MOST_TRAINING_RATIO, request, options.against, options.rounds)
    for degrees in ({"tp": 8}, {"dp": 16, "ep": 16}) if options.decoding else ():
        step, title = example_request("latent_cache") | {"parallel": degrees}, f"DeepSeek-V3 decoding, {degrees}"
        compare_step(title, step, MOST_DECODING_RATIO, request, options.against, options.rounds)
    if options.jax:
        tracing, partitioning, _, all_reduces = medians(options.jax, JAX, request, (options.rounds + 1) // 2)
        if not partitioning:
            sys.exit("XLA's log does not name its partitioning passes, so they cannot be timed.")
        print(f"JAX: {tracing:.2f} s to trace, {partitioning:.2f} s to partition, {all_reduces:.0f} all-reduces")
        print(f"JAX takes {(tracing + partitioning) / ours:.1f}× as long")
    if ours >= MOST_SECONDS or megabytes >= MOST_MEGABYTES:
        sys.exit(f"Missed: under {MOST_SECONDS} s and {MOST_MEGABYTES} MB.")
