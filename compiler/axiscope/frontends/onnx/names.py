"""Recovers the module structure that PyTorch's exporters leave in a model."""

import itertools
import re

from onnx import NodeProto

_GENERATED = re.compile(r"onnx::.*|/.*|((val|_v|t|permute|transpose)_)?[0-9]+")


def is_generated(name: str) -> bool:
    """Whether an exporter made this name up, so that it says nothing to the model's author."""
    return bool(_GENERATED.fullmatch(name))


def scope_of(node: NodeProto) -> tuple[str, ...]:
    """The modules around a node, outermost first. An index stays with its list's name: `layer.0`."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            # The dynamo exporter writes "['', 'encoder', 'encoder.layer.0', 'linear']": the root, modules, the op.
            modules = re.findall(r"'([^']*)'", entry.value)[1:-1]
            return tuple(re.findall(r"[^.]+(?:\.[0-9]+(?![^.]))*", modules[-1])) if modules else ()
    # The legacy exporter writes "/encoder/layer.0/MatMul", and names a Sequential twice: "/stem/stem.0/Conv".
    pairs = itertools.pairwise(node.name.split("/"))
    return tuple(part for part, inner in pairs if part and not inner.startswith(f"{part}."))


def is_bias(node: NodeProto, position: int, rank: int) -> bool:
    """Whether a weight of this rank is a bias to the node that reads it at this position."""
    return rank == 1 and (node.op_type == "Add" or position == 2)
