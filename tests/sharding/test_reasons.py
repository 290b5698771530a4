"""Refusals, conflicts, explanations and suggestions."""

import pytest

import axiscope
from axiscope import AxiscopeError
from programs import assert_right, kinds, placements, plan, script

ADD = script("y = R.add(a, b)\nreturn y", a=(4, 6), b=(4, 6))
ANNOTATED = script('s = R.dist.annotate_sharding(x, "mesh[0]", "{}")\ny = R.exp(s)\nreturn y', x=(4, 6))


def example(name, **fields):
    return axiscope.plan({"program": {"example": name}, **fields})


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ({"a": "S[2]"}, r"rule `a` = S\[2\] splits axis 2, and `a` is only float32\[4, 6\]"),
        ({"a": "S[0], R"}, "has 2 entries, and the mesh .tp=2. needs one per axis"),
        ({"a": "S(0)"}, "In the rule `a`: `S.0.` is not a placement"),
        ({"yy": "R"}, "`yy` matches no tensor. Did you mean `y`"),
        ([["a", "S[5]"], ["b", "R"]], "splits axis 5"),
    ],
)
def test_an_impossible_rule_is_an_error(shard, message):
    with pytest.raises(AxiscopeError, match=message):
        plan(ADD, 2, shard)


@pytest.mark.parametrize("placement", ["S[2]", "S[-3]", "R, R"])
def test_an_impossible_annotation_names_its_line(placement):
    with pytest.raises(AxiscopeError) as refusal:
        plan(ANNOTATED.format(placement))
    assert refusal.value.line == 3


@pytest.mark.parametrize("name", ["x", "s"])
def test_a_rule_replaces_the_annotation_on_its_argument_or_result(name):
    planned = plan(ANNOTATED.format("S[0]"), {"a": 2, "b": 2}, {name: "R, S[1]"})
    assert (set(placements(planned).values()), kinds(planned)) == ({"R, S[1]"}, [])


def test_the_last_matching_rule_wins_and_only_star_is_special():
    source = (
        '@R.function\ndef main(x: R.Tensor((4,), "float32"), w: R.Tuple(R.Tensor((4,), "float32"))):\n return x + w[0]'
    )
    assert placements(plan(source, 2, [["w[0]", "S[0]"], ["*", "R"]]))["w[0]"] == "R"
    assert placements(plan(source, 2, [["*", "R"], ["w[0]", "S[0]"]]))["w[0]"] == "S[0]"


def test_a_conflict_is_reported_with_both_annotations_and_its_price():
    planned = plan(ADD, 2, {"a": "S[0]", "b": "S[1]"})
    (warning,) = planned.to_json()["diagnostics"]
    assert (warning["kind"], warning["tensor"], warning["line"]) == ("conflict", "y", 3)
    assert all(part in warning["message"] for part in ("`a` = S[0]", "`b` = S[1]", "all-to-all sends 24 B"))
    assert_right(planned)


@pytest.mark.parametrize(("rows", "columns", "moved"), [(2, 200, "x"), (200, 2, "w")])
def test_a_conflict_moves_the_cheaper_tensor(rows, columns, moved):
    planned = plan(script("return R.matmul(x, w)", x=(rows, 64), w=(64, columns)), 2, {"x": "S[0]", "w": "S[1]"})
    assert [(c["kind"], c["tensor"]) for c in planned.to_json()["collectives"]] == [("all_gather", moved)]


def test_a_suggestion_saves_what_it_says():
    before = example("conflict").to_json()
    suggestion = before["suggestions"][0]
    assert suggestion["shard"] == [["w_down", "S[0]"]]
    after = example("conflict", shard=[["w_up", "S[1]"], ["w_down", "S[1]"], *suggestion["shard"]]).to_json()
    assert before["totals"]["sent_bytes"] - after["totals"]["sent_bytes"] == suggestion["saved_bytes"] > 0
    assert after["suggestions"] == after["diagnostics"] == []


def test_reducing_the_wide_side_of_an_mlp_gets_a_suggestion():
    (suggestion,) = example("mlp", shard={"w_up": "S[0]"}).to_json()["suggestions"]
    assert suggestion["shard"] == [["w_up", "S[1]"]]


