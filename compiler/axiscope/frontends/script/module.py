"""Reads the top of a script: imports, constants, the module and its meshes, and the choice of an entry function."""

import ast
import dataclasses
import unicodedata
from collections.abc import Mapping
from typing import Any

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.frontends.dimensions import Dimensions
from axiscope.frontends.kinds import START_BYTES, refuse_other_kinds
from axiscope.frontends.script import prim_func, relax
from axiscope.frontends.script.calls import CALLS
from axiscope.frontends.script.declarations import TYPES
from axiscope.frontends.script.emitter import TargetName
from axiscope.frontends.script.evaluator import SYMBOL_MAKERS, UnknownCall
from axiscope.frontends.script.kernels import read_alone
from axiscope.frontends.script.local_view import check_terms
from axiscope.frontends.script.metadata import read_constants
from axiscope.frontends.script.relax import Module, RelaxReader
from axiscope.frontends.script.signatures import as_tuple, convert
from axiscope.frontends.script.source import Source, is_remark
from axiscope.ir.graph import Diagnostic, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import PROGRAM_DTYPES

_KNOWN_CALLS = {
    *(*relax.TENSOR_CALLS, *CALLS, *relax.SYNTAX, *TYPES, *prim_func.KNOWN_CALLS, *SYMBOL_MAKERS),
    *("R.function", "T.prim_func"),
}


def read_script(source: str, dims: Mapping[str, int], entry: str | None = None) -> Program:
    """The program that a script describes, with `dims` giving the sizes of its symbolic dimensions."""
    try:
        program = _read(source, {_folded(name): size for name, size in dims.items()}, entry and _folded(entry))
    except AxiscopeError:
        refuse_other_kinds(source[:START_BYTES].encode(errors="replace"), "The text", line=1)
        raise
    for node in program.graph.nodes:
        if node.type.dtype not in PROGRAM_DTYPES:
            raise AxiscopeError(f"A script cannot use the element type {node.type.dtype}.", *(node.span or ()))
    return program


def _folded(name: str) -> str:
    """A name as Python's parser gives it, with look-alikes such as the two letters mu made one."""
    return unicodedata.normalize("NFKC", name)


def _read(source: str, dims: Mapping[str, int], name: str | None) -> Program:
    module = Module(Source(source), Dimensions(dims), CALLS)
    diagnostics = []
    statements = module.source.statements
    count = max((position + 1 for position, part in enumerate(statements) if _is_definition(part)), default=0)
    if count and (rest := [statement for statement in statements[count:] if not is_remark(statement)]):
        line = module.source.span(rest[0]).line
        diagnostics.append(Diagnostic("note", "script", "The code after the last definition is not run.", line=line))
    try:
        _TopReader(module).read(statements[:count])
        entries = _entries(module)
        entry = entries[0] if name is None else _function_named(module, name)
        with module.source.blaming(entry):
            is_nest = module.source.decorator(entry) == "T.prim_func"
            outputs = read_alone(module, entry) if is_nest else RelaxReader(module, (entry,)).read_entry(entry)
            check_terms(module.emit, outputs)
    except UnknownCall as error:
        raise _unsupported(module) or AxiscopeError(error.message, error.line, error.column) from None
    if entries[1:] and name is None and entry.name != "main":
        names = ", ".join(f"`{function.name}`" for function in entries[1:11])
        message = f"This is `{entry.name}`. For {names}, give the program an `entry`, or call that function `main`."
        diagnostics.append(Diagnostic("note", "script", message, line=module.source.span(entry).line))
    for node in module.stand_ins.values():
        message = (
            f"TVM left a constant out of the text. It is planned as the weight `{node.name}`, of {node.type}, "
            "and a run needs its value. To have it read, print with `show_meta=True`."
        )
        diagnostics.append(Diagnostic("warning", "constant", message, node.name, node.span and node.span.line))
    graph = module.emit.builder.finish(outputs)
    for node in graph.nodes:
        if (folded := _folded(node.name)) not in graph.by_name:
            node.aliases = (folded,)  # a keyboard may not give the look-alike, or the split accent, that the file has
        if node.op == "call_packed":
            message = f"`{node.name}` comes from `{node.attributes['function']}`, which can be planned but not run."
            diagnostics.append(Diagnostic("warning", "opaque", message, node.name, node.span and node.span.line))
    return Program(
        graph,
        tuple(module.emit.meshes),
        module.emit.annotations,
        dimensions=module.dimensions.bound,
        axis_names=module.axis_names,
        diagnostics=(*module.dimensions.finish(), *diagnostics),
        source=source,
        entries=tuple(dict.fromkeys(function.name for function in (*entries, entry))),
        targets=module.emit.targets,
    )


def _is_definition(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ClassDef) or bool(getattr(statement, "decorator_list", None))


def _is_python(source: Source, function: ast.FunctionDef) -> bool:
    """Whether it is neither TVMScript nor a mistaken attempt at that."""
    names = [source.called(each) or source.dotted(each) for each in function.decorator_list]
    types = [source.called(each.annotation) for each in function.args.args if each.annotation]
    return "I.pyfunc" in names or not any(name.startswith(("R.", "T.")) for name in (*names, *types))


