"""The cost model: Gaussian-process regression of a candidate's log time on its decisions.

It learns from a few dozen measurements, and says how unsure it is, so that the search also looks where it has not been.
"""

import numpy as np

from axiscope.ir.types import Array

NOISE = 0.03  # of a measurement, against a variance of 1 for the whole space
SLOWEST = 1.0  # beyond e times the best, how slow a candidate is teaches nothing


def _similarity(left: Array, right: Array) -> Array:
    """Half from each decision alone, which carries far, and half from all of them together."""
    distances = np.abs(left[:, np.newaxis] - right[np.newaxis])
    return np.asarray((np.exp(-3 * distances).mean(axis=2) + np.exp(-distances.sum(axis=2))) / 2)


def hopes(known: Array, times: Array, candidates: Array) -> Array:
    """How fast each candidate might be; lower is better. A row has each decision's place in its options, 0 to 1."""
    logs = np.minimum(np.log(times), np.log(times.min()) + SLOWEST)
    scaled = (logs - logs.mean()) / (logs.std() + 1e-9)
    near = _similarity(candidates, known)
    weights = np.linalg.solve(_similarity(known, known) + NOISE * np.eye(len(known)), near.T).T
    return np.asarray(weights @ scaled - np.sqrt(np.maximum(1 - (weights * near).sum(axis=1), 0)) / 2)