def test_a_suggestion_does_not_override_later_rules():
    (suggestion, *_) = example("mlp", shard={"w_*": "S[1]", "w_up": "S[1]"}).to_json()["suggestions"]
    assert suggestion["shard"] == [["w_*", "S[0]"], ["w_up", "S[1]"]]


def test_sequence_parallelism_is_noted_and_left_alone():
    shown = example("sequence_parallel").to_json()
    assert ([note["severity"] for note in shown["diagnostics"]], shown["suggestions"]) == (["note"], [])


def test_a_suggestion_to_stop_splitting_says_what_that_costs():
    planned = plan(script("y = R.exp(x @ w)\nreturn y", x=(2, 1), w=(1, 8)), 2, {"w": "S[1]", "y": "R"})
    (suggestion,) = (each for each in planned.to_json()["suggestions"] if each["shard"][0] == ["w", "R"])
    assert "Each device sends 32 B less, and holds 16 B more of weights." in suggestion["message"]


def test_a_group_runs_through_a_norm_and_through_a_merge_and_back():
    body = "flat = R.reshape(R.nn.softmax(x), (6, 4))\ny = R.reshape(R.exp(flat), (2, 3, 4))\nreturn y"
    planned = plan(script(body, x=(2, 3, 4)), 2, {"x": "S[2]"})
    assert planned.to_json()["tensors"]["y"]["groups"] == planned.to_json()["tensors"]["x"]["groups"] == [0, 1, 2]
    assert placements(planned)["y"] == "S[2]"
    backwards = plan(script(body, x=(2, 3, 4)), 2, {"y": "S[2]"})
    assert "reads that whole axis" in backwards.explain("x")["axes"][2]["stops"][0]["reason"]


def test_the_route_leads_from_the_annotation_to_the_axis():
    split, whole = example("mlp").explain("w_down")["axes"]
    assert [(hop["tensor"], hop["axis"], hop["edge"]) for hop in split["route"]] == [
        ("w_up", 1, "annotation"),
        ("up", 1, "descend"),
        ("biased", 1, "descend"),
        ("act", 1, "descend"),
        ("w_down", 0, "sibling"),
    ]
    assert split["why"].startswith("The rule `w_up` = S[1] splits `w_up` axis 1 on tp.")
    assert (whole["route"], whole["split_on"]) == ([], [])


def test_an_axis_says_what_stopped_a_split():
    source = script("y = R.reshape(x, (3, 16))\nreturn y", x=(3, 2, 8))
    assert "shorter than the mesh axis" in plan(source, 4, {"y": "S[1]"}).explain("x")["axes"][1]["why"]
    assert "`y` is annotated to stay whole" in plan(ADD, 2, {"a": "S[0]", "y": "R"}).explain("y")["axes"][0]["why"]


def test_a_collective_names_its_op_and_its_annotation():
    (collective,) = example("mlp").to_json()["collectives"]
    assert collective["why"] == (
        "`down` sums over `act` axis 1, which is split on tp by the rule `w_up` = S[1], "
        "so each device has a partial sum."
    )
    (gather,) = plan(script("y = R.flip(x, 1)\nreturn y", x=(3, 8)), 2, {"x": "S[1]"}).to_json()["collectives"]
    assert gather["why"] == "`y` needs all of `x` axis 1, which is split on tp by the rule `x` = S[1]."


def test_groups_are_named_after_dimensions():
    shown = example("mlp").to_json()
    assert [(group["name"], group["size"], group["split_on"]) for group in shown["groups"]] == [
        ("tokens", 128, []),
        ("model", 512, []),
        ("ffn", 2048, ["tp"]),
    ]
    assert shown["tensors"]["w_down"]["groups"] == [2, 1]


def test_a_softmax_sends_statistics_for_its_own_sake_even_where_the_rules_agree():
    body = "h = R.matmul(x, w1)\np = R.nn.log_softmax(h, axis=-1)\nreturn R.matmul(p, w2)"
    planned = plan(script(body, x=(8, 16), w1=(16, 30), w2=(30, 7)), 2, {"w1": "S[1]", "w2": "S[0]"})
    assert [collective["why"] for collective in planned.to_json()["collectives"][:2]] == [
        f"`h` is split on tp by the rule `w1` = S[1], and `p` needs a {part} along that axis. Only that {part} is sent."
        for part in ("maximum", "sum")
    ]
