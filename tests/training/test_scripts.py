"""Any program trains, keeps its state between calls, and is refused clearly where it cannot."""

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from export.plans import BERT, LLAMA
from programs import plan, script

LINEAR = script("y = R.matmul(x, w)\nreturn y", x=("batch", 5), w=(5, 3))
CHANCE = np.random.default_rng(0)
X, W = (CHANCE.standard_normal(shape, "float32") for shape in ((6, 5), (5, 3)))


def linear(mesh=2, shard=None, **settings):
    return plan(LINEAR, mesh, shard or {"x": "S[0]"}, dims={"batch": 6}, workload={"kind": "train", **settings})


def by_hand(steps, rate):
    weight, mean, square = W.astype(float), 0, 0
    for step in range(1, steps + 1):
        yield np.mean((X @ weight) ** 2)
        gradient = 2 * X.T @ (X @ weight) / 18
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        change = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        weight = weight * (1 - 0.01 * rate) - rate * change


@pytest.mark.parametrize(
    "shard",
    [{"x": "S[0]"}, {"w": "S[0]"}, {"x": "S[0]", "w.grad": "S[1]"}, {"x": "S[0]", "w.exp_avg": "S[0]"}],
    ids=str,
)
def test_adamw_is_the_textbooks_and_the_weights_are_given_once(shard):
    with linear(shard=shard, microbatches=3, learning_rate=0.1).build() as run:
        losses = [run({"x": X, "w": W})[0], run({"x": X, "w": W})[0], *(run({"x": X})[0] for _ in range(4))]
        with pytest.raises(AxiscopeError, match="`w` learns, and stays on the devices"):
            run({"x": X, "w": W + 1})
    np.testing.assert_allclose(losses, list(by_hand(6, 0.1)), rtol=1e-4)


def test_with_no_optimizer_each_call_takes_new_weights_and_starts_its_sums_again():
    planned = linear(microbatches=2, optimizer="none")
    assert planned.to_json()["outputs"] == ["loss", "w.grad"]
    assert planned.to_json()["training"]["input_shapes"] == {"x": [6, 5]}
    with planned.build() as run:
        for weight in (W, -2 * W):
            np.testing.assert_allclose(run({"x": X, "w": weight})[1], 2 * X.T @ (X @ weight) / 18, rtol=1e-4)


def test_a_step_that_fails_changes_nothing():
    source = script("y = R.take(w, ids, axis=0)\nreturn y", ids=("batch",), w=(5, 3))
    planned = plan(source, 1, dims={"batch": 4}, workload={"kind": "train", "microbatches": 2, "learning_rate": 0.1})
    good = {"ids": np.array([0, 1, 1, 4]), "w": W}
    with planned.build() as clean, planned.build() as disturbed:
        assert disturbed(good) == clean(good)
        with pytest.raises(AxiscopeError, match="out of range"):
            disturbed({"ids": np.array([2, 3, 0, 9])})
        assert [disturbed(good) for _ in range(2)] == [clean(good) for _ in range(2)]


def test_a_scalar_output_is_the_loss_even_if_it_has_that_name():
    source = script("loss = R.sum(x * w)\nreturn loss", x=(5, 3), w=(5, 3))
    report = plan(source, workload={"kind": "train", "optimizer": "none"}).check({"x": X[:5, :3], "w": W})
    np.testing.assert_allclose(report.arrays["loss"], (X[:5, :3] * W).sum(), rtol=1e-5)
    np.testing.assert_array_equal(report.arrays["w.grad"], X[:5, :3])


def test_a_rule_of_the_forward_pass_does_not_reach_the_new_tensors():
    shown = linear(shard={"w*": "S[1]"}).to_json()
    assert shown["rules"][0]["matches"] == 1
    assert {shown["tensors"][name]["placement"] for name in ("w", "w.grad", "w.exp_avg")} == {"S[1]"}
    assert shown["tensors"]["w.grad"]["groups"] == shown["tensors"]["w"]["groups"]


@pytest.mark.parametrize("request_", [BERT, {"program": {"example": "pipeline"}}], ids=["onnx", "two meshes"])
@pytest.mark.sampled(2)
def test_other_programs_train(request_):
    report = axiscope.plan(request_ | {"workload": {"kind": "train", "learning_rate": 1e-4}}).check(steps=3).to_json()
    assert report["matches"], report["first_difference"]
    assert report["losses"]["measured"][2] < report["losses"]["measured"][0]


