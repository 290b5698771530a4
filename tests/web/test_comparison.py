"""Two plans of one program, side by side."""

from web.cases import LLAMA_REQUEST, MLP, MLP_REQUEST, problem


def compare(client, before=MLP_REQUEST, **changes):
    return client.post("/api/v1/compare", json={"before": before, "after": MLP_REQUEST | changes})


def moves(listed):
    return [(move["kind"], move["tensor"], move["sent_bytes"]) for move in listed]


def test_a_plan_does_not_differ_from_itself(client):
    totals = client.post("/api/v1/plan", json=MLP_REQUEST).json["totals"]
    same = {"placements": [], "gained": [], "lost": [], "totals": {"before": totals, "after": totals}, "notes": []}
    assert compare(client).json == same


def test_a_rule_changes_placements_and_collectives(client):
    found = compare(client, shard={"up": "S[1]", "down": "S[1]"}).json
    assert found["placements"] == [
        {"tensor": "down", "before": "S[0]", "after": "S[1]"},
        {"tensor": "y", "before": "R", "after": "S[1]"},
    ]
    assert moves(found["lost"]) == [("all_reduce", "y", 8 * 16 * 4)]
    assert moves(found["gained"]) == [("all_gather", "hidden", 8 * 12 * 4)]
    assert [found["totals"][side]["sent_bytes"] for side in ("before", "after")] == [512, 384]


def test_a_larger_mesh_changes_only_what_it_splits(client):
    found = compare(client, mesh={"dp": 2, "tp": 4}, shard={"x": "S[0], R", "up": "R, S[1]"}).json
    assert [each["tensor"] for each in found["placements"]] == ["x", "wide", "hidden", "y"]
    assert (found["gained"], found["lost"]) == ([], [])
    assert found["totals"]["after"]["sent_bytes"] == 4 * 16 * 4 * 2 * 3 // 4


def test_other_differences_are_noted(client):
    def notes(**changes):
        return " ".join(compare(client, **changes).json["notes"])

    assert "programs differ" in notes(program={"source": MLP.replace("relu", "gelu")})
    assert "programs differ" in notes(program={"source": MLP.replace("(hidden, down)", "(wide, down)")})
    assert "differs for 4 of" in notes(program={"source": MLP.replace("(8, 16)", "(6, 16)")})
    assert "different hardware" in notes(hardware="a100")


def test_different_programs_are_refused(client):
    assert "different programs" in problem(compare(client, before=LLAMA_REQUEST), 422)
