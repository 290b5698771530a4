"""Dimensions, folding, weights and names."""

import re
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx
from axiscope.frontends.onnx.converters import CONVERTERS
from axiscope.frontends.onnx.names import scope_of

BERT = Path(__file__).parents[1] / "models" / "bert.onnx"
TABLE = np.arange(24, dtype="float32").reshape(6, 4)


def ops(program):
    return [node.op for node in program.graph.with_role("activation")]


def names(program, role):
    return [node.name for node in program.graph.with_role(role)]


@pytest.mark.parametrize("dims", [{"batch": 1, "seq": 1}, {"batch": 3, "seq": 11}])
def test_bert(dims, agrees):
    graph = agrees(BERT, dims).graph
    query = graph.by_name["model.encoder.layer.1.attention.self.query.weight"]
    assert (query.role, query.scope) == ("weight", ("model", "encoder", "layer.1", "attention", "self", "query"))
    assert query.aliases[0].startswith("onnx::MatMul_")
    (product,) = graph.consumers[query]
    assert product.name == "model.encoder.layer.1.attention.self.query.matmul"
    assert product.aliases == ("/model/encoder/layer.1/attention/self/query/MatMul_output_0",)
    assert all(graph.consumers[node] for node in graph.with_role("constant"))


def test_minilm(agrees):
    cached = huggingface_hub.try_to_load_from_cache("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    if not isinstance(cached, str):
        pytest.skip("MiniLM is not in the Hugging Face cache")
    program = agrees(Path(cached), {"batch_size": 2, "sequence_length": 9})
    assert sum(name.endswith(".query.weight") for name in names(program, "weight")) == 6
    assert "embeddings.position_embeddings.weight" in names(program, "weight")


def test_unbound_dimensions_get_a_size_and_a_note(save):
    path = save("(float[n, seq] x, float[seq] z, float[?, ?, 3] free) => (y) { y = Add(x, z) }")
    program = read_onnx(path, {"free_1": 5})
    assert program.dimensions == {"n": 1, "seq": 128, "free_0": 1, "free_1": 5}
    assert len(program.diagnostics) == 3
    x, z, free = program.graph.with_role("input")
    assert program.axis_names == {(x, 0): "n", (x, 1): "seq", (z, 0): "seq", (free, 0): "free_0", (free, 1): "free_1"}
    with pytest.raises(AxiscopeError, match="Did you mean `seq`"):
        read_onnx(path, {"seqs": 5})


def test_shape_arithmetic_folds_and_weights_stay(save, agrees):
    text = """(float[n, 4] x) => (y) {
        shape = Shape(x)  count = Gather(shape, zero)  positions = Range(zero, count, one)
        rows = Gather(table, positions)  sum = Add(x, rows)  half = Mul(sum, scale)
        head = Transpose(table)  y = MatMul(half, head)
    }"""
    program = agrees(save(text, table=TABLE, zero=0, one=1, scale=np.float32(0.5), unused=TABLE), {"n": 3})
    assert ops(program) == ["take", "add", "multiply", "permute_dims", "matmul"]
    assert names(program, "weight") == ["table"]
    assert names(program, "constant") == ["positions", "scale"]


def test_a_large_mask_stays_as_ops(save):
    text = """(float[n, n] x) => (y) {
        shape = Shape(x)  ones = ConstantOfShape<value = float[1] {1}>(shape)  mask = Trilu(ones)  y = Add(x, mask)
    }"""
    assert ops(read_onnx(save(text), {"n": 1024})) == ["add"]
    assert ops(read_onnx(save(text), {"n": 100_000})) == ["full", "triu", "add"]


def test_ops_take_the_forms_that_shard_well(save, agrees):
    text = """(float[2, 6] x) => (y) {
        shape = Shape(x)  a = Cast<to = 1>(x)  b = Reshape(a, shape)  c = Expand(b, shape)  d = Identity(c)
        left, right = Split<axis = 1, num_outputs = 2>(d)  row = Gather(left, one)  cube = Pow(right, three)
        y = Add(row, cube)
    }"""
    program = agrees(save(text, one=1, three=np.float32(3)))
    assert ops(program) == [*["strided_slice"] * 3, "reshape", "multiply", "multiply", "add"]


def test_a_deduplicated_initializer_is_a_weight_of_its_own(save, agrees):
    text = """(float[2, 6] x) => (y) {
        "onnx::MatMul_7" = Identity("onnx::MatMul_5")  "key.bias" = Identity("onnx::Add_6")
        ["/Shape"] unused = Shape("onnx::MatMul_5")
        ["/query/MatMul"] a = MatMul(x, "onnx::MatMul_5")  ["/query/Add"] b = Add("onnx::Add_6", a)
        ["/key/MatMul"] c = MatMul(x, "onnx::MatMul_7")  ["/key/Add"] d = Add(c, "key.bias")  ["/Mul"] y = Mul(b, d)
    }"""
    program = agrees(save(text, **{"onnx::MatMul_5": TABLE, "onnx::Add_6": TABLE[1]}))
    assert names(program, "weight") == ["query.weight", "query.bias", "key.weight", "key.bias"]
    assert names(program, "activation") == ["query.matmul", "query.add", "key.matmul", "key.add", "y"]


def test_every_output_has_its_own_name(save, agrees):
    text = """(float[6, 4] x) => (x, same, first, second, table, copy, size) {
        same = Identity(x)  first = Relu(x)  second = Cast<to = 1>(first)  copy = Identity(table)  size = Size(x)
    }"""
    assert names(agrees(save(text, table=TABLE)), "input") == ["x"]


def test_a_made_name_never_takes_another_tensors(save):
    text = '(float[2] x) => (y) { ["/a/Relu"] t = Relu(x)  ["/b/Neg"] "a.relu" = Neg(t)  y = Abs("a.relu") }'
    assert names(read_onnx(save(text), {}), "activation") == ["a.relu_1", "b.neg", "y"]


@pytest.mark.parametrize(
    ("name", "scopes", "expected"),
    [
        ("/encoder/layer.0/attention/self/MatMul_1", None, ("encoder", "layer.0", "attention", "self")),
        ("/layer1/layer1.0/downsample/downsample.1/Conv", None, ("layer1.0", "downsample.1")),
        ("model/dense/BiasAdd", None, ("model", "dense")),
        ("/Shape", None, ()),
        ("MatMul_12", None, ()),
        ("node_linear", "['', 'model', 'model.h.10.mlp.0.1.2d', 'linear']", ("model", "h.10", "mlp.0.1", "2d")),
        ("node_relu", "['', 'relu']", ()),
        ("node_Shape_0", "['_empty_nn_module_stack_from_metadata_hook', 'sym_size_int_4']", ()),
    ],
)
def test_scopes(name, scopes, expected):
    node = onnx.NodeProto(name=name)
    if scopes:
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert scope_of(node) == expected


def test_a_node_without_metadata_joins_its_reader(save):
    path = save("(float[4] x) => (y) { a = Neg(x)  b, c = Split<num_outputs = 2>(a)  y = Add(b, c) }")
    model = onnx.load(path)
    for node, scopes in (
        (model.graph.node[0], "['', 'attn', 'attn.qkv', 'neg']"),
        (model.graph.node[2], "['', 'attn', 'add']"),
    ):
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    onnx.save(model, path)
    assert names(read_onnx(path, {}), "activation") == ["attn.qkv.neg", "attn.split", "attn.split_1", "y"]


def test_the_manual_lists_exactly_the_supported_ops():
    manual = (Path(__file__).parents[2] / "docs" / "reference" / "onnx.md").read_text()
    _, _, standard, _, others, *_ = manual.split("## Ops")[1].split("\n\n")
    listed = {*re.findall(r"`(\w+)`", standard), *(f"com.microsoft.{op}" for op in re.findall(r"`(\w+)`", others))}
    assert listed == set(CONVERTERS)
