"""Attention becomes one op however it is spelt, and gives NumPy's numbers however it is split."""

import itertools
import random

import numpy as np
import pytest

import axiscope
from axiscope.passes.masks import pattern_of
from export.plans import LLAMA
from programs import assert_right, plan, script

B, H, Q, K, D, V = 2, 4, 9, 9, 6, 5
SHAPES = {"q": (B, H, Q, D), "k": (B, H, K, D), "v": (B, H, K, V), "bias": (1, H, Q, K), "sinks": (H, 1, 1)}
AHEAD = np.arange(K) - np.arange(Q)[:, None]
CAUSAL, WINDOW, ALL = AHEAD <= 0, (AHEAD <= 0) & (AHEAD > -3), AHEAD < K
LEAST, INFINITY = 'R.const(-3.4028234663852886e38, "float32")', 'R.const(float("-inf"), "float32")'
POSITIONS = f'R.reshape(R.arange({Q}, dtype="int64"), ({Q}, 1)) - R.arange({K}, dtype="int64")'
ONES = f'R.tril(R.ones(({Q}, {K}), "float32"))'
SOFTMAX = "R.nn.softmax(masked)"
SINKS = f"R.concat((masked, R.broadcast_to(sinks, ({B}, {H}, {Q}, 1))), axis=3)"


def table(seen, hidden):
    return f'R.const({np.where(seen, 0, hidden).tolist()}, "float32")'.replace("-inf", 'float("-inf")')


def expected(arrays, seen=ALL, bias=False, cap=None, sinks=False):
    scores = np.einsum("bhqd,bhkd->bhqk", arrays["q"], arrays["k"], dtype=float) * 0.5
    scores = np.tanh(scores / cap) * cap if cap else scores
    powers = np.exp(scores + bias * arrays["bias"]) * seen
    total = powers.sum(axis=3, keepdims=True) + sinks * np.exp(arrays["sinks"])
    return powers / np.where(total, total, 1) @ arrays["v"]


# How the scores are masked, how they become weights, what NumPy makes of that, and the pairs that cost counts.
SPELLINGS = {
    "plain": ("scores * 0.5", SOFTMAX, {}, ALL),
    "bias": ("scores / 2.0 + bias", SOFTMAX, {"bias": True}, ALL),
    "triu": (f"scores * 0.5 + R.triu(R.full(({Q}, {K}), {INFINITY}), k=1)", SOFTMAX, {"seen": CAUSAL}, CAUSAL),
    "filled": (f"R.where(R.equal({ONES}, R.const(0.0)), {INFINITY}, scores * 0.5)", SOFTMAX, {"seen": CAUSAL}, CAUSAL),
    "positions": (f"R.where({POSITIONS} >= 0, scores * 0.5, {LEAST})", SOFTMAX, {"seen": CAUSAL}, CAUSAL),
    "a billion": (f"R.where({POSITIONS} >= 0, scores * 0.5, R.const(-1e9))", SOFTMAX, {"seen": CAUSAL}, CAUSAL),
    "table": (f"scores * 0.5 + {table(WINDOW, -3e38)}", SOFTMAX, {"seen": WINDOW}, WINDOW),
    "table and bias": (
        f"scores * 0.5 + bias + {table(WINDOW, -np.inf)}",
        SOFTMAX,
        {"seen": WINDOW, "bias": True},
        WINDOW,
    ),
    # The bias could hide every key that the table leaves, and then the finite scores of the others would count.
    "finite and bias": (f"scores * 0.5 + bias + {table(CAUSAL, -3e38)}", SOFTMAX, {"seen": CAUSAL, "bias": True}, ALL),
    "no band": (f"scores * 0.5 + {table(AHEAD % 2 == 0, -np.inf)}", SOFTMAX, {"seen": AHEAD % 2 == 0}, ALL),
    "cap": (f"R.tanh(scores * 0.25) * 2.0 + {table(CAUSAL, -np.inf)}", SOFTMAX, {"seen": CAUSAL, "cap": 2}, CAUSAL),
    "empty rows": (
        f"scores * 0.5 + {table(AHEAD < -1, -np.inf)}",
        "R.where(R.isnan(shares), R.const(0.0), shares)",
        {"seen": AHEAD < -1},
        AHEAD < -1,
    ),
    "sinks": (
        f"scores * 0.5 + {table(WINDOW, -np.inf)}",
        f"R.strided_slice(R.nn.softmax(wide - R.max(wide, axis=-1, keepdims=True)), [3], [0], [{K}])",
        {"seen": WINDOW, "sinks": True},
        WINDOW,
    ),
}


