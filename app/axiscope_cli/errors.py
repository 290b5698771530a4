"""How a command fails: its message and its exit code."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from rich.cells import cell_len

from axiscope import AxiscopeError
from axiscope_cli.terminal import open_console, plain

EXIT_REFUSED = 1
EXIT_MISMATCH = 3  # 2 is Typer's, for a command that is misspelt
EXIT_INTERRUPTED = 130  # as a shell reports Ctrl-C


@contextmanager
def reporting_errors(
    request: dict[str, Any] | None = None, on_error: Callable[[BaseException], object] | None = None
) -> Iterator[None]:
    """Turn a refusal into a message and an exit code. Given the request, the message quotes its script."""
    try:
        yield
    except BaseException as error:
        if on_error:
            on_error(error)
        if isinstance(error, AxiscopeError):
            _print_error(error, _script_text(request) if request and error.line else None)
        elif isinstance(error, OSError):
            _print_error(AxiscopeError(f"{error.filename}: {error.strerror}." if error.filename else str(error)), None)
        else:
            raise
        raise typer.Exit(EXIT_REFUSED) from None


def _script_text(request: dict[str, Any]) -> str | None:
    """The script that an error's line and column point into, if the request holds it or names its file."""
    program = request["program"]
    if program.get("path") is not None and Path(program["path"]).is_file():
        return Path(program["path"]).read_text(encoding="utf-8-sig", errors="replace")
    source: str | None = program.get("source")
    return source


def _print_error(error: AxiscopeError, script: str | None) -> None:
    """Print a refusal and, where it has a place in `script`, that line with a marker under the column."""
    console = open_console(stderr=True)
    console.print(plain("error: ", "bold red") + plain(str(error)), soft_wrap=True)
    lines = re.split(r"\r\n|\r|\n", script) if script else []
    if error.line is None or error.line > len(lines):
        return
    line = lines[error.line - 1]
    number = str(error.line)
    console.print(plain(f" {number} | ", "dim") + plain(line.expandtabs(4)), soft_wrap=True)
    if error.column is not None:
        indent = cell_len(plain(line[: error.column - 1].expandtabs(4)).plain)
        console.print(plain(f" {' ' * len(number)} | ", "dim") + plain(" " * indent + "^", "bold red"), soft_wrap=True)
