"""Whole programs keep their online kernel and their numbers on every target, however attention is split."""

import pytest

import axiscope
from programs import assert_right, plan, script

MISTRAL = {"model_type": "mistral", "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1}
MISTRAL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 17, "sliding_window": 40}
SOURCE = script(
    'return R.nn.attention(q, k, v, causal_mask="BottomRight")', q=(1, 6, 4, 16), k=(1, 150, 2, 16), v=(1, 150, 2, 8)
)


@pytest.fixture(params=["llvm", "cuda", "vulkan"])
def devices(request, stand_in):
    if request.param == "cuda":
        stand_in()
    return {"*": request.param}


def assert_online_and_right(planned):
    launches = [each for each in planned.builder().executable().launches if each.group.op == "nn.attention"]
    assert launches and all(each.implementation.startswith("online") for each in launches)
    assert_right(planned)


@pytest.mark.parametrize("rule", [{"k": "S[1]"}, {"k": "S[1]/7"}, {"q": "S[1]/2"}, {"q": "S[2]"}], ids=str)
@pytest.mark.sampled(12)
def test_a_script(rule, devices):
    assert_online_and_right(plan(SOURCE.replace("float32", "float16"), 2, rule, devices=devices))


@pytest.mark.long
@pytest.mark.parametrize(
    ("dtype", "fields"),
    [
        ("float32", {"parallel": {"tp": 2}}),
        ("bfloat16", {"parallel": {"cp": 2}}),
        ("float16", {"mesh": {"keys": 3}, "shard": {"*.self_attn.scores": "S[3]"}}),
    ],
    ids=["heads", "queries", "keys"],
)
def test_a_language_model(dtype, fields, devices):
    request = {"program": {"config": MISTRAL}, "dtype": dtype, "dims": {"batch": 1, "seq": 100}, "devices": devices}
    assert_online_and_right(axiscope.plan(request | fields))
