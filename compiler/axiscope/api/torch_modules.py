"""Exports a PyTorch module as a program. Only this needs PyTorch, and whoever has a module has that."""

import atexit
import importlib
import inspect
import shutil
import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from axiscope.errors import AxiscopeError
from axiscope.frontends.torch.document import REMARKS_FILE, Remarks
from axiscope.system.storage import replacing


def from_torch(
    module: Any, example_inputs: Any, *, dynamic_shapes: Any = None, path: str | PathLike[str] | None = None
) -> dict[str, str]:
    """A value for a request's `program`, from a `torch.nn.Module`, which may be on the meta device.

    `example_inputs` is a tensor, a tuple of arguments or a mapping of keyword arguments. `dynamic_shapes` is that of
    `torch.export.export`. The `.pt2` file is written to `path`, or else to one that is deleted when the process ends.
    """
    if not hasattr(module, "register_forward_hook"):
        raise AxiscopeError(f"`from_torch` takes a `torch.nn.Module`, and this is a `{type(module).__name__}`.")
    torch = importlib.import_module("torch")
    trees = torch.utils._pytree
    given = dict(example_inputs) if isinstance(example_inputs, Mapping) else example_inputs
    if any(weight.is_meta for weight in module.parameters()):
        given = trees.tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), given)
    # PyTorch would take one tensor that is given twice for one input.
    given = trees.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), given)
    arguments, keywords = (
        ((), given) if isinstance(given, dict) else (tuple(given) if isinstance(given, tuple | list) else (given,), {})
    )

    def only_tensors(_module: Any, _arguments: Any, result: Any) -> Any:
        """A result of one's own class, or a cache, could not be saved."""
        return tuple(leaf for leaf in trees.tree_leaves(result) if isinstance(leaf, torch.Tensor))

    try:
        with module.register_forward_hook(only_tensors):
            exported = torch.export.export(module, arguments, keywords, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise AxiscopeError(f"`torch.export` cannot trace this module. {type(error).__name__}: {error}") from error
    exported.example_inputs = None
    names = list(keywords) or list(inspect.signature(module.forward).parameters)
    remarks = Remarks(axes=_axis_names(names, dynamic_shapes), tied=_tied(module))
    file = Path(path).absolute() if path else _temporary_file()
    try:
        with replacing(file) as draft, draft.open("wb") as stream:
            torch.export.save(exported, stream, extra_files={REMARKS_FILE: remarks.model_dump_json()})
    except OSError as error:
        raise AxiscopeError(f"Cannot write {file}: {error.strerror}.") from None
    return {"path": str(file)}


def _temporary_file() -> Path:
    folder = tempfile.mkdtemp(prefix="axiscope-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder, "model.pt2")


def _axis_names(inputs: list[str], dynamic_shapes: Any) -> dict[str, dict[int, str]]:
    """A derived dimension, such as `2 * half`, gives its root's name."""
    found: dict[str, dict[int, str]] = {}
    by_input = dynamic_shapes if isinstance(dynamic_shapes, dict) else {}
    for name, axes in (
        dict(zip(inputs, dynamic_shapes, strict=False)) if isinstance(dynamic_shapes, tuple | list) else by_input
    ).items():
        pairs = axes.items() if isinstance(axes, dict) else enumerate(axes if isinstance(axes, tuple | list) else ())
        roots = ((axis, getattr(dimension, "root", dimension)) for axis, dimension in pairs)
        found[name.lower()] = {axis: word for axis, root in roots if (word := getattr(root, "__name__", None))}
    return found


def _tied(module: Any) -> dict[str, str]:
    first = {id(weight): name for name, weight in module.named_parameters()}
    pairs = ((name, first[id(weight)]) for name, weight in module.named_parameters(remove_duplicate=False))
    return {name: original for name, original in pairs if name != original}
