"""Propagation against brute force. `benchmarks/propagation.py` reports the distribution over many more graphs."""

import numpy as np
import pytest

from least_bytes import excesses


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 700), marks=pytest.mark.long)], ids=str)
@pytest.mark.long
def test_nearly_all_small_graphs_send_within_a_tenth_of_the_least(seeds):
    ratios = np.array(list(excesses(seeds).values()))
    assert len(ratios) > len(seeds) / 5
    assert np.mean(ratios <= 1.1) >= 0.9
