"""Runs each case of a folder on eight CPU devices, and saves its result, its collectives and each device's shards."""

import json
import re
import sys
from collections import Counter
from pathlib import Path

import graphs
import jax
import jax.numpy as jnp
import numpy as np

OPS = graphs.operations(
    jnp,
    lambda array, like: array,
    softmax=jax.nn.softmax,
    permute=jnp.transpose,
    take=lambda table, ids, axis: jnp.take(table, ids, axis),
)


def run_case(folder):
    export, nodes, given = graphs.load(folder)
    names = [node["name"] for node in nodes if node["op"] == "parameter"]
    placed = {name: export.place(name, given[name]) for name in names}
    saved = {}
    for function in ("place", "place_reordered"):
        for name in names:
            for shard in getattr(export, function, export.place)(name, given[name]).addressable_shards:
                saved[f"{function} {name} {shard.device.id}"] = shard.data
    if len(export.MESHES) > 1:

        def constrain(name, x, operand=None):
            return export.constrain(name, x) if operand is None else export.hand_over(name, x, operand)

        saved["result"], text = graphs.run(nodes, given | placed, export, OPS, constrain), ""
    else:
        compiled = jax.jit(lambda placed: graphs.run(nodes, given | placed, export, OPS)).lower(placed).compile()
        saved["result"], text = compiled(placed), compiled.as_text()
    np.savez(folder / "saved.npz", **saved)
    calls = re.findall(r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(?:-start)?\(", text)
    (folder / "collectives.json").write_text(json.dumps(Counter(call.replace("-", "_") for call in calls)))


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 8)
    for case in sorted(Path(sys.argv[1]).iterdir()):
        print(case.name, file=sys.stderr)
        run_case(case)
