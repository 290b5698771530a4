"""The main function of ranks that run random plans: `… FOLDER SEED…`. Rank 0 saves each one's outputs there.

Every other plan runs on an MPI that, like Open MPI past 2^31, refuses large counts and displacements.
"""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

from axiscope.runtime.engine import Engine
from axiscope.runtime.mpi import messages
from axiscope.runtime.mpi.communicator import MpiCommunicator
from random_placements import random_plan

WORLD, USUAL_BYTES, FEW_BYTES = MPI.COMM_WORLD, messages.MOST_BYTES, 24


class Narrow:
    """A communicator whose calls take at most FEW_BYTES in a buffer."""

    def __init__(self, group):
        self._group = group

    def Split(self, *arguments):
        return Narrow(self._group.Split(*arguments))

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            buffers = [each[0] if isinstance(each, list) else each for each in arguments if name[0].isupper()]
            assert all(getattr(each, "nbytes", 0) <= FEW_BYTES for each in buffers), name
            return member(*arguments, **keywords)

        member = getattr(self._group, name)
        return call if callable(member) else member


folder, *seeds = sys.argv[1:-1]
for number, seed in enumerate(seeds):
    MPI.COMM_WORLD, messages.MOST_BYTES = (Narrow(WORLD), FEW_BYTES) if number % 2 else (WORLD, USUAL_BYTES)
    plan, _, arrays, _ = random_plan(int(seed))
    build = plan.builder(threads=1).build()
    with Engine(build, MpiCommunicator(build.sharded)) as engine:
        if MPI.COMM_WORLD.rank:
            engine.follow()
        else:
            inputs = {node.name: array for node, array in arrays.items() if node.role != "constant"}
            np.savez(Path(folder, seed), *engine(inputs))