def test_exports_and_passes_show_the_forward_pass_and_say_so():
    planned = linear(shard={"x": "S[0]", "w.grad": "S[0]"}, microbatches=2)
    assert planned.passes() == plan(LINEAR, 2, {"x": "S[0]"}, dims={"batch": 6}).passes()
    assert any("forward pass" in note for note in planned.export_file("jax").notes)
    assert "w.grad" in planned.export("markdown")


OPAQUE = 'y = R.call_dps_packed("mine", (R.matmul(x, w),), R.Tensor((4, 4), "float32"))\nreturn y'
MODEL = {"program": {"config": LLAMA}, "dims": {"batch": 4, "seq": 8}}


def train(**settings):
    return {"workload": {"kind": "train", **settings}}


def of_script(body, **fields):
    return {"program": {"source": script(body, x=(4, 4), w=(4, 4))}, "workload": "train", **fields}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (of_script(OPAQUE), "`y` is made by `mine`, which has no gradient"),
        (of_script("z = R.floor(w)\ny = x * z\nreturn y"), "`z` is made by `floor`, which has no gradient"),
        (of_script("y = R.exp(x)\nreturn y"), "nothing to train"),
        (of_script("y = x < w\nreturn y"), "needs an output of floats"),
        (of_script("y = x * w\nreturn y", **train(microbatches=2)), "this program has none"),
        (MODEL | train(microbatches=8), "more microbatches than sequences"),
        (MODEL | train(microbatches=4) | {"parallel": {"dp": 2}}, "4 microbatches on each of 2 devices"),
        (MODEL | train(microbatches=3), "does not divide by 3"),
        (MODEL | train() | {"parallel": {"pp": 4}}, "only 3 layers"),
        (MODEL | train(microbatches=2) | {"parallel": {"pp": 2, "schedule": "interleaved"}}, "2 `chunks` each"),
        (MODEL | train() | {"parallel": {"pp": 2, "schedule": "interleaved"}}, "must be a multiple of 2"),
        (MODEL | train() | {"parallel": {"chunks": 2}}, "`chunks` goes with"),
        (MODEL | train() | {"parallel": {"ep": 2}}, "this model has none"),
        (MODEL | train() | {"dims": {"seq": 1}}, "`seq` of 2 or more"),
        (MODEL | train(trainable=["*.q_porj.weight"]), "matches no weight"),
        (MODEL | train(lora={"rank": 2, "targets": ["norm"]}), "right of a matmul"),
        (MODEL | train(lora={"rank": 2, "targets": ["q_proj"]}, trainable=["*"]), "not both"),
        (MODEL | train(recompute="some"), "workload.recompute"),
        (MODEL | train(learning_rate=float("nan")), "workload.learning_rate"),
        (MODEL | train(microbatch=2), "Did you mean `microbatches`"),
        (MODEL | {"workload": {"microbatches": 2}}, '`microbatches` goes with `"kind": "train"`'),
        (MODEL | {"workload": "training"}, "'forward', 'train', 'prefill' or 'decode'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_input_gets_a_clear_error(request_, message):
    with pytest.raises(AxiscopeError, match=message):
        axiscope.plan(request_)


def test_steps_need_an_optimizer():
    with pytest.raises(AxiscopeError, match="Several `steps`"):
        linear(optimizer="none").check(steps=2)


def test_a_step_of_too_many_launches_is_refused_before_it_is_built():
    planned = axiscope.plan(
        MODEL | train(microbatches=4096) | {"dims": {"batch": 4096, "seq": 2}, "parallel": {"tp": 4}}
    )
    with pytest.raises(AxiscopeError, match=r"can be run\. Use fewer devices, microbatches or layers"):
        planned.build()


def test_a_gradient_that_no_input_changes_is_applied_in_every_step():
    text = script("y = R.mean(R.matmul(x, w) + b)\nreturn y", x=(6, 5), w=(5, 3), b=(3,))
    assert plan(text, 2, {"x": "S[0]"}, workload="train").check(steps=3).to_json()["matches"]
