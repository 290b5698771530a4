"""The Graph, Axes and Sharding views as SVG files. The page's own code draws them, in an embedded JavaScript engine."""

import json
import math
from collections.abc import Sequence
from typing import Literal

from pydantic_core import to_json

from axiscope import AxiscopeError, Plan
from axiscope.documents import plans
from axiscope.ir.cut import length
from axiscope_web import PAGE_ROOT

View = Literal["graph", "axes", "sharding"]

MAX_DEVICES = 256
MAX_PIECES = 4096

BUNDLE = PAGE_ROOT / "static" / "dist" / "drawing.js"


def draw(
    view: View, plan: Plan, document: plans.Plan, tensor: str | None, opened: Sequence[Sequence[str]] | None = None
) -> bytes:
    """`document` is the plan's JSON. `tensor` is marked, and `opened` has the paths of the graph's open scopes."""
    name = None if tensor is None else plan.explain(tensor)["tensor"]  # which knows other spellings, and near misses
    shards = []
    if view == "sharding":
        name = name or _most_telling_tensor(document)
        shards = _all_shards(plan, document, name)
    order = {"view": view, "document": document, "tensor": name, "open": opened, "shards": shards}
    reply = json.loads(_run_bundle(to_json(order).decode()))
    if "refusal" in reply:
        raise AxiscopeError(reply["refusal"])
    return str(reply["svg"]).encode()


def _run_bundle(order: str) -> str:
    """Call `draw` of static/src/drawing.ts. Each call has a new engine, which can reach no file and no network."""
    import quickjs  # which starts a thread, and so must wait until the server has forked its planners

    if not BUNDLE.is_file():
        raise AxiscopeError("Drawings need the page's bundle. Build it with `npm ci && npm run build`.")
    engine = quickjs.Context()
    engine.eval(BUNDLE.read_text("utf-8"))
    return str(engine.eval("drawing.draw")(order))


def _most_telling_tensor(document: plans.Plan) -> str:
    """The first that is split, preferring one that a rule or an annotation placed."""
    tensors = document["tensors"]
    return max(document["order"], key=lambda name: (any(tensors[name]["split_on"]), tensors[name]["annotated"]))


def _all_shards(plan: Plan, document: plans.Plan, name: str) -> list[dict[str, object]]:
    """An explanation lists only the first devices and ranges, which is too few for a drawing."""
    devices = document["meshes"][document["tensors"][name]["mesh"]]["devices"]
    if len(devices) > MAX_DEVICES:
        raise AxiscopeError(f"The mesh has {len(devices):,} devices, and a drawing has at most {MAX_DEVICES}.")
    shards = plan.shards(name)
    pieces = math.prod(len({piece for ranges in axis for piece in ranges}) for axis in zip(*shards, strict=True))
    if pieces > MAX_PIECES:
        raise AxiscopeError(f"That tensor is cut into {pieces:,} pieces, and a drawing has at most {MAX_PIECES:,}.")
    return [
        {"device": device, "ranges": axes, "local_shape": [length(tuple(axis)) for axis in axes]}
        for device, axes in zip(devices, shards, strict=True)
    ]