def source(spelling):
    masked, weights, _, _ = SPELLINGS[spelling]
    lines = ["scores = R.matmul(q, R.permute_dims(k, axes=(0, 1, 3, 2)))", f"masked = {masked}"]
    lines += [f"wide = {SINKS}"] * ("wide" in weights) + [f"shares = {SOFTMAX}"] * ("shares" in weights)
    return script("\n".join([*lines, f"weights = {weights}", "y = R.matmul(weights, v)", "return y"]), **SHAPES)


def assert_as_numpy(planned, spelling):
    chance = np.random.default_rng(0)
    arrays = {name: chance.standard_normal(shape, "float32") for name, shape in SHAPES.items()}
    with planned.build() as run:
        np.testing.assert_allclose(run(arrays)[0], expected(arrays, **SPELLINGS[spelling][2]), atol=2e-5)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_one_kernel_that_pays_only_for_what_it_sees(spelling):
    planned = plan(source(spelling), 1)
    shown = planned.to_json()
    assert (shown["tensors"]["y"]["op"], shown["tensors"]["scores"]["inside"]) == ("nn.attention", "y")
    assert [step["work"] for step in planned.profile()["steps"]] == ["attention"]
    assert shown["totals"]["flops"] == 2 * B * H * SPELLINGS[spelling][3].sum() * (D + V)
    assert_as_numpy(planned, spelling)


@pytest.mark.parametrize("spelling", ["triu", "empty rows", "sinks", "table and bias"])
@pytest.mark.parametrize("axis", range(4))
def test_a_rule_on_the_scores_splits_the_loops_and_no_score_is_sent(spelling, axis):
    planned = plan(source(spelling), 3 if axis else 2, {"scores": f"S[{axis}]", "y": "R"})
    shown = planned.to_json()
    assert shown["tensors"]["masked"]["placement"] == f"S[{axis}]"
    assert {(move["tensor"], move["kind"]) for move in shown["collectives"]} == {
        ("y", "all_reduce" if axis == 3 else "all_gather")
    }
    assert_as_numpy(planned, spelling)


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.sampled(8)
def test_any_rules_give_the_same_numbers_and_exact_flops(seed):
    chance = random.Random(seed)
    spelling, mesh = chance.choice(list(SPELLINGS)), {"a": chance.choice([2, 3, 5]), "b": 2}
    entries = ["R", "?", "S[0]", "S[1]", "S[2]", "S[2]/2", "S[3]", "S[3]/1"]
    names = [*chance.sample(["q", "k", "v", "bias", "y"], 2), chance.choice(["scores", "masked", "weights"])]
    planned = plan(source(spelling), mesh, {name: ", ".join(chance.choices(entries, k=2)) for name in names})
    assert_as_numpy(planned, spelling)
    (step,) = (step for step in planned.sharded.steps if step.choice and step.node.name == "y")
    features = [step.tensor.local_type(at).shape[3] for at in step.tensor.mesh.coordinates()]
    for cost, shard, count in zip(planned.to_json()["per_device"], planned.shards("masked"), features, strict=True):
        batch, heads, rows, keys = ([i for start, stop in ranges for i in range(start, stop)] for ranges in shard)
        pairs = SPELLINGS[spelling][3][np.ix_(rows, keys)].sum()
        assert cost["flops"] == 2 * len(batch) * len(heads) * pairs * (D + min(count, V))


@pytest.mark.parametrize("result", ["R", "S[2]"])
def test_split_keys_combine_under_mpi(result):
    assert_as_numpy(plan(source("empty rows"), 2, {"scores": "S[3]", "y": result}, engine="mpi"), "empty rows")


