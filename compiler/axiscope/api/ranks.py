"""The main function of a rank that `"engine": "mpi"` has started. It obeys the process that started it."""

import os
import queue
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
from axiscope.system.children import forward_commands


def describe_failure(error: BaseException) -> AxiscopeError:
    if isinstance(error, AxiscopeError):
        return error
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
    rank = _Rank(build, MpiCommunicator(build.sharded), progress, choices)
    rank.outputs = shared_outputs(build.sharded, file)
    return rank


def main(file: int, parent: int) -> None:
    connection, commands = Connection(parent), queue.SimpleQueue[Any]()
    threading.Thread(target=forward_commands, args=(connection, commands), daemon=True).start()
    from mpi4py import MPI  # this waits for all the other ranks

    rank = MPI.COMM_WORLD.rank
    progress: Progress = silent if rank else lambda share, stage: connection.send(("progress", share, stage))
    engine: Engine
    try:
        while True:
            match commands.get():
                case "build", recipe, expected, choices, threads:
                    refuse_job_of_one(is_ours=True)
                    engine = _build(file, recipe, expected, choices, threads, progress)
                    connection.send(("done", engine.threads))
                case "lead", inputs, timed:
                    connection.send(("done", engine.execute(inputs, timed).events))
                case "follow", timed:
                    engine.follow(timed)
                    connection.send(("done", None))
                case _:
                    engine.close()
                    MPI.Finalize()
                    os._exit(0)
    except Exception as error:
        connection.send(("failed", *describe_failure(error).args))
        threading.Event().wait()  # leaving now would make the other ranks fail too, and hide the cause


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
