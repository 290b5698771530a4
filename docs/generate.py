"""Writes the reference pages that follow from the code: `make docs`. A test fails while they are out of date."""

import inspect
import pkgutil
import re
from pathlib import Path

import typer
from pydantic import TypeAdapter

import axiscope
from axiscope.documents.plans import Profile
from axiscope.prediction.hardware import PROFILES
from axiscope_cli.commands import commands
from axiscope_web.app import with_routes
from axiscope_web.settings import Settings, variable_name

FOLDER = Path(__file__).parent / "reference"
FIXED_LIMITS = {
    "Values in a JSON body": "axiscope_web.access.bodies.MAX_VALUES",
    "Nesting of a JSON body": "axiscope_web.access.bodies.MAX_NESTING",
    "Requests that wait behind slow plans": "axiscope_web.workers.planners.MAX_WAITING",
    "Requests that wait for kernels": "axiscope_web.workers.listings.MAX_WAITING",
    "Operations in a kernel that is timed on a CPU": "axiscope.runtime.bench.MOST_HOST_FLOPS",
    "MPI ranks that start on one machine": "axiscope.runtime.mpi.ranks.MAX_RANKS",
    "Tuning trials": "axiscope.tuning.MAX_TRIALS",
    "Seconds of a search": "axiscope.api.searching.MAX_SEARCH_SECONDS",
    "Steps of a schedule": "axiscope.targets.space.MAX_STEPS",
    "Characters of a schedule": "axiscope.targets.space.MAX_TEXT",
    "Characters of a prompt": "axiscope.frontends.huggingface.model.MAX_PROMPT_CHARACTERS",
    "Tensors in a program": "axiscope.ir.builder.MAX_NODES",
    "Operands of one op": "axiscope.ir.builder.MAX_OPERANDS",
    "Characters of a name": "axiscope.ir.builder.MAX_NAME_CHARACTERS",
    "Bytes of constants": "axiscope.ir.builder.MAX_CONSTANT_BYTES",
    "Axes of a tensor": "axiscope.ir.types.MAX_RANK",
    "Elements of a tensor": "axiscope.ir.types.MAX_ELEMENTS",
    "Devices of a mesh": "axiscope.ir.mesh.MAX_DEVICES",
    "Axes of a mesh": "axiscope.ir.mesh.MAX_MESH_RANK",
    "Rules in a request": "axiscope.api.request.MAX_RULES",
    "Pieces of one axis that are listed for a device": "axiscope.ir.cut.MAX_RANGES",
    "Pieces into which the mesh cuts one axis": "axiscope.sharding.volume.MAX_RUNS",
    "Characters of a script": "axiscope.frontends.script.source.MAX_CHARACTERS",
    "Terms of a script, with its calls written out": "axiscope.frontends.script.source.MAX_EXPANSION",
    "Nesting of a script's calls": "axiscope.frontends.script.relax.MAX_CALL_DEPTH",
    "Nesting of a script's loops": "axiscope.frontends.script.prim_func.MAX_LOOPS",
    "Nesting of the operations in a buffer's value": "axiscope.frontends.script.blocks.MAX_DEPTH",
    "Parts of one `R.split`": "axiscope.frontends.script.operators.MAX_SECTIONS",
    "Meshes of a script": "axiscope.frontends.script.emitter.MAX_MESHES",
    "Loop values that are tried to prove one access in bounds": "axiscope.frontends.script.prover.MAX_POINTS",
    "Operations in all such proofs": "axiscope.frontends.script.prover.MAX_WORK",
    "Bytes of an ONNX model, without its external data": "axiscope.frontends.onnx.files.MAX_FILE_BYTES",
    "Nesting of its functions and subgraphs": "axiscope.frontends.onnx.bodies.MAX_DEPTH",
    "Bytes of its functions, written out": "axiscope.frontends.onnx.bodies._MAX_INLINED_BYTES",
    "Turns of one of its loops": "axiscope.frontends.onnx.control.MAX_TURNS",
    "Steps of a recurrent layer": "axiscope.frontends.lowering.recurrent.MAX_STEPS",
    "Operands of an einsum": "axiscope.frontends.lowering.products.MAX_EINSUM_OPERANDS",
    "Entries in the table of a resize or a transform": "axiscope.frontends.lowering.shapes.MAX_TABLE_ELEMENTS",
    "Elements of a constant that is computed while reading": "axiscope.passes.folding.MAX_FOLDED_ELEMENTS",
    "Bytes of all such constants": "axiscope.passes.folding.MAX_FOLDED_BYTES",
    "Elements that are visited to compute them": "axiscope.passes.folding.MAX_FOLDING_STEPS",
    "Bytes of the graph in a .pt2 file": "axiscope.frontends.torch.archive.MAX_JSON_BYTES",
    "Nesting of its regions and branches": "axiscope.frontends.torch.nodes.MAX_DEPTH",
    "Files in a .zip or a .pt2 file": "axiscope.frontends.files.MAX_MEMBERS",
    "Bytes of either, unpacked, if it is compressed": "axiscope.frontends.files.MAX_UNPACKED_BYTES",
    "Pipeline stages in ONNX annotations": "axiscope.frontends.onnx.sharding.MAX_STAGES",
    "Devices that an ONNX export lists, over all tensors": "axiscope.export.onnx.MAX_LISTED_DEVICES",
    "Pieces of a cut that a JAX or DTensor export lists": "axiscope.export.blocks.MAX_PIECES",
    "Microbatches": "axiscope.documents.workloads.MAX_MICROBATCHES",
    "Microbatches, times stages and their chunks": "axiscope.documents.workloads.MAX_PASSES",
    "Steps of a checked run that trains": "axiscope.documents.workloads.MAX_STEPS",
    "Launches on all devices, to list or tune kernels or to train": "axiscope.api.building.MAX_LISTED_LAUNCHES",
    "Bytes of a config": "axiscope.frontends.huggingface.config.MAX_JSON_BYTES",
    "Layers of a language model": "axiscope.frontends.huggingface.architecture.MAX_LAYERS",
    "The size of a head": "axiscope.frontends.huggingface.architecture.MAX_HEAD_SIZE",
    "Any other size in a config": "axiscope.frontends.huggingface.config.MAX_SIZE",
}


