"""PyTorch's modules through `from_torch`, against PyTorch itself."""

import json
from collections import Counter


def test_architectures_match_forward_and_backward_on_two_devices(drive, tmp_path):
    drive("in_architectures", tmp_path)
    found = json.loads((tmp_path / "errors.json").read_text())
    assert len(found) >= 70
    bad = {
        case: each for case, each in found.items() if not (each.get("forward", 1) < 2e-5 and each["backward"] < 2e-3)
    }
    assert not bad


def test_pytorchs_samples_of_its_ops_are_right_or_refused(drive, tmp_path):
    drive("in_samples", tmp_path)
    found = json.loads((tmp_path / "outcomes.json").read_text())
    assert not {op: each["details"] for op, each in found.items() if {"wrong", "crashed"} & each["counts"].keys()}
    assert sum((Counter(each["counts"]) for each in found.values()), Counter())["right"] >= 2700
