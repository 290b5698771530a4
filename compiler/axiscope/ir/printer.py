"""Prints a program as a script that the script front end reads back."""

import json
import keyword
import math
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from axiscope.ir.form import Form
from axiscope.ir.graph import Annotation, Node, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.names import Names
from axiscope.ir.nest_printer import indented, print_prim_func
from axiscope.ir.types import FLOATS

MAX_PRINTED_ELEMENTS = 64
_RESERVED = ("R", "T", "I", "cls", "Module", "main", "float", "range", "metadata", "__debug__", *keyword.kwlist)
_WINDOWED = ("nn.conv", "nn.max_pool", "nn.avg_pool")
_NOT_IN_RELAX = (
    *("nn.attention", "top_k_mask", "dispatch", "grouped_matmul", "combine", "log1p", "expm1"),
    *("einsum", "checked_positions", "scatter_elements", "scatter_nd", "merge_runs"),  # Relax's of these names differ
)


def print_program(program: Program, comments: Mapping[Node, str] | None = None) -> str:
    """The script, with each of `comments` at the end of its tensor's line.

    Names become identifiers, symbolic dimensions become their sizes, and a constant that is empty or has more
    than `MAX_PRINTED_ELEMENTS` elements becomes one more weight.
    """
    return ScriptPrinter(program).script(comments or {})


def _identifier(name: str) -> str:
    wanted = unicodedata.normalize("NFKC", name)
    if wanted.isidentifier():
        return wanted
    letters = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in wanted.replace("]", ""))
    letters = unicodedata.normalize("NFKC", letters).strip("_")
    return letters if letters.isidentifier() else f"t{letters}"


class ScriptPrinter:
    """Prints one script. `names` are its variables, and `left_out` the constants that become weights."""

    def __init__(self, program: Program, most_elements: int = MAX_PRINTED_ELEMENTS) -> None:
        self._program = program
        self.left_out = [
            node for node in program.graph.with_role("constant") if not 0 < node.type.size <= most_elements
        ]
        # Names that can stay as they are choose first.
        nodes = sorted(program.graph.nodes, key=lambda node: not node.name.isidentifier() or node.name in _RESERVED)
        variables = Names(_RESERVED)
        self.names = {node: variables.claim(_identifier(node.name)) for node in nodes}
        self._function_names = Names(_RESERVED)
        self._functions: dict[tuple[str, Form], tuple[str, list[int]]] = {}
        self._definitions: list[str] = []

    def script(self, comments: Mapping[Node, str]) -> str:
        graph = self._program.graph
        inputs = graph.with_role("input")
        parameters = dict.fromkeys([*inputs, *graph.with_role("weight"), *self.left_out])
        signature = [_commented(f"{self.names[node]}: {self._type(node)},", comments.get(node)) for node in parameters]
        body = [_commented(self._binding(node), comments.get(node)) for node in graph.nodes if node not in parameters]
        opening = [] if len(inputs) == min(len(parameters), 1) else [f'R.func_attr({{"num_input": {len(inputs)}}})']
        opening += ["cls = Module"] if self._functions else []
        outputs = self.names[graph.outputs[0]] if len(graph.outputs) == 1 else self._tuple(graph.outputs)
        is_pure = all(node.op != "call_packed" for node in graph.nodes)
        main = [
            "@R.function" if is_pure else "@R.function(pure=False)",
            "def main(",
            *indented(signature),
            "):",
            *indented([*opening, *body, f"return {outputs}"]),
        ]
        members = _mesh_lines(self._program.meshes) + self._definitions + main
        return "\n".join(["@I.ir_module", "class Module:", *indented(members), ""])

    def _type(self, node: Node) -> str:
        arguments = f'{node.type.shape}, "{node.type.dtype}"'
        annotation = self._program.annotations.get(node)
        if annotation:
            return f"R.DTensor({arguments}, {_place(annotation)})"
        target = self._program.targets.get(node)
        return f"R.Tensor({arguments}, {_literal(target)})" if target else f"R.Tensor({arguments})"

    def _tuple(self, nodes: Iterable[Node]) -> str:
        names = [self.names[node] for node in nodes]
        return f"({', '.join(names)}{',' if len(names) == 1 else ''})"

    def _binding(self, node: Node) -> str:
        name, type = self.names[node], self._type(node)
        node = node.as_written
        operands = [self.names[operand] for operand in node.operands]
        if node.op == "call_packed":
            literals = map(_literal, node.attributes.get("arguments", ()))
            arguments = ", ".join([_literal(node.attributes["function"]), *operands, *literals])
            return f"{name} = R.call_packed({arguments}, ty_args={type})"
        if node.attributes.get("function") == "to_vdevice" and node.op == "annotate_sharding":
            return f"{name} = R.to_vdevice({operands[0]}, {_literal(self._program.targets[node])})"
        if node.op == "annotate_sharding" and (annotation := self._program.annotations.get(node)):
            return f"{name} = R.dist.{node.attributes.get('function', node.op)}({operands[0]}, {_place(annotation)})"
        if node.op == "call_tir" or not _has_spelling(node):
            function, taken = self._prim_func(node)
            arguments = self._tuple(node.operands[position] for position in taken)
            return f"{name} = R.call_tir(cls.{function}, {arguments}, out_ty={type})"
        return f"{name}: {type} = {self._call(node, operands)}"

    def _prim_func(self, node: Node) -> tuple[str, list[int]]:
        assert node.form is not None
        key = node.attributes.get("function", node.op), node.form
        if key not in self._functions:
            name = self._function_names.claim(_identifier(key[0]))
            lines, operands = print_prim_func(name, node.form)
            self._definitions += [*lines, ""]
            self._functions[key] = name, operands
        return self._functions[key]

    def _call(self, node: Node, operands: list[str]) -> str:
        op, attributes = node.op, dict(node.attributes)
        if op == "annotate_sharding":
            return operands[0]
        if op == "constant":
            return f'R.const({_literal(attributes["value"])}, "{node.type.dtype}")'
        if op in _WINDOWED:
            op += f"{node.type.rank - 2}d"
        elif op == "concat":
            operands = [self._tuple(node.operands)]
        elif op == "reshape":
            del attributes["shape"]  # outside `R.shape`, a zero would keep the operand's size
            operands.append(str(node.type.shape) if node.type.size else f"R.shape({list(node.type.shape)})")
        elif op == "arange":
            attributes = _range(node)
        arguments = [*operands, *(f"{name}={_literal(value)}" for name, value in sorted(attributes.items()))]
        return f"R.{op}({', '.join(arguments)})"