def test_a_row_that_a_finite_mask_hides_is_the_mean_of_all_values_across_devices():
    planned = plan(source("bias"), 2, {"scores": "S[3]"})
    arrays = {name: np.random.default_rng(0).standard_normal(shape, "float32") for name, shape in SHAPES.items()}
    arrays["bias"][:, :, 0] = np.finfo("float32").min
    with planned.build() as run:
        np.testing.assert_allclose(run(arrays)[0][:, :, 0], arrays["v"].mean(axis=2), atol=1e-6)


def test_a_mask_beside_a_sink_is_not_stored():
    spread = f"R.broadcast_to(R.sum(bias, axis=2, keepdims=True), (1, {H}, {Q}, {K}))"
    padding = f"R.where({spread} < 0.0, {LEAST}, R.const(0.0))"
    planned = plan(source("sinks").replace(table(WINDOW, -np.inf), padding), 1)
    assert [step["work"] for step in planned.profile()["steps"]] == ["other", "attention"]


def test_scores_that_are_all_lowered_alike_keep_their_differences():
    lowered = 'R.where(bias > 1e6, scores, scores + R.const(-1e9, "float32"))'
    assert_right(plan(source("plain").replace("scores * 0.5", lowered).replace("float32", "float64"), 1))


def test_split_keys_are_explained():
    (move,) = plan(source("plain"), 2, {"weights": "S[3]", "y": "R"}).to_json()["collectives"]
    assert move["partial"] == "softmax" and "the rule `weights`" in move["why"] and "log-sum-exp" in move["why"]
    assert move["sent_bytes"] == B * H * Q * (V + 2) * 4


def test_rules_that_disagree_inside_the_op_are_told():
    shown = plan(source("plain"), 2, {"scores": "S[1]", "weights": "S[2]"}).to_json()
    assert shown["tensors"]["scores"]["placement"] == "S[2]"
    assert any("in spite of the rule `scores`" in note["message"] for note in shown["diagnostics"])


def test_scores_that_something_else_reads_are_stored():
    planned = plan(source("triu").replace("return y", "return y, weights"), 1)
    assert planned.to_json()["tensors"]["y"]["op"] == "matmul"
    assert_right(planned)


@pytest.mark.parametrize(
    ("queries", "options", "pairs"),
    [
        (8, 'causal_mask="TopLeft"', 36),
        (3, 'causal_mask="BottomRight"', 21),
        (3, 'causal_mask="BottomRight", window_size=2', 6),
        (1, "scale=0.1", 8),
    ],
)
def test_the_scripts_own_op_reads_grouped_heads_in_place(queries, options, pairs):
    shapes = {"q": (2, queries, 6, 4), "k": (2, 8, 2, 4), "v": (2, 8, 2, 4)}
    planned = plan(script(f"return R.nn.attention(q, k, v, {options})", **shapes).replace("float32", "bfloat16"), 1)
    totals, (step,) = planned.to_json()["totals"], planned.profile()["steps"]
    assert totals["peak_bytes"] == step["bytes"] == 2 * 2 * (np.prod(shapes["q"]) + np.prod(shapes["k"]))
    assert totals["flops"] == 2 * 2 * 6 * pairs * 8
    assert_right(planned)


@pytest.mark.parametrize(
    ("name", "axis"), list(itertools.product(["scores", "masked_scores", "probabilities"], [1, 2, 3]))
)
@pytest.mark.sampled(3)
def test_a_decoders_inner_names_take_rules(name, axis):
    request = {"program": {"config": LLAMA}, "dims": {"seq": 12}, "mesh": {"tp": 2}}
    planned = axiscope.plan(request | {"shard": {f"*.self_attn.{name}": f"S[{axis}]"}})
    inner = {name: tensor for name, tensor in planned.to_json()["tensors"].items() if tensor["inside"]}
    assert {tensor["placement"] for tensor in inner.values()} == {f"S[{axis}]"}
    assert all(planned.explain(name)["axes"][axis]["why"] for name in inner)
    assert_right(planned)


@pytest.mark.parametrize(
    "value", [np.eye(3)[::-1], np.array([0, 1, 3]), np.array([[np.nan, 0], [0, 0]]), np.arange(4.0)]
)
def test_a_constant_with_no_pattern_stays_a_tensor(value):
    assert pattern_of(value) is None
