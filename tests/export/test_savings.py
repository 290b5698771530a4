"""An export never undoes a partial sum, and its notes say what placements cannot."""

import pytest

from export.test_tables import check_shares, tables
from programs import plan, script
from random_placements import SAVINGS, lean_seed, random_plan

BRANCHES = script("a = R.matmul(x, u)\nb = R.matmul(x, v)\ny = R.add(a, b)\nreturn y", x=(4, 12), u=(12, 8), v=(12, 8))


@pytest.mark.parametrize("format", ["jax", "dtensor"])
def test_a_partial_tensor_gets_no_constraint_even_where_a_rule_names_it(format):
    exported = plan(BRANCHES, {"dp": 2, "tp": 2}, {"x": "?, S[1]", "a": "S[0], ?"}).export_file(format)
    assert list(tables(exported.content).ACTIVATIONS) == ["y"]
    assert any("keeps partial sums in `a` and `b`" in note for note in exported.notes)


def test_a_script_leaves_partial_tensors_to_propagation():
    exported = plan(BRANCHES, 2, {"x": "S[1]"}).export_file("tvmscript")
    assert exported.content.count("R.dist.annotate_sharding(") == 1
    assert not any(note.startswith("Read back") for note in exported.notes)


@pytest.mark.parametrize("number", range(6))
@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.sampled(6)
def test_every_saving_has_a_note(saving, number):
    planned = random_plan(lean_seed(saving, number))[0]
    words = {"P": "keeps partial sums", "borders": "neighbours' borders"}.get(saving, "sends only statistics")
    for format in ("jax", "dtensor", "tvmscript"):
        assert any(words in note for note in planned.export_file(format).notes), format
    check_shares(planned, "jax")
    assert ("are linear" if saving == "P" else f"of its {saving}") in planned.export("markdown")