def table(head, rows):
    lines = ([" ".join(str(cell).split()).replace("|", "\\|") for cell in row] for row in (head, *rows))
    first, *others = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([first, "|---" * len(head) + "|", *others])


def figure(value, is_bytes=False):
    for unit, size in (("GiB", 2**30), ("MiB", 2**20)) if is_bytes else ():
        if value % size == 0:
            return f"{value // size:,} {unit}"
    if isinstance(value, int) and value > 2**30 and value.bit_count() == 1:
        return f"2^{value.bit_length() - 1}"
    return f"{value:,.0f}" if value == int(value) and value < 1e9 else f"{value:.4g}"


def type_name(schema, page=""):
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2].replace("PlanBody", "Request")
        return f"[{name}]({page}#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(type_name(each, page) for each in schema["anyOf"]))
    if values := schema.get("enum"):
        return " or ".join(f"`{value}`" for value in values)
    if "prefixItems" in schema:
        return f"({', '.join(map(type_name, schema['prefixItems']))})"
    if schema.get("type") == "array":
        return f"list of {type_name(schema.get('items', {}), page)}"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"map to {type_name(values, page)}"
    return "file" if schema.get("format") == "binary" else schema.get("type", "any")


def documents():
    schemas = with_routes().spec["components"]["schemas"]
    profile = TypeAdapter(Profile).json_schema()  # only Python gives this one
    schemas |= {**profile.pop("$defs"), "Profile": profile}
    first = ("Request", "ProgramSource", "Hardware", "Plan")
    for name in dict.fromkeys([*first, *sorted(schemas.keys() - {"PlanBody"})]):
        schema = schemas[name]
        yield from (f"## {name}", schema.get("description", ""))
        rows = []
        for field, each in schema.get("properties", {}).items():
            default = each.get("default")
            default = "" if default is None else f" The default is `{default:{'g' * isinstance(default, float)}}`."
            kind = type_name(each)
            kind = kind if field in schema.get("required", ()) else f"{kind.removesuffix(' or null')}, optional"
            text = each.get("description", "")
            rows.append((f"`{field}`", kind, (text and text.removesuffix(".") + ".") + default))
        yield table(("Field", "Type", "Meaning"), rows) if rows else f"This is a {type_name(schema)}."
    fields = [name for name in type(PROFILES["h100"]).model_fields if name not in ("name", "base", "checked")]
    rows = (
        (f"`{field}`", *(figure(value) if (value := getattr(each, field)) else "" for each in PROFILES.values()))
        for field in fields
    )
    rows = [(*row[:-1], "This machine's") if row[0] == "`memory_bytes`" else row for row in rows]
    yield "## Hardware profiles"
    yield "The GPUs' constants are [fitted](../guides/hardware.md). `tpu-v5e` and an unmeasured `host` are nominal."
    yield table(("Field", *(f"`{name}`" for name in PROFILES)), rows)


