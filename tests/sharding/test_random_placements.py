import pytest

from random_placements import SAVINGS, check_seed, lean_seed


@pytest.mark.parametrize(
    "seeds", [[-53, *range(-4, 16)], pytest.param([*range(-60, -4), *range(16, 400)], marks=pytest.mark.long)], ids=len
)
def test_random_graphs_on_random_meshes_with_random_placements_give_the_unsharded_answer(seeds):
    used = set()
    for seed in seeds:
        try:
            used |= check_seed(seed)
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert used >= {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute", "transfer"}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("number", [0, *(pytest.param(number, marks=pytest.mark.long) for number in range(1, 20))])
def test_so_do_plans_that_send_less_than_whole_tensors(saving, number):
    assert saving in check_seed(lean_seed(saving, number))
