"""Put users' text on a terminal as text: never as Rich markup, and never as control codes."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text


def open_console(*, stderr: bool = False) -> Console:
    """A console that wraps nothing when it writes to a file or a pipe, so that `grep` sees whole rows."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    """`text` with its control characters spelt out, line breaks apart."""
    shown = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
    return Text.assemble((shown, style))  # a span, so that text added to it does not take the style


def print_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*(Column(plain(header), overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(plain, row))
    console.print()
    console.print(table)
    console.print()


def print_json(document: object) -> None:
    typer.echo(json.dumps(document, indent=2))


@contextmanager
def progress_bar(is_shown: bool = True) -> Iterator[Callable[[float, str], None]]:
    """A bar on standard error, if that is a terminal. Call it with the share that is done and what is going on."""
    console = open_console(stderr=True)
    columns = (BarColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not (is_shown and console.is_terminal)) as bar:
        task = bar.add_task("Planning", total=1)
        yield lambda done, stage: bar.update(task, completed=done, description=plain(stage).plain)
