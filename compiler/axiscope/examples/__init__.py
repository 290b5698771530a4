"""Small programs that each teach one thing, and the configs of well-known models."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from axiscope.documents.plans import Example
from axiscope.documents.workloads import dims_for
from axiscope.errors import AxiscopeError
from axiscope.examples.models import LESSONS, MODELS, model_name, model_request, preset_of

# Name, title, lesson, mesh and rules. The first is what the page opens on.
_EXAMPLES: tuple[tuple[str, str, str, dict[str, int], dict[str, str]], ...] = (
    (
        "mlp",
        "Tensor-parallel MLP",
        "Split the first weight by columns, and the second follows by rows: one all-reduce.",
        {"tp": 4},
        {"w_up": "S[1]"},
    ),
    (
        "attention",
        "Attention by heads",
        "One rule on the query weight splits every head, and the key, value and output weights with them.",
        {"tp": 4},
        {"w_query": "S[1]"},
    ),
    (
        "fused_qkv",
        "Fused QKV, uneven heads",
        "Each device gets whole heads from each third of the fused weight, even with 9 heads on 2 devices.",
        {"tp": 2},
        {"w_qkv": "S[1]"},
    ),
    (
        "conflict",
        "A conflict and its fix",
        "Both weights are split by columns, so the wide activation has to be gathered. One change removes that.",
        {"tp": 4},
        {"w_up": "S[1]", "w_down": "S[1]"},
    ),
    (
        "mesh_2d",
        "A 2-D mesh",
        "Tokens are split on one mesh axis and the weights on the other.",
        {"dp": 2, "tp": 2},
        {"x": "S[0], R", "w_up": "R, S[1]"},
    ),
    (
        "sequence_parallel",
        "Sequence parallelism",
        "With the tokens split between layers, the all-reduce becomes an all-gather and a reduce-scatter.",
        {"tp": 4},
        {"x": "S[0]", "w_up": "S[1]"},
    ),
    (
        "pipeline",
        "A pipeline",
        "Two stages on two meshes, each tensor parallel, with a transfer between them.",
        {},
        {},
    ),
    (
        "loop_nest",
        "A custom loop nest",
        "Axis edges come from your own loops: a norm over a split axis needs only its sums all-reduced.",
        {"tp": 4},
        {"x": "S[1]"},
    ),
)
_HEADINGS = [example[:3] for example in _EXAMPLES] + [model[:3] for model in (*MODELS, *LESSONS)]
_SHARED_SCRIPTS = {"conflict": "mlp", "mesh_2d": "mlp"}
_DIMS = {"tokens": 128, "model": 512, "ffn": 2048}


def list_examples() -> list[Example]:
    degrees = {model.name: preset_of(model)["parallel"] for model in MODELS}
    return [
        {
            "name": name,
            "title": title,
            "lesson": lesson,
            "request": request,
            "parallel": degrees.get(name),
            "model": model_name(request["program"].get("config")),
        }
        for name, title, lesson in _HEADINGS
        for request in [example_request(name)]
    ]


def example_request(name: str) -> dict[str, Any]:
    for known, _, _, mesh, rules in _EXAMPLES:
        if known == name:
            source = files(__name__).joinpath(f"{_SHARED_SCRIPTS.get(name, name)}.relax").read_text(encoding="utf-8")
            dims = {dimension: size for dimension, size in _DIMS.items() if f'"{dimension}"' in source}
            request = {"program": {"source": source}, "dims": dims, "mesh": dict(mesh), "shard": dict(rules)}
            return {field: value for field, value in request.items() if value}
    for model in MODELS:
        if model.name == name:
            return model_request(model)
    for lesson in LESSONS:
        if lesson.name == name:
            return lesson.request()
    names = ", ".join(name for name, _, _ in _HEADINGS)
    raise AxiscopeError(f"There is no example `{name}`. There are {names}.")


def with_workload(request: Mapping[str, Any], workload: str | Mapping[str, Any]) -> dict[str, Any]:
    """A valid request with another workload. The length of its sequences keeps its size, under that one's name."""
    kinds = [each if isinstance(each, str) else each.get("kind") for each in (request.get("workload", {}), workload)]
    is_renamed = "decode" in kinds and request.get("dims")
    return {**request, "workload": workload} | (
        {"dims": dims_for(str(kinds[1]), request["dims"])} if is_renamed else {}
    )


def inline_example(request: Mapping[str, Any]) -> dict[str, Any]:
    """A valid request with any example spelt out. Its mesh, rules and sizes hold wherever the request gives none."""
    name = request["program"].get("example")
    if name is None:
        return dict(request)
    example = example_request(name)
    given = {field: value for field, value in request.items() if field != "program" and value is not None}
    if "workload" in given:
        example = with_workload(example, given["workload"])
    if "parallel" in given:  # the example's rules are for its own mesh
        example = {field: value for field, value in example.items() if field not in ("mesh", "shard")}
    if "mesh" in given:
        example.pop("parallel", None)
    if "dims" in given:
        given["dims"] = example.get("dims", {}) | given["dims"]
    return example | given
