"""The main function of ranks that run random plans, and compare with the local engine: `… FIRST COUNT`."""

import sys
from collections import Counter

import numpy as np
from mpi4py import MPI

from axiscope.runtime.engine import Engine
from axiscope.runtime.mpi.communicator import MpiCommunicator
from random_placements import random_plan

first, count = map(int, sys.argv[1:3])
seed, kinds = first - 1, Counter()
while kinds["plans"] < count:
    seed += 1
    plan, graph, arrays, _ = random_plan(seed)
    build = plan._builder(threads=1).build()
    if len(build.sharded.devices) != MPI.COMM_WORLD.size:
        continue
    kinds.update(["plans", *(exchange.kind for _, exchange in build.sharded.communication)])
    with Engine(build, MpiCommunicator(build.sharded)) as engine:
        if MPI.COMM_WORLD.rank:
            engine.follow(timed=False)
            continue
        inputs = {node.name: array for node, array in arrays.items() if node.role != "constant"}
        with plan.build(1) as local:
            for got, expected in zip(engine(inputs), local(inputs), strict=True):
                bound = 1e-5 * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
                np.testing.assert_allclose(got, expected, rtol=0, atol=bound, strict=True, err_msg=f"seed {seed}")
if MPI.COMM_WORLD.rank == 0:
    print(dict(kinds))
