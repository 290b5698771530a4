"""The main function of a rank that `"engine": "mpi"` has started. It obeys the process that started it."""

import os
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

from axiscope.api.planning import annotate_device_placement
from axiscope.errors import AxiscopeError
from axiscope.ir.types import Array
from axiscope.runtime.engine import Engine, Progress, silent
from axiscope.runtime.mpi.launcher import refuse_job_of_one
from axiscope.runtime.mpi.ranks import outline, shared_outputs
from axiscope.runtime.routing import places, suppliers
from axiscope.system.parent import Parent


def describe_failure(error: BaseException) -> AxiscopeError:
    if isinstance(error, AxiscopeError):
        return AxiscopeError(error.message, error.line, error.column)  # a subclass might not survive the socket
    return AxiscopeError(f"The run failed with {type(error).__name__}: {str(error).strip()[:400]}")


class _Rank(Engine):
    outputs: list[Array]  # shared with the parent

    def _deliver(self) -> list[Array]:
        for (step, shards), whole in zip(self._executable.outputs, self.outputs, strict=True):
            for position in shards.keys() & suppliers(step.tensor):
                whole[places(step.tensor)[position][1]] = shards[position].memory
        return []


def _build(file: int, recipe: Any, expected: str, choices: Any, threads: int | None, progress: Progress) -> Engine:
    from axiscope.runtime.mpi.communicator import MpiCommunicator

    request, wishes, watch = recipe
    planned = annotate_device_placement(request, lambda op: wishes.get(op.name))
    build = planned.builder(threads).build(watch)
    if outline(build) != expected:
        raise AxiscopeError("The program has changed since it was planned. Plan it again.")
    rank = _Rank(build, MpiCommunicator(build.sharded, build.filler), progress, choices)
    rank.outputs = shared_outputs(build.sharded, file)
    return rank


def main(file: int, socket: int) -> None:
    parent = Parent(Connection(socket))
    from mpi4py import MPI  # this waits for all the other ranks

    progress: Progress = silent if MPI.COMM_WORLD.rank else parent.report
    engine: Engine
    try:
        while True:
            match parent.receive():
                case "build", recipe, expected, choices, threads:
                    refuse_job_of_one(is_ours=True)
                    engine = _build(file, recipe, expected, choices, threads, progress)
                    parent.answer(engine.threads)
                case "lead", inputs, "fill":
                    engine.fill(inputs)
                    parent.answer([])
                case "lead", inputs, action:
                    parent.answer(engine.execute(inputs, timed=action == "time").events)
                case "follow", action:
                    engine.follow(action)
                    parent.answer(None)
                case _:
                    engine.close()
                    MPI.Finalize()
                    os._exit(0)
    except Exception as error:
        parent.answer(describe_failure(error))
        threading.Event().wait()  # leaving now would make the other ranks fail too, and hide the cause


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
