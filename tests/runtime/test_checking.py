"""What a check reports: the first tensor that differs, and the timeline."""

import itertools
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
    soft = R.nn.log_softmax(first)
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


@pytest.mark.parametrize(("dtype", "times"), [("bfloat16", 0), ("bfloat16", 2), ("float16", 0), ("float16", 2)])
@pytest.mark.long
def test_one_term_dropped_or_doubled_in_one_layer_of_a_sixteen_bit_model_fails(monkeypatch, dtype, times):
    """One of 8 terms in one of 24 layers moves the logits by less than bfloat16's tolerance."""
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "vocab_size": 50}
    config = {"model_type": "llama", "num_hidden_layers": 24, "dtype": dtype, **sizes}
    request = {"program": {"config": config}, "dims": {"seq": 4}, "mesh": {"tp": 8}}
    planned = axiscope.plan(request | {"shard": {"*.up_proj.weight": "S[0]"}})
    combine, calls = communicator.combine, itertools.count()

    def miscount_in_layer_20(exchange, terms, result):
        combine(exchange, terms[1:] + terms[:1] * times if next(calls) % 24 == 20 else terms, result)

    assert planned.check().to_json()["matches"]
    monkeypatch.setattr(communicator, "combine", miscount_in_layer_20)
    report = planned.check().to_json()
    (logits,) = report["outputs"]
    assert not report["matches"] and not logits["matches"]
    assert report["first_difference"]["tensor"] == "model.layers.20.mlp.down_proj.output"
    assert dtype == "float16" or logits["drift"] < logits["tolerance"]


def test_a_row_of_huge_values_hides_no_fault_in_the_others(monkeypatch):
    x, combine = np.ones((9, 8)), communicator.combine
    x[0, :4] = 4000
    monkeypatch.setattr(communicator, "combine", lambda exchange, terms, result: combine(exchange, terms[:1], result))
    source = script("y = R.matmul(x, w)\nreturn y", x=(9, 8), w=(8, 9)).replace("float32", "bfloat16")
    assert not plan(source, 2, {"w": "S[0]"}).check({"x": x, "w": np.ones((8, 9))}).to_json()["matches"]


def shifted_and_back(by):
    """The reference rounds the sum to bfloat16, whose steps are `by` / 128 there. One fused kernel does not."""
    constant = f'R.const({by}, "float32")'
    body = f"y = R.subtract(R.add(R.matmul(x, w), {constant}), {constant})\nreturn y"
    return script(body, x=(9, 8), w=(8, 9)).replace("float32", "bfloat16")


@pytest.mark.parametrize(("by", "drifts"), [(1, False), (64, True), (4096, True)])
def test_the_references_own_rounding_is_told_and_never_widens_the_tolerance(by, drifts):
    x = np.linspace(-3, 3, 72).reshape(9, 8)
    report = plan(shifted_and_back(by), 1).check({"x": x, "w": np.eye(8, 9)}).to_json()
    (output,) = report["outputs"]
    assert report["matches"] and report["comparison"] == "steps"
    assert output["max_error"] <= output["tolerance"] <= 0.04 * (3 + 0.005)
    assert (output["drift"] > 0.04 * 3) == drifts == any("drifted" in note for note in report["notes"])


@pytest.mark.parametrize(("factor", "matches"), [(1.02, True), (1.06, False)])
def test_the_verdict_turns_at_the_stated_tolerance_however_much_the_reference_rounds(monkeypatch, factor, matches):
    combine = communicator.combine

    def scale(exchange, terms, result):
        combine(exchange, [term * np.float32(factor) for term in terms], result)

    monkeypatch.setattr(communicator, "combine", scale)
    assert plan(shifted_and_back(64), 2, {"w": "S[0]"}).check().to_json()["matches"] == matches


def test_a_graph_unrounded_gives_the_float32_answer(tmp_path):
    write_gpt2(tmp_path / "model")
    request = {"program": {"path": str(tmp_path / "model")}, "dims": {"seq": 5}}
    narrow, wide = (axiscope.plan(request | {"dtype": dtype}).program for dtype in ("bfloat16", "float32"))
    weights = {node.name: read().astype("bfloat16") for node, read in narrow.stored.items()} | {"input_ids": IDS}

    def logits(graph):
        given = (node for node in graph.nodes if node.role in ("input", "weight"))
        return evaluate_graph(graph, {node: weights[node.name].astype(node.type.dtype) for node in given})[0]

    np.testing.assert_allclose(logits(unrounded(narrow.graph)[0]), logits(wide.graph), atol=1e-5, strict=True)
    assert np.abs(logits(narrow.graph) - logits(wide.graph)).max() > 1e-3
