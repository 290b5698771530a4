"""Writes shell commands. Every value is quoted, unless it is `Shell`, which only our own text may be."""

import shlex
from collections.abc import Iterable, Mapping

from axiscope.export.launch.job import Job


class Shell(str):
    """Text for the shell to expand."""


Value = str | int | float | bool | list[str] | None
NODE_RANK = Shell('"${NODE_RANK:?Set it to the number of this node, from 0}"')
MASTER = Shell('"${MASTER_ADDR:?Set it to the address of node 0}"')


def word(value: Value) -> str:
    if isinstance(value, list):
        return shlex.join(value)
    return value if isinstance(value, Shell) else shlex.quote(str(value))


def options(values: Mapping[str, Value]) -> list[str]:
    """True is a switch. What is None or False is left out."""
    given = {name: value for name, value in values.items() if value is not None and value is not False}
    return [_option(name, value) for name, value in given.items()]


def _option(name: str, value: Value) -> str:
    if value is True:
        return f"--{name}"
    return f"--{name}{'=' if str(value).startswith('-') else ' '}{word(value)}"


def command(start: str, lines: Iterable[str]) -> str:
    return " \\\n  ".join([start, *lines]) + "\n"


def torchrun(job: Job) -> str:
    nodes = job.nodes(job.layout.devices)
    where = options({"node_rank": NODE_RANK, "master_addr": MASTER, "master_port": 29500}) if nodes > 1 else []
    counts = options({"nnodes": nodes, "nproc_per_node": job.layout.devices // nodes})
    return command(" ".join(["torchrun", *counts]), where).rstrip()


def on_nodes(nodes: int) -> list[str]:
    return [f"Run it on each of {nodes:,} nodes, with `NODE_RANK` and `MASTER_ADDR` set."] * (nodes > 1)
