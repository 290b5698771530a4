import pytest

from random_placements import check_seed


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 400), marks=pytest.mark.long)], ids=str)
def test_random_graphs_on_random_meshes_with_random_placements_give_the_unsharded_answer(seeds):
    used = set()
    for seed in seeds:
        try:
            used |= check_seed(seed)
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert used == {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute", "transfer"}
