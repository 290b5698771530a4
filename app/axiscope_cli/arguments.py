"""Turn the command line's arguments into a request, and a request into a file."""

import json
import os
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

from axiscope import AxiscopeError, plan
from axiscope.api.request import pairs, parse_request
from axiscope.examples import inline_example, list_examples, with_workload
from axiscope.frontends.hub import is_address
from axiscope.frontends.huggingface.config import read_json
from axiscope.frontends.kinds import START_BYTES, kind_of
from axiscope.prediction.hardware import PROFILES
from axiscope.system.storage import replacing
from axiscope_cli.options import RequestOptions
from axiscope_cli.settings import parse_degrees, parse_pair, parse_size, parse_workload

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
BYTE_SIZE = re.compile(r"\s*(\d*\.?\d+(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE | re.ASCII)
PATH_FIELDS = ("path", "shards")
FILE_SUFFIXES = (".json", ".onnx", ".pt2", ".py", ".relax", ".txt")


def build_request(options: RequestOptions, example_rules: bool = True) -> dict[str, Any]:
    """The options replace the program's mesh, degrees and single values, and come after its rules and dimensions.

    An example's rules were written for its own mesh axes, so they hold only on those, and only with `example_rules`.
    """
    given = _open_program(options.program)
    if options.parallel is not None:
        if options.mesh is not None or options.preset is not None:
            raise AxiscopeError("--parallel makes its own mesh and rules, so it goes without --mesh and --preset.")
        given = _without(given, "mesh") | {"parallel": parse_degrees(options.parallel)}
    hardware = None if options.hardware is None else open_hardware(options.hardware)
    fields: dict[str, Any] = {
        "hardware": hardware,
        "dtype": options.dtype,
        "quantization": options.quantization,
        "engine": options.engine,
    }
    request = inline_example(given) | {name: value for name, value in fields.items() if value is not None}
    if options.entry is not None:
        request["program"] = request["program"] | {"entry": options.entry}
    if options.workload is not None:
        request = with_workload(request, parse_workload(options.workload))
    old_axes = [name for name, _ in pairs(request.get("mesh"))]
    if options.mesh is not None:
        # A preset names the axes itself, so it needs only the number of devices.
        mesh = f"devices={options.mesh}" if options.preset and options.mesh.strip().isdecimal() else options.mesh
        request = _without(request, "parallel") | {"mesh": [parse_size("--mesh", axis) for axis in mesh.split(",")]}
    is_new_mesh = [name for name, _ in pairs(request.get("mesh"))] != old_axes
    if (is_new_mesh or not example_rules) and given.get("shard") is None and "shard" in request:
        request["shard"] = []
    if options.dim:
        sizes = [parse_size("--dim", item) for given in options.dim for item in given.split(",")]
        request["dims"] = dict(request.get("dims") or {}) | dict(sizes)
    if options.preset is not None:
        request = _without(request, "parallel") | _preset(request, options.preset, keeps_mesh=options.mesh is not None)
    if options.shard:
        rules = [parse_pair("--shard", rule, "GLOB=PLACEMENT") for rule in options.shard]
        request["shard"] = pairs(request.get("shard")) + rules
    if options.device:
        rules = [parse_pair("--device", rule, "PATTERN=TARGET") for rule in options.device]
        request["devices"] = pairs(request.get("devices")) + rules
    return request


def _without(request: dict[str, Any], field: str) -> dict[str, Any]:
    return {name: value for name, value in request.items() if name != field}


def open_hardware(given: str) -> str | dict[str, Any]:
    """A profile's name, or the figures in a file."""
    path = Path(given)
    if given in PROFILES or not (path.is_file() or path.suffix.lower() == ".json"):
        return given
    return read_json(path, given)


def _preset(request: dict[str, Any], name: str, keeps_mesh: bool) -> dict[str, Any]:
    """A preset's mesh and rules, for the request's number of devices. `--mesh` may give the sizes of its axes."""
    model = plan(request | {"shard": []}).to_json()["model"]
    if model is None:
        raise AxiscopeError("--preset goes with a Hugging Face checkpoint or config. Give other programs --shard.")
    presets = {preset["name"]: preset for preset in model["presets"]}
    if (chosen := presets.get(name.strip().lower().replace("-", "_"))) is None:
        raise AxiscopeError(f"There is no preset `{name}` for this number of devices. There are {', '.join(presets)}.")
    axes, given = [axis for axis, _ in chosen["mesh"]], pairs(request.get("mesh"))
    if not keeps_mesh or (len(given) == 1 and given[0][1] > 1):
        return {"mesh": chosen["mesh"], "shard": chosen["shard"]}
    if sorted(axis for axis, _ in given) != sorted(axes):
        example = ",".join(f"{axis}={size}" for axis, size in chosen["mesh"])
        raise AxiscopeError(
            f"Give --mesh the axes of the preset `{name}`, as in {example}, or just the number of devices."
        )
    rules = ((pattern, dict(zip(axes, text.split(", "), strict=True))) for pattern, text in chosen["shard"])
    return {"shard": [(pattern, ", ".join(entries[axis] for axis, _ in given)) for pattern, entries in rules]}


def check_request_output(path: Path | None, request: dict[str, Any]) -> None:
    if path is not None and path.suffix.lower() != ".json":
        raise AxiscopeError(f"A request is JSON, so give {path} a name that ends in .json.")
    check_output(path, request)


def check_output(path: Path | None, request: dict[str, Any]) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is the program itself."""
    if path is None:
        return
    if not path.parent.is_dir():
        raise AxiscopeError(f"Cannot save {path.name}: there is no folder {path.parent}.")
    program = request["program"].get("path")
    if program is not None and path.exists() and path.samefile(program):
        raise AxiscopeError(f"{path} is the program, and would be overwritten. Choose another name.")


def write_request(request: dict[str, Any], path: Path) -> None:
    """Save a request. A relative path in it is rewritten to start from the file, which is how it will be read."""
    program = dict(request["program"])
    for name in PATH_FIELDS:
        if program.get(name) is not None and not Path(program[name]).is_absolute():
            program[name] = os.path.relpath(program[name], path.parent.resolve())
    with replacing(path) as draft:
        draft.write_text(json.dumps(request | {"program": program}, indent=2) + "\n", encoding="utf-8")


def parse_bytes(option: str, text: str) -> int:
    """`80GB`, `74.5 GiB`, `80G` or `80e9`."""
    if not (match := BYTE_SIZE.fullmatch(text)):
        raise AxiscopeError(f"{option} takes a size such as 80GB or 74.5GiB, not {text!r}.")
    amount, prefix, is_binary = match.groups()
    power = " kmgt".index((prefix or " ").lower())
    return int(Decimal(amount) * (1024 if is_binary else 1000) ** power)


def _open_program(program: str) -> dict[str, Any]:
    path = Path(program)
    if path.is_file() and _is_json(path):
        return _read_request(path)
    if path.exists():
        return {"program": {"path": program}}
    examples = [example["name"] for example in list_examples()]
    if program in examples:
        return {"program": {"example": program}}
    if is_address(program):
        return {"program": {"hub": program}}
    # A mistyped file name must not be sent to the hub.
    if HUB_ID.fullmatch(program) and not path.parent.is_dir() and path.suffix.lower() not in FILE_SUFFIXES:
        return {"program": {"hub": program}}
    raise AxiscopeError(
        f"There is no file {program}. Give a file, a hub id (OWNER/NAME) or an example ({', '.join(examples)})."
    )


def _is_json(path: Path) -> bool:
    """By its name or by its content, since an editor may have saved it as request.json.txt."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".json" or kind_of(file.read(START_BYTES)) == "json"


def _read_request(path: Path) -> dict[str, Any]:
    """A request, or a model's config.json."""
    request = read_json(path, str(path))
    if "model_type" in request:
        return {"program": {"path": str(path)}}
    if "program" not in request:
        raise AxiscopeError(f"{path} has neither a request's `program` nor a model config's `model_type`.")
    parse_request(request)
    program = request["program"]
    program |= {name: str(path.parent / program[name]) for name in PATH_FIELDS if program.get(name) is not None}
    return request