class _TopReader(RelaxReader):
    _mesh_axes: tuple[Any, ...] = ()

    def read(self, statements: list[ast.stmt]) -> None:
        self.names = self.module.names
        self.run(statements)
        for index, (mesh, given) in enumerate(zip(self.emit.meshes, self._mesh_axes, strict=False)):
            words = tuple(dict.fromkeys(name for name in as_tuple(given) if isinstance(name, str)))
            if not len(words) == len(as_tuple(given)) == mesh.rank:
                raise AxiscopeError(f"`mesh_axes` needs {mesh.rank} different names for mesh[{index}].", 1, 1)
            self.emit.meshes[index] = dataclasses.replace(mesh, names=words)

    def execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Import() | ast.ImportFrom():
                self.source.add_import(statement)
            case ast.ClassDef(name=name, body=body):
                if self.source.decorator(statement) != "I.ir_module" or self.names.get("cls") is self.module:
                    raise AxiscopeError("A script has at most one class, marked `@I.ir_module`.")
                self.names[name] = self.names["cls"] = self.module
                self.run(body)
            case ast.FunctionDef(name=name) if _is_python(self.source, statement):
                self.module.python.add(name)
            case ast.FunctionDef(name=name):
                if self.source.decorator(statement) not in ("R.function", "T.prim_func"):
                    raise AxiscopeError("A function is marked `@R.function` or `@T.prim_func`.")
                if name in self.module.functions:
                    raise AxiscopeError(f"There are two functions called `{name}`.")
                self.names[name] = self.module.functions[name] = statement
            case ast.Assign(
                targets=[ast.Name(id="metadata")],
                value=ast.Call(func=ast.Attribute(attr="load_json"), args=[ast.Constant(value=str(text))]),
            ):
                self.module.constants = read_constants(text)
            case ast.Expr(value=ast.Call(func=function, args=[ast.Dict() as entries], keywords=[])):
                self._read_module_call(self.source.dotted(function), entries)
            case _:
                super().execute(statement)
        if self.emit.builder.nodes:
            raise AxiscopeError("Tensors are computed inside an `@R.function`.")

    def _read_module_call(self, name: str, entries: ast.Dict) -> None:
        if name not in ("I.module_attrs", "I.module_global_infos"):
            raise AxiscopeError(f"`{name}` is not supported outside a function.")
        for key, value in zip(entries.keys, entries.values, strict=True):
            word = convert(key and self.evaluate(key), [str], "A key")
            if name == "I.module_attrs":
                self._mesh_axes = as_tuple(self.evaluate(value)) if word == "mesh_axes" else self._mesh_axes
            elif word == "vdevice":
                self.emit.vdevices += as_tuple(self.evaluate(value))
                if not all(isinstance(each, TargetName) for each in self.emit.vdevices):
                    raise self.source.error(value, '`vdevice` is a list such as `[I.vdevice("cuda", 0)]`.')
            elif word != "mesh":
                raise self.source.error(value, f"The global info `{word}` is not supported, only `mesh` and `vdevice`.")
            elif self.emit.meshes or not all(isinstance(mesh, DeviceMesh) for mesh in as_tuple(self.evaluate(value))):
                raise self.source.error(value, "`mesh` is one list of `R.device_mesh(shape, device_ids)`.")
            else:
                self.emit.add_meshes(*as_tuple(self.evaluate(value)))


def _function_named(module: Module, name: str) -> ast.FunctionDef:
    if name not in module.functions:
        known = ", ".join(f"`{each}`" for each in list(module.functions)[:20]) or "none"
        raise AxiscopeError(f"The script has no function `{name[:80]}`. It has {known}.")
    return module.functions[name]


def _entries(module: Module) -> list[ast.FunctionDef]:
    """`main`, and then the public functions that no other calls. A loop nest counts only if there is no other."""
    source = module.source
    functions = {name: value for name, value in module.functions.items() if source.decorator(value) == "R.function"}
    if not (functions := functions or module.functions):
        raise AxiscopeError("The script has no function marked `@R.function` or `@T.prim_func`.", 1, 1)
    calls = [part for function in functions.values() for part in ast.walk(function) if isinstance(part, ast.Call)]
    called = {name.rpartition(".")[2] for call in calls if not (name := source.dotted(call.func)).startswith("R.")}
    roots = [function for name, function in functions.items() if name not in called] or list(functions.values())
    public = [function for function in roots if not _is_private(function)]
    return list(dict.fromkeys([functions["main"], *public])) if "main" in functions else public or roots


def _is_private(function: ast.FunctionDef) -> bool:
    keywords = getattr(function.decorator_list[0], "keywords", ())
    return any(keyword.arg == "private" and getattr(keyword.value, "value", None) is True for keyword in keywords)


def _unsupported(module: Module) -> AxiscopeError | None:
    """One error for every call in the script that is outside the subset."""
    source, first = module.source, dict[str, ast.Call]()
    pending: list[ast.AST] = list(module.functions.values())
    calls = []
    while pending:
        part = pending.pop()
        name = source.called(part)
        if isinstance(part, ast.Call) and name.startswith(("R.", "T.")) and name not in _KNOWN_CALLS:
            calls.append((name, part))
        if not name.endswith("_attr"):
            pending += ast.iter_child_nodes(part)
    for name, call in sorted(calls, key=lambda pair: (pair[1].lineno, pair[1].col_offset)):
        first.setdefault(name, call)
    if not first:
        return None
    listed = ", ".join(f"`{name}` (line {source.span(call).line})" for name, call in first.items())
    name, call = next(iter(first.items()))
    hint = did_you_mean(name, sorted(known for known in _KNOWN_CALLS if known[0] == name[0]))
    return source.error(call, f"Not supported: {listed}.{hint if len(first) == 1 else ''}")
