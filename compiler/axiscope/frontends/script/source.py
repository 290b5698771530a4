"""A script's text, its syntax tree, and the way back from one to the other."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.frontends.script.markdown import without_markdown
from axiscope.ir.graph import Span
from axiscope.ir.types import Array

MAX_CHARACTERS = 8_000_000
# Inlined calls and nested tuples multiply the text. This bounds the syntax that is visited because of them.
MAX_EXPANSION = 2_000_000

Syntax = ast.expr | ast.stmt | ast.arg | ast.keyword

_FIRST_CODE = re.compile(r"^([ \t]*)[^#\s]", re.MULTILINE)
_NAME = re.compile(rb"[\w\x80-\xff]+")
_NAMESPACES = {
    "tvm.script.relax": "R",
    "tvm.relax.op": "R",
    "tvm.relax": "R",
    "relax.op": "R",  # as pasted without the imports
    "relax": "R",
    "R.op": "R",
    "tvm.tir": "T",
    "tvm.tirx": "T",
    "tir": "T",
    "tirx": "T",
    "tvm.script.tir": "T",
    "tvm.script.tirx": "T",
    "tvm.script.s_tir": "T",
    "Ts": "T",
    "tvm.script.ir": "I",
    "tvm.script": "I",
}
# What TVM renamed after 0.27.
_RENAMED = {"T.function": "T.prim_func", "T.Tensor": "T.Buffer", "T.sblock_alloc_tensor": "T.sblock_alloc_buffer"}


class Source:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_CHARACTERS:
            raise AxiscopeError(f"The script passes the limit of {MAX_CHARACTERS:,} characters.", 1, 1)
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        if stray := re.search("[\0\ud800-\udfff]", text):
            before = text[: stray.start()].split("\n")
            raise AxiscopeError("This is not UTF-8 text. Save the script as UTF-8.", len(before), len(before[-1]) + 1)
        text = without_markdown(text.replace("\xa0", " "))  # a web page indents code with no-break spaces
        # An indented script is parsed as the body of an `if`, which leaves every column where it was.
        first = _FIRST_CODE.search(text)
        self._added_lines = int(bool(first and first[1]))
        text = "if 1:\n" * self._added_lines + text
        self._lines = text.encode().split(b"\n")  # the parser counts columns in bytes
        self._is_ascii = text.isascii()
        self._extra_bytes: dict[int, Array] = {}  # for a line: where the bytes lie that start no character
        self.statements = self._parse(text)
        self._imports: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._expansion = 0

    def _parse(self, text: str) -> list[ast.stmt]:
        try:
            statements = ast.parse(text).body
        except SyntaxError as error:
            line = max((error.lineno or 1) - self._added_lines, 1)
            # The parser names other lines in its messages too.
            reason = re.sub(r"(?<=line )\d+", lambda number: str(int(number[0]) - self._added_lines), error.msg)
            raise AxiscopeError(f"This is not Python syntax: {reason}.", line, max(error.offset or 1, 1)) from None
        except (RecursionError, MemoryError):
            longest = max(range(len(self._lines)), key=lambda index: len(self._lines[index]))
            raise AxiscopeError("The script is nested too deeply.", longest + 1 - self._added_lines, 1) from None
        if self._added_lines and isinstance(wrapper := statements[0], ast.If):
            return wrapper.body + wrapper.orelse + statements[1:]
        return statements

    def span(self, syntax: Syntax) -> Span:
        line, column = self._lines[syntax.lineno - 1], syntax.col_offset
        if not self._is_ascii:
            if syntax.lineno not in self._extra_bytes:
                self._extra_bytes[syntax.lineno] = np.flatnonzero(np.frombuffer(line, np.uint8) >> 6 == 2)
            column -= int(self._extra_bytes[syntax.lineno].searchsorted(column))
        return Span(syntax.lineno - self._added_lines, column + 1)

    def error(self, syntax: Syntax, message: str) -> AxiscopeError:
        return AxiscopeError(message, *self.span(syntax))

    def locate(self, syntax: Syntax, error: AxiscopeError | RecursionError) -> AxiscopeError:
        """`error`, at `syntax` unless it already has a place."""
        if isinstance(error, RecursionError):
            return self.error(syntax, "This is nested too deeply. Split it into several statements.")
        if error.line is None:
            error.line, error.column = self.span(syntax)
            error.args = (error.message, error.line, error.column)
        return error

    @contextmanager
    def blaming(self, syntax: Syntax) -> Iterator[None]:
        try:
            yield
        except (AxiscopeError, RecursionError) as error:
            raise self.locate(syntax, error) from None

    def spelling(self, syntax: ast.Name | ast.arg) -> str:
        """A variable's name as it was typed: Python's parser folds look-alikes, such as the two letters mu."""
        written = _NAME.match(self._lines[syntax.lineno - 1], syntax.col_offset)
        assert written
        return written[0].decode()

    def add_import(self, statement: ast.Import | ast.ImportFrom) -> None:
        package = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
        for alias in statement.names:
            if (package or alias.asname) and alias.asname not in ("R", "T", "I"):
                self._imports[alias.asname or alias.name] = package + alias.name
        self._names.clear()

    def dotted(self, syntax: ast.expr) -> str:
        """A name such as `R.nn.relu`, however its namespace was imported. Empty for any other expression."""
        name = ""
        while isinstance(syntax, ast.Attribute):
            name, syntax = f".{syntax.attr}{name}", syntax.value
        if not isinstance(syntax, ast.Name):
            return ""
        written = syntax.id + name
        if written not in self._names:
            full = self._imports.get(syntax.id, syntax.id) + name
            package = next((package for package in _NAMESPACES if full.startswith(package + ".")), None)
            short = _NAMESPACES[package] + full.removeprefix(package) if package else full
            short = short.replace("R.distributed.", "R.dist.", 1)
            self._names[written] = _RENAMED.get(short, short)
        return self._names[written]

    def called(self, syntax: ast.AST) -> str:
        """The dotted name that a call calls. Empty for anything else."""
        return self.dotted(syntax.func) if isinstance(syntax, ast.Call) else ""

    def decorator(self, definition: ast.FunctionDef | ast.ClassDef) -> str:
        """The name of the definition's only decorator."""
        if len(definition.decorator_list) != 1:
            raise self.error(definition, "This needs one decorator: `@I.ir_module`, `@R.function` or `@T.prim_func`.")
        (decorator,) = definition.decorator_list
        return self.called(decorator) or self.dotted(decorator)

    def parameters(self, function: ast.FunctionDef) -> list[tuple[ast.arg, ast.expr]]:
        """Each parameter with its declared type."""
        arguments = function.args
        if arguments.vararg or arguments.kwarg or arguments.kwonlyargs or arguments.posonlyargs or arguments.defaults:
            raise self.error(function, "Parameters are plain names with types: no defaults, `*` or `/`.")
        typed: dict[str, tuple[ast.arg, ast.expr]] = {}
        for parameter in arguments.args:
            if parameter.annotation is None:
                raise self.error(parameter, f"The parameter `{parameter.arg}` needs a type.")
            if parameter.arg in typed:
                raise self.error(parameter, f"There are two parameters called `{parameter.arg}`.")
            typed[parameter.arg] = parameter, parameter.annotation
        return list(typed.values())

    def expand(self, size: int) -> None:
        self._expansion += size
        if self._expansion > MAX_EXPANSION:
            raise AxiscopeError(f"Its calls and tuples expand the script past the limit of {MAX_EXPANSION:,} terms.")


def is_remark(statement: ast.stmt) -> bool:
    """Whether a statement does nothing, as a docstring or `pass`."""
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )
