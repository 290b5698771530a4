"""The main function of ranks that run random plans: `… FOLDER SEED…`. Rank 0 saves each one's outputs there."""

import sys
from pathlib import Path

import numpy as np
from mpi4py import MPI

from axiscope.runtime.engine import Engine
from axiscope.runtime.mpi.communicator import MpiCommunicator
from random_placements import random_plan

folder, *seeds = sys.argv[1:-1]
for seed in seeds:
    plan, _, arrays, _ = random_plan(int(seed))
    build = plan._builder(threads=1).build()
    with Engine(build, MpiCommunicator(build.sharded)) as engine:
        if MPI.COMM_WORLD.rank:
            engine.follow(timed=False)
        else:
            inputs = {node.name: array for node, array in arrays.items() if node.role != "constant"}
            np.savez(Path(folder, seed), *engine(inputs))
