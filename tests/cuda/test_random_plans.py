"""Plans with statistics, partial sums and halos, whose kernels run in the harness."""

import pytest

from random_placements import SAVINGS, check_seed, lean_seed


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("number", range(4))
@pytest.mark.sampled(8)
def test_they_give_the_unsharded_answer(stand_in, saving, number):
    stand_in()
    assert saving in check_seed(lean_seed(saving, number), "cuda")
