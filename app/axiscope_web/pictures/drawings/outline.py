"""A program's ops grouped by scope, with each run of equal layers stacked into one."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from axiscope.system.wording import is_layer, layer_path
from axiscope_web.pictures.drawings.canvas import Json
from axiscope_web.pictures.drawings.hues import assign_hues

MAX_CHILDREN = 200
MAX_DEPTH = 16
PART_SIZE = 50


@dataclass(eq=False)
class Group:
    """Ops that follow one another in the program, so that wires between groups all run forwards."""

    label: str
    path: tuple[str, ...]
    ops: list[str]
    children: list["Group | str"]
    stack: list["Group"] = field(default_factory=list)
    """The equal layers that it stands for, itself included, if there are several."""
    is_part: bool = False
    """Whether it only bundles part of a long list, and is no scope of the program."""

    @property
    def holds_layers(self) -> bool:
        return is_layer(self.label) or any(isinstance(child, Group) and child.holds_layers for child in self.children)


class Outline:
    def __init__(self, plan: Json, marked: str | None) -> None:
        """Of a stack, the layer shown is the one with the `marked` tensor, or else the first."""
        self.plan, self.marked, self.hues = plan, marked, assign_hues(plan)
        self.tensors: dict[str, Json] = plan["tensors"]
        self.readers: dict[str, list[str]] = defaultdict(list)
        for name in plan["order"]:
            for operand in self.tensors[name]["operands"]:
                self.readers[operand].append(name)
        self.moves: dict[tuple[str, str], list[Json]] = defaultdict(list)
        for move in plan["collectives"] + plan["transfers"]:
            self.moves[move["op"], move["on"]].append(move)
        self.outputs = set(plan["outputs"])
        self.marked_op = self.readers[marked][0] if marked and self.is_inlined(marked) else marked
        self.twin: dict[str, str] = {}
        """For each op of a layer that is not shown, the same op in the layer that is."""
        ops = [name for name in plan["order"] if not self.is_inlined(name)]
        self._scopes = self._drawn_scopes(ops)
        self.root = Group("", (), ops, self._children(ops, 0))

    def is_inlined(self, name: str) -> bool:
        """Weights and constants are drawn with the ops that read them."""
        stored = self.tensors[name]["role"] in ("weight", "constant")
        return stored and bool(self.readers[name]) and name not in self.outputs

    def weights(self, op: str) -> list[str]:
        operands = dict.fromkeys(self.tensors[op]["operands"])
        return [name for name in operands if self.is_inlined(name) and self.tensors[name]["role"] == "weight"]

    def exchanges(self, group: Group) -> int:
        return sum(len(self.moves[op, on]) for op in group.ops for on in ("operand", "result"))

    def as_produced(self, name: str) -> Json:
        """A tensor as its op leaves it, before the collectives on its result."""
        tensor, moves = self.tensors[name], self.moves[name, "result"]
        if not moves:
            return tensor
        entries = list(zip(self.plan["meshes"][tensor["mesh"]]["axes"], moves[0]["before"].split(", "), strict=True))
        axes = range(len(tensor["shape"]))
        split_on = [[mesh_axis["name"] for mesh_axis, entry in entries if entry == f"S[{axis}]"] for axis in axes]
        return tensor | {"placement": moves[0]["before"], "split_on": split_on, "partial": moves[0]["partial"]}

    def _drawn_scopes(self, ops: list[str]) -> dict[str, tuple[str, ...]]:
        """Exporters lose some ops' scopes. One in the middle of a layer is drawn in it, or it would cut the layer."""
        scopes = {op: tuple(self.tensors[op]["scope"][:MAX_DEPTH]) for op in ops}
        layered = [(index, layer) for index, op in enumerate(ops) if (layer := layer_path(scopes[op]))]
        for (start, layer), (stop, next_layer) in pairwise(layered):
            if layer == next_layer:
                scopes |= dict.fromkeys(ops[start + 1 : stop], layer)
        return scopes

    def _children(self, ops: list[str], depth: int) -> list[Group | str]:
        children: list[Group | str] = []
        for names, run in groupby(ops, lambda op: self._scopes[op][depth : depth + 1]):
            members = list(run)
            if not names or (len(members) == 1 and not is_layer(names[0])):
                children += members
                continue
            group = Group(names[0], self._scopes[members[0]][: depth + 1], members, self._children(members, depth + 1))
            if len(group.children) == 1 and isinstance(only := group.children[0], Group) and not is_layer(group.label):
                only.label, group = f"{group.label}.{only.label}", only
            children.append(group)
        return _in_parts(self._stacked(children), self._scopes[ops[0]][:depth]) if ops else []

    def _stacked(self, children: list[Group | str]) -> list[Group | str]:
        kept: list[Group | str] = []
        for _, run in groupby(children, self._signature):
            alike = list(run)
            layers = [child for child in alike if isinstance(child, Group)]
            if len(layers) < 2:
                kept += alike
                continue
            shown = next((layer for layer in layers if self.marked_op in layer.ops), layers[0])
            shown.stack = layers
            kept.append(shown)
            for layer in layers:
                if layer is not shown:
                    self.twin.update(zip(layer.ops, shown.ops, strict=True))
        return kept

    def _signature(self, child: Group | str) -> object:
        """Equal for layers that would be drawn alike: the same ops, wiring, shapes, placements and collectives."""
        if isinstance(child, str) or not is_layer(child.label):
            return child
        position = {op: index for index, op in enumerate(child.ops)}

        def look(name: str) -> list[object]:
            return [self.tensors[name][key] for key in ("shape", "dtype", "placement", "local_shape", "mesh", "device")]

        return re.sub(r"\d+$", "", child.label), [
            (
                self.tensors[op]["op"],
                self._scopes[op][len(child.path) :],
                look(op),
                [position[name] if name in position else look(name) for name in self.tensors[op]["operands"]],
                [
                    (m["kind"], m["mesh_axes"], m["sent_bytes"])
                    for on in ("operand", "result")
                    for m in self.moves[op, on]
                ],
            )
            for op in child.ops
        ]


def _in_parts(children: list[Group | str], path: tuple[str, ...]) -> list[Group | str]:
    """Bundle a long list of children into numbered parts."""
    while len(children) > MAX_CHILDREN:
        parts: list[Group | str] = []
        done = 0
        for start in range(0, len(children), PART_SIZE):
            members = children[start : start + PART_SIZE]
            ops = [op for child in members for op in ([child] if isinstance(child, str) else child.ops)]
            label = f"ops {done + 1}–{done + len(ops)}"
            parts.append(Group(label, (*path, label), ops, members, is_part=True))
            done += len(ops)
        children = parts
    return children


def relative_name(name: str, scope: tuple[str, ...]) -> str:
    """A dotted name without as much of its start as the reader can see from `scope`."""
    prefixes = [".".join(scope[:depth]) + "." for depth in range(len(scope), 0, -1)]
    return next((name.removeprefix(prefix) for prefix in prefixes if name.startswith(prefix) and name != prefix), name)
