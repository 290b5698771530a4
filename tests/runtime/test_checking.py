"""What a check reports: the first tensor that differs, and the timeline."""

import json
from collections import Counter

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.ops.reference import evaluate_graph
from axiscope.runtime import communicator
from axiscope.runtime.rounding import unrounded
from programs import plan, script
from runtime.checkpoints import IDS, write_gpt2

TWO_SUMS = script(
    """
    first = R.matmul(x, a)
    soft = R.nn.softmax(first)
    second = R.matmul(soft, b)
    y = R.nn.softmax(second)
    return y
    """,
    x=(5, 8),
    a=(8, 6),
    b=(6, 4),
)


@pytest.mark.parametrize(("columns", "tensor", "line"), [(6, "first", 3), (4, "second", 5)])
def test_a_wrong_collective_is_named(monkeypatch, columns, tensor, line):
    combine = communicator.combine

    def lose_a_term(exchange, terms, result):
        combine(exchange, terms[:1] if result.shape[1] == columns else terms, result)

    monkeypatch.setattr(communicator, "combine", lose_a_term)
    report = plan(TWO_SUMS, 2, {"a": "S[0]", "first": "R", "b": "S[0]"}).check().to_json()
    difference = report["first_difference"]
    assert not report["matches"] and difference["max_error"] > difference["tolerance"]
    assert (difference["tensor"], difference["op"], difference["line"]) == (tensor, "matmul", line)


def test_the_timeline_has_every_kernel_and_collective_of_every_device():
    report = axiscope.plan({"program": {"example": "pipeline"}}).check()
    summary = report.to_json()
    events = summary["timeline"]["events"]
    assert summary["first_difference"] is None and "take turns" in summary["timeline"]["label"]
    assert Counter(event["device"] for event in events if event["kind"] == "transfer") == dict.fromkeys(range(4), 1)
    assert {event["device"] for event in events if event["kind"] == "collective"} == {0, 1}
    kernels = [event for event in events if event["kind"] == "kernel"]
    ends = [0, *(event["start"] + event["seconds"] for event in kernels)]
    assert all(event["start"] >= end - 1e-9 for event, end in zip(kernels, ends, strict=False))
    assert ends[-1] <= summary["run_seconds"]
    spans = [event for event in json.loads(json.dumps(report.chrome_trace()))["traceEvents"] if event["ph"] == "X"]
    assert [(span["pid"], span["dur"]) for span in spans] == [(e["device"], e["seconds"] * 1e6) for e in events]


def test_a_script_takes_no_prompt():
    with pytest.raises(AxiscopeError, match="takes a prompt"):
        plan(TWO_SUMS).check(prompt="Hello")


def test_a_prompt_is_followed_by_tokens_that_vary_and_that_it_cannot_see(tmp_path):
    write_gpt2(tmp_path / "model")
    words = {"type": "WordLevel", "unk_token": "a", "vocab": {"a": 3, "cat": 19}}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": words}
    (tmp_path / "model" / "tokenizer.json").write_text(json.dumps(tokenizer))
    planned = axiscope.plan({"program": {"path": str(tmp_path / "model")}, "dims": {"seq": 8}})
    report = planned.check(prompt="a cat")
    with planned.build() as run:
        (padded,) = run({"input_ids": [[3, 19, 0, 0, 0, 0, 0, 0]]})
    np.testing.assert_array_equal(report.arrays["logits"][0, :2], padded[0, :2])
    assert report.to_json()["next_tokens"][0]["id"] == padded[0, 1].argmax()
    assert (report.arrays["logits"][0, 2:] != padded[0, 2:]).any(axis=1).sum() > 3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_that_differs_in_sixteen_bits_is_told_to_try_float32(tmp_path, monkeypatch, dtype):
    write_gpt2(tmp_path / "model")
    monkeypatch.setattr(communicator, "combine", lambda exchange, terms, result: np.copyto(result, terms[0]))
    request = {"program": {"path": str(tmp_path / "model")}, "dims": {"seq": 5}, "dtype": dtype, "mesh": {"tp": 2}}
    report = axiscope.plan(request | {"shard": {"*.c_fc.weight": "S[1]"}}).check().to_json()
    assert not report["matches"] and ("set `dtype` to float32" in "".join(report["notes"])) == (dtype == "bfloat16")


def shifted_and_back(by):
    """The reference rounds the sum to bfloat16, whose steps are `by` / 128 there. One fused kernel does not."""
    constant = f'R.const({by}, "float32")'
    body = f"y = R.subtract(R.add(R.matmul(x, w), {constant}), {constant})\nreturn y"
    return script(body, x=(9, 8), w=(8, 9)).replace("float32", "bfloat16")


@pytest.mark.parametrize(("by", "matches", "tolerances"), [(1, True, 1), (64, True, 4), (4096, False, 4)])
def test_sixteen_bits_are_allowed_the_references_own_rounding_up_to_a_limit(by, matches, tolerances):
    planned = plan(shifted_and_back(by), 1)
    x = np.linspace(-3, 3, 72).reshape(9, 8)
    report = planned.check({"x": x, "w": np.eye(8, 9)}).to_json()
    largest = 3 if by < 4096 else 0  # there the reference has lost everything
    assert report["matches"] == matches
    assert report["outputs"][0]["tolerance"] == pytest.approx(tolerances * 0.04 * (largest + 0.005))


def test_little_rounding_excuses_no_fault(monkeypatch):
    combine = communicator.combine

    def add_a_tenth(exchange, terms, result):
        combine(exchange, terms, result)
        result *= result.dtype.type(1.1)

    monkeypatch.setattr(communicator, "combine", add_a_tenth)
    assert not plan(shifted_and_back(1), 2, {"w": "S[0]"}).check().to_json()["matches"]


def test_a_graph_unrounded_gives_the_float32_answer(tmp_path):
    write_gpt2(tmp_path / "model")
    request = {"program": {"path": str(tmp_path / "model")}, "dims": {"seq": 5}}
    narrow, wide = (axiscope.plan(request | {"dtype": dtype})._program for dtype in ("bfloat16", "float32"))
    weights = {node.name: read().astype("bfloat16") for node, read in narrow.stored.items()} | {"input_ids": IDS}

    def logits(graph):
        given = (node for node in graph.nodes if node.role in ("input", "weight"))
        return evaluate_graph(graph, {node: weights[node.name].astype(node.type.dtype) for node in given})[0]

    np.testing.assert_allclose(logits(unrounded(narrow.graph)), logits(wide.graph), atol=1e-5, strict=True)
    assert np.abs(logits(narrow.graph) - logits(wide.graph)).max() > 1e-3
