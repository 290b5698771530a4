from random_placements import check_seed


def test_random_graphs_on_random_meshes_with_random_placements_give_the_unsharded_answer():
    used = set()
    for seed in range(250):
        try:
            used |= check_seed(seed)
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert used == {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "permute", "transfer"}
