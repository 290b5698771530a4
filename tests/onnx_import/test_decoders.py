"""Decoders whose caches are inputs, with the names that exporters give their axes."""

import numpy as np
import pytest

import axiscope
from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx
from onnx_import.operator_cases import floats
from programs import assert_right, kinds


def decoder(total, more="", body="y = Add(keys, m)"):
    return f"""(int64[batch, length] input_ids, int64[batch, "{total}"] attention_mask,
        float[batch, 2, past, 4] "past_key_values.0.key" {more}) => (y) {{
        e = Gather(table, input_ids)  fresh = Transpose<perm = [0, 2, 1, 3]>(e)
        keys = Concat<axis = 2>("past_key_values.0.key", fresh)
        f = Cast<to = 1>(attention_mask)  m = Unsqueeze(f, axes)  {body}
    }}"""


WEIGHTS = {"table": floats(5, 2, 4), "axes": [1, 3]}


@pytest.mark.parametrize("total", ["past + 1", "past + length", "total_sequence_length", "length", "?"])
@pytest.mark.parametrize(("dims", "keys"), [({}, 129), ({"past": 5, "length": 3}, 8), ({"past": 0, "length": 3}, 3)])
def test_the_mask_covers_the_past_and_the_new_tokens(total, dims, keys, save, agrees):
    program = agrees(save(decoder(total), **WEIGHTS), dims)
    assert program.graph.outputs[0].type.shape == (1, 2, keys, 4)


def test_a_mask_keeps_a_size_that_it_is_given(save):
    program = read_onnx(save(decoder("total", body="y = Neg(m)"), **WEIGHTS), {"total": 7})
    assert program.graph.outputs[0].type.shape == (1, 1, 7, 1)


def test_only_the_past_may_be_empty(save):
    request = {"program": {"path": str(save(decoder("total"), **WEIGHTS))}, "mesh": {"tp": 2}}
    assert_right(axiscope.plan(request | {"dims": {"past": 0}, "shard": {"table": "S[1]"}}))
    for name in ("length", "batch"):
        with pytest.raises(AxiscopeError, match=f"`{name}` must be positive"):
            axiscope.plan(request | {"dims": {name: 0}})
    with pytest.raises(AxiscopeError, match="`batch` must be positive"):
        axiscope.plan({"program": {"config": {"model_type": "gpt2", "n_layer": 1}}, "dims": {"batch": 0}})


@pytest.mark.parametrize(("dims", "keys"), [({}, 129), ({"use_cache_branch": 0}, 1)])
def test_a_merged_decoder_is_read_as_one_of_its_branches(dims, keys, save):
    branches = "then_branch = a () => (r) { r = Neg(keys) }, else_branch = b () => (s) { s = Neg(fresh) }"
    text = decoder("past + 1", ", bool[1] use_cache_branch", f"y = If(use_cache_branch) <{branches}>")
    program = read_onnx(save(text, **WEIGHTS), dims)
    assert program.graph.outputs[0].type.shape == (1, 2, keys, 4)
    assert "use_cache_branch" not in program.graph.by_name


@pytest.mark.long
def test_a_layer_from_onnx_runtimes_model_builder_splits_by_heads(save, agrees):
    text = """(int64[batch, length] input_ids, int64[batch, total] attention_mask,
        float[batch, 2, past, 16] "past_key_values.0.key", float[batch, 2, past, 16] "past_key_values.0.value")
        => (y, key, value) {
        x = Gather(table, input_ids)
        packed = com.microsoft.MatMulNBits<K = 64, N = 128, block_size = 16>(x, qkv, qkv_scales)
        ones = Max(attention_mask, one)  count = ReduceSum(ones, one)  less = Sub(count, one)  last = Cast<to = 6>(less)
        shape = Shape(attention_mask)  size = Gather(shape, one)  n = Cast<to = 6>(size)
        mixed, key, value = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>(
            packed, "", "", "past_key_values.0.key", "past_key_values.0.value", last, n, cos, sin)
        y = com.microsoft.MatMulNBits<K = 64, N = 64, block_size = 16>(mixed, out, out_scales)
    }"""
    codes = np.random.default_rng(0).integers(0, 256, (128, 4, 8), "uint8")
    weights = {"qkv": codes, "qkv_scales": floats(128, 4) / 20, "out": codes[:64], "out_scales": floats(64, 4) / 20}
    path = save(text, table=floats(9, 64), one=[1], cos=floats(12, 8), sin=floats(12, 8), **weights)
    agrees(path, {"past": 6})
    request = {"program": {"path": str(path)}, "dims": {"past": 6}, "mesh": {"tp": 2}, "shard": {"qkv": "S[0]"}}
    plan = axiscope.plan(request)
    assert kinds(plan) == ["all_reduce"]
    assert [plan.to_json()["tensors"][name]["placement"] for name in ("key", "out")] == ["S[1]", "S[1]"]
    assert sum(node.op == "nn.attention" for node in plan.program.graph.nodes) == 1
    assert_right(plan)