def rest():
    def content(message):
        return ", ".join(type_name(each["schema"], "documents.md") for each in message.get("content", {}).values())

    rows = []
    for path, operations in sorted(with_routes().spec["paths"].items()):
        for method, each in operations.items():
            answer = next(reply for status, reply in each["responses"].items() if status != "default")
            text = f"{each['summary']} {each.get('description', '')}"
            rows.append((f"`{method.upper()} {path}`", content(each.get("requestBody", {})), content(answer), text))
    yield "## Routes"
    yield table(("Route", "Body", "Answer", "What it does"), rows)


def cli():
    for name, command in typer.main.get_command(commands).commands.items():
        options = [each for each in command.params if each.opts[0].startswith("-")]
        yield from (f"## axiscope {name}{' PROGRAM' * (len(options) < len(command.params))}", command.help)
        rows = (
            (
                f"`{', '.join(each.opts)}{'' if each.is_flag else f' {each.metavar or each.name.upper()}'}`",
                each.help + (f" The default is `{each.default}`." if each.default else ""),
            )
            for each in options
        )
        yield table(("Option", "Meaning"), rows)


def python():
    def entry(name, function):
        parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
        signature = inspect.Signature([each for each in parameters if each.name != "self"])
        return f"`{name}{signature}`", inspect.getdoc(function) or ""

    def methods(owner):
        public = (name for name in vars(owner) if not name.startswith("_") and name not in ("builder", "node"))
        members = [(name, getattr(owner, name)) for name in public]
        rows = [entry(name, member) for name, member in members if inspect.isroutine(member)]
        return rows + [
            (f"`{name}`", each.__doc__) for name, each in members if owner is axiscope.Target and type(each) is property
        ]

    public = {name: getattr(axiscope, name) for name in axiscope.__all__}
    yield "## Functions"
    yield table(
        ("Function", "What it does"), (entry(*each) for each in public.items() if not isinstance(each[1], type))
    )
    for name, owner in public.items():
        if isinstance(owner, type):
            yield from (f"## {name}", inspect.getdoc(owner).partition("\n\n")[0])
            yield table(("Method", "What it does"), rows) if (rows := methods(owner)) else ""


def limits():
    def default(name, field):
        if field.default_factory:
            return "90% of the machine's or its container's"
        return figure(field.default, name.endswith("_bytes")) if isinstance(field.default, int | float) else "None"

    fields = Settings.model_fields.items()
    yield "## Settings"
    yield table(
        ("Variable", "Default", "Meaning"),
        ((f"`{variable_name(name)}`", default(name, field), field.description) for name, field in fields),
    )
    yield "## Fixed limits"
    rows = ((what, figure(pkgutil.resolve_name(name), what.startswith("Bytes"))) for what, name in FIXED_LIMITS.items())
    yield table(("What", "At most"), rows)


MARK = "<!-- The rest is written by `make docs`. -->"
PARTS = (documents, rest, cli, python, limits)


def page(part):
    """Each page starts with an example and an introduction, which are written by hand."""
    path = FOLDER / f"{part.__name__}.md"
    introduction = path.read_text(encoding="utf-8").partition(MARK)[0]
    return path, re.sub(r"\n{3,}", "\n\n", introduction + "\n\n".join([MARK, *filter(None, part())]) + "\n")


if __name__ == "__main__":
    for path, text in map(page, PARTS):
        path.write_text(text, encoding="utf-8")
