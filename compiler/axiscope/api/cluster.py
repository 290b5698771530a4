"""A checked run under a cluster's own launcher. Every rank has the same plan, and rank 0 leads.

Importing this joins the MPI job.
"""

import sys
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from mpi4py import MPI

from axiscope.api.planning import Plan
from axiscope.api.ranks import describe_failure
from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Node
from axiscope.ir.types import Array
from axiscope.runtime.checking import Report
from axiscope.runtime.checking_training import check_of
from axiscope.runtime.engine import Action, Engine, Outcome, Progress, silent
from axiscope.runtime.mpi.communicator import MpiCommunicator
from axiscope.runtime.mpi.ranks import outline

IDLE_SECONDS = 0.001
WORLD = MPI.COMM_WORLD


def _command(command: Any = None) -> Any:
    """From rank 0 to all. The others sleep meanwhile, since MPI would spin while the reference is computed."""
    arrival = WORLD.Ibarrier()
    while not arrival.Test():
        time.sleep(IDLE_SECONDS)
    return WORLD.bcast(command)


class _Leader(Engine):
    def _execute(self, inputs: Mapping[Node, Array], action: Action) -> Outcome:
        _command(("follow", action))
        return super()._execute(inputs, action)


def abort(error: BaseException) -> NoReturn:
    """Say why and end every rank. One that simply left would have the others wait for ever."""
    print(f"error: {describe_failure(error)} (MPI rank {WORLD.rank})", file=sys.stderr, flush=True)
    time.sleep(0.2)  # some launchers drop what they have not yet passed on
    WORLD.Abort(1)


def check(planned: Plan, inputs: Mapping[str, Array], prompt: str | None, steps: int | None = None) -> Report | None:
    """The report on rank 0, and None on the others. After an exception the caller must `abort`."""
    builder = planned.builder()
    whole = builder.build()
    if len(set(WORLD.allgather(outline(whole)))) > 1:
        raise AxiscopeError("The ranks have different plans. Give every machine the same request and files.")

    def start(watch: bool, progress: Progress) -> Engine:
        if WORLD.rank == 0:
            _command(("build", watch))
        build, kind = builder.build(watch), Engine if WORLD.rank else _Leader
        with builder.strategies():
            return kind(build, MpiCommunicator(build.sharded, build.filler), progress)

    if WORLD.rank == 0:
        report = check_of(whole.program, whole.sharded, start, steps).run(inputs, prompt, "mpi", silent)
        _command(("stop", None))
        return builder.with_notes(report)
    action, watch = _command()
    while action == "build":
        with start(watch, silent) as engine:
            while (command := _command())[0] == "follow":
                engine.follow(command[1])
        action, watch = command
    return None
