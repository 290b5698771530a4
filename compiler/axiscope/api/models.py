"""What a plan says of a language model, with the shrunken request that one machine can run in its place."""

import re
from collections.abc import Sequence

from axiscope.api.request import Request, pairs
from axiscope.documents.plans import Model
from axiscope.ir.graph import Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.sharding.annotations import Rules
from axiscope.workloads.parallel import runnable

_LAYER_NUMBER = re.compile(r"(?<![A-Za-z_])\d")


def model_of(program: Program, request: Request, meshes: Sequence[DeviceMesh], rules: Rules) -> Model | None:
    if (model := program.model) is None:
        return None
    parallel, workload, per_node = request.parallel, request.workload, request.profile.devices_per_node
    devices, stages = sum(mesh.size for mesh in meshes), len(meshes)
    microbatches = min(workload.microbatches, stages if stages > 2 else 2 * stages)
    # A step has ten times the kernels, so it is proved on a few layers, unless a pattern names one by its number.
    patterns = [pattern for pattern, _ in (*rules, *pairs(request.devices))]
    patterns += [*(workload.trainable or ()), *(workload.lora.targets if workload.lora else ())]
    is_cut = program.training and not any(map(_LAYER_NUMBER.search, patterns))
    layers = max(parallel.all_chunks if parallel else 1, 2) if is_cut else None

    described = model.describe(devices, stages, per_node, microbatches, layers)
    shrunken = described["shrunken"]
    if parallel and (fewer := runnable(parallel)) != parallel:
        shrunken.update(model.describe(fewer.devices, fewer.pp, per_node, microbatches, layers)["shrunken"])
        shrunken["parallel"] = fewer.model_dump(exclude_defaults=True)
        shrunken["message"] += f" It runs on {fewer.devices:,} devices, since each mesh axis is cut down to 2."
    if microbatches < workload.microbatches:
        shrunken["workload"] = workload.model_dump(exclude_defaults=True) | {"microbatches": microbatches}
        shrunken["message"] += f" A step has {microbatches} microbatches."
    if program.decodes:
        shrunken["dims"]["context"] = shrunken["dims"].pop("seq")
    return described