def _commented(line: str, comment: str | None) -> str:
    words = "".join(letter if letter.isprintable() else " " for letter in comment or "").split()
    return f"{line}  # {' '.join(words)}" if words else line


def _has_spelling(node: Node) -> bool:
    """Whether Relax can say this use of an op. If not, it is printed as a loop nest."""
    if node.op in _NOT_IN_RELAX:
        return False
    if node.op == "arange":
        start, end, step = (_range(node)[name] for name in ("start", "end", "step"))
        return bool(step and abs(end) < 2**63 and math.ceil((end - start) / step) == node.type.size)
    if node.op == "full" and node.type.dtype not in FLOATS:
        assert node.form is not None
        return bool(getattr(node.form.body, "value", None) == node.attributes["fill_value"])  # it has not wrapped
    return node.op not in _WINDOWED or node.type.rank <= 5


def _range(node: Node) -> dict[str, Any]:
    start, step, count = (node.attributes[name] for name in ("start", "step", "count"))
    # Half a step short, the end gives the same count however it is rounded.
    steps = count if isinstance(start, int) and isinstance(step, int) else max(count - 0.5, 0)
    return {"start": start, "end": start + step * steps, "step": step, "dtype": node.type.dtype}


def _place(annotation: Annotation) -> str:
    return f'"mesh[{annotation.mesh}]", "{annotation.placement}"'


def _mesh_lines(meshes: tuple[DeviceMesh, ...]) -> list[str]:
    declared, lines = [], []
    for mesh in meshes:
        run = range(mesh.devices[0], mesh.devices[0] + mesh.size)
        devices = f"I.Range({run.start}, {run.stop})" if mesh.devices == tuple(run) else _literal(mesh.devices)
        declared.append(f"R.device_mesh({mesh.shape}, {devices})")
    if any(name != f"m{axis}" for mesh in meshes for axis, name in enumerate(mesh.names)):
        lines.append(f'I.module_attrs({{"mesh_axes": {_literal([mesh.names for mesh in meshes])}}})')
    return [*lines, f'I.module_global_infos({{"mesh": [{", ".join(declared)}]}})', ""] if meshes else []


def _literal(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False) if value.isprintable() else repr(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return _literal(value[()])
    if isinstance(value, tuple | list | np.ndarray):
        return f"[{', '.join(map(_literal, value))}]"
    if not math.isfinite(value):
        return f'float("{float(value)}")'
    return "-0.0" if str(value) == "-0" else str(value)
