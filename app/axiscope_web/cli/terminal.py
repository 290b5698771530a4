"""Put users' text on a terminal as text: never as Rich markup, and never as control codes."""

import re
import sys

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from axiscope import AxiscopeError


def open_console(*, stderr: bool = False) -> Console:
    """A console that wraps nothing when it writes to a file or a pipe, so that `grep` sees whole rows."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    """`text` with its control characters spelt out, line breaks apart."""
    shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    return Text.assemble((shown, style))  # a span, so that text added to it does not take the style


def print_error(error: AxiscopeError, script: str | None) -> None:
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
