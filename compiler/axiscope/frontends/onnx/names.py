"""Recovers the module structure that PyTorch's exporters leave in a model."""

import itertools
import re
from collections.abc import Sequence

from onnx import NodeProto

from axiscope.ir.layers import scope_of_module

Scope = tuple[str, ...]

_SCOPES_KEY = "pkg.torch.onnx.name_scopes"
_GENERATED = re.compile(r"onnx::.*|/.*|((val|_v|t|permute|transpose)_)?[0-9]+")
# A stored link's rules may name the steps that an op had in a release. Each now means the step that does its work.
FORMER_LABELS = {
    "leakyrelu.greater": ("leakyrelu.less",),
    "prelu.greater": ("prelu.less",),
    "elu.greater": ("elu.less",),
    "elu.expm1": ("elu.exp", "elu.subtract"),
    "instancenormalization.rsqrt": ("instancenormalization.sqrt", "instancenormalization.divide"),
}


def is_generated(name: str) -> bool:
    """Whether an exporter made this name up, so that it says nothing to the model's author."""
    return bool(_GENERATED.fullmatch(name))


def scope_of(node: NodeProto) -> Scope:
    """The modules around a node, outermost first. An index stays with its list's name: `layer.0`."""
    for entry in node.metadata_props:
        if entry.key == _SCOPES_KEY:
            # The dynamo exporter writes "['', 'encoder', 'encoder.layer.0', 'linear']": the root, modules, the op.
            modules = re.findall(r"'([^']*)'", entry.value)[1:-1]
            return scope_of_module(modules[-1]) if modules else ()
    # The legacy exporter writes "/encoder/layer.0/MatMul", and names a Sequential twice: "/stem/stem.0/Conv".
    pairs = itertools.pairwise(node.name.split("/"))
    return tuple(part for part, inner in pairs if part and not inner.startswith(f"{part}."))


def scopes_of(nodes: Sequence[NodeProto]) -> list[Scope]:
    """The scope of each node. One that dynamo's optimizer made has no metadata, and joins its first reader."""
    scopes: list[Scope] = []
    readers: dict[str, Scope] = {}
    for node in reversed(nodes):
        own, labelled = scope_of(node), any(entry.key == _SCOPES_KEY for entry in node.metadata_props)
        inherited = [] if own or labelled else [readers[name] for name in node.output if name in readers]
        scopes.append(inherited[0] if inherited else own)
        if labelled or inherited:
            readers |= dict.fromkeys(filter(None, node.input), scopes[-1])
    return scopes[::-1]


def label_of(node: NodeProto, position: int, rank: int) -> str:
    """What a weight of this rank is to the node that reads it at this position."""
    return "bias" if rank == 1 and (node.op_type == "Add" or position == 2) else "weight"
