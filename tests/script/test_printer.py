"""A printed program reads back as the same program."""

from pathlib import Path

import numpy as np
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx.reader import read_onnx
from axiscope.frontends.script import read_script
from axiscope.ir.arithmetic import add, cast, checked, multiply, subtract
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.expression import Load
from axiscope.ir.form import Form, spatial_loops
from axiscope.ir.graph import Annotation, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.ir.printer import MAX_PRINTED_ELEMENTS, print_program
from axiscope.ir.types import DTYPES, PROGRAM_DTYPES, TensorType
from axiscope.ops import form_of
from axiscope.ops.reference import evaluate_form, evaluate_graph
from op_cases import CASES, assert_matches
from random_programs import FEATURES, random_program
from script.scripts import evaluate

VECTOR = TensorType((4,), "float32")


def read_back(program):
    text = print_program(program)
    again = read_script(text, {})
    assert print_program(again) == text
    return again


def single(types, make):
    builder = GraphBuilder()
    operands = [builder.parameter(f"x{position}", type, "input") for position, type in enumerate(types)]
    return Program(builder.finish([make(builder, operands)]))


def nest_of(form):
    return single(form.operands, lambda builder, operands: builder.loop_nest(form, operands, "y", "kernel"))


def arguments_for(graph, arrays):
    """The arrays that the printed script takes: inputs, weights, and the constants that it leaves out."""
    large = [node for node in graph.with_role("constant") if not 0 < node.type.size <= MAX_PRINTED_ELEMENTS]
    parameters = graph.with_role("input") + graph.with_role("weight")
    return [arrays[node] for node in parameters] + [node.attributes["value"] for node in large]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
@pytest.mark.sampled(3)
def test_every_op_reads_back_as_a_call_and_as_a_loop_nest(case):
    form = form_of(case.op, case.types, case.attributes)
    expected = evaluate_form(form, case.arrays)
    program = single(case.types, lambda builder, operands: builder.apply(case.op, operands, "y", **case.attributes))
    again = read_back(program)
    assert [node.name for node in again.graph.nodes] == [node.name for node in program.graph.nodes]
    (result,) = again.graph.outputs
    assert result.form == form or result.op == "call_tir"
    (result,) = read_back(nest_of(form)).graph.outputs
    assert_matches(evaluate_form(result.form, [case.arrays[int(x.name[1:])] for x in result.operands]), expected)


@pytest.mark.parametrize("seed", range(2 * len(FEATURES)))
@pytest.mark.sampled(4)
def test_random_programs_keep_their_nodes_and_their_numbers(seed):
    graph, arrays = random_program(seed)
    again = read_script(print_program(Program(graph)), {})
    assert [node.op for node in again.graph.with_role("activation")] == [x.op for x in graph.with_role("activation")]
    for result, expected in zip(
        evaluate(again, arguments_for(graph, arrays)), evaluate_graph(graph, arrays), strict=True
    ):
        assert_matches(result, expected)
    read_back(again)


def test_a_model_from_onnx_reads_back():
    program = read_onnx(Path(__file__).parents[1] / "models" / "bert.onnx", {"batch": 2, "seq": 5})
    arrays = {node: read() for node, read in program.stored.items()}
    arrays |= {node: np.ones(node.type.shape, node.type.dtype) for node in program.graph.with_role("input")}
    results = evaluate(read_back(program), arguments_for(program.graph, arrays))
    for result, expected in zip(results, evaluate_graph(program.graph, arrays), strict=True):
        assert_matches(result, expected)


def test_any_name_and_any_comment_stay_text():
    names = ["a.b", "a_b", "", "0", "class", "R", "cls", "None", "µ", "μ", "x\n", 'x"); y', "😀", "w[0]", "\ud800", "²"]
    builder = GraphBuilder()
    nodes = [builder.parameter(name, VECTOR, "weight") for name in names]
    program = Program(builder.finish([builder.apply("concat", nodes, "float", axis=0)]))
    comments = dict.fromkeys(program.graph.nodes, "one\ntwo = 3\r```\0\u2028four")
    text = print_program(program, comments)
    assert text.count("# one two = 3 ``` four\n") == len(names) + 1
    again = read_script(text, {}).graph
    assert [node.role for node in again.nodes] == ["weight"] * len(names) + ["activation"]
    assert again.outputs[0].operands == again.nodes[:-1]
    assert [node.name for node in again.nodes[:2]] == ["a_b_1", "a_b"]


def test_meshes_annotations_and_opaque_calls_read_back():
    builder = GraphBuilder()
    x = builder.parameter("x", VECTOR, "input")
    moved = builder.apply("annotate_sharding", [x], "moved")
    summed = builder.opaque(VECTOR, [moved], "summed", "ccl.allreduce")
    summed.attributes = {"function": "ccl.allreduce", "arguments": ("sum", -3, 'a "b"\n\\')}
    y = builder.apply("exp", [summed], "y")
    meshes = (DeviceMesh.create((2, 2), ("dp", 'tp"')), DeviceMesh.create((2,), devices=(7, 4)))
    wanted = {"x": ("S[0], ?", 0), "moved": ("R", 1), "summed": ("S[-1]", 1), "y": ("R, R", 0)}
    annotations = {
        node: Annotation(Placement.parse(wanted[node.name][0]), wanted[node.name][1]) for node in builder.nodes
    }
    again = read_back(Program(builder.finish([y, x]), meshes, annotations))
    assert again.meshes == meshes
    assert {node.name: (str(found.placement), found.mesh) for node, found in again.annotations.items()} == wanted
    assert again.graph.by_name["summed"].attributes == summed.attributes
    assert [node.name for node in again.graph.outputs] == ["y", "x"]


@pytest.mark.parametrize("dtype", PROGRAM_DTYPES)
def test_constants_keep_every_bit(dtype):
    bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, 60 * DTYPES[dtype].itemsize, "uint8")
    value = bits.view(DTYPES[dtype]).reshape(6, 10).copy()
    with np.errstate(invalid="ignore"):
        if "float" in dtype:
            value[np.isnan(value)] = 1
            value[0, :3] = [-0.0, np.inf, -np.inf]
    (node,) = read_back(single((), lambda builder, _: builder.constant("c", value))).graph.outputs
    assert node.attributes["value"].tobytes() == value.tobytes()


def test_a_shard_of_a_table_gives_zero_elsewhere_and_still_checks_its_index():
    (loop,) = spatial_loops((3,))
    row = subtract(checked(cast(Load("int32", 1, (loop,)), "int64"), 8), 4)
    again = read_back(nest_of(Form((VECTOR, TensorType((3,), "int32")), (3,), Load("float32", 0, (row,)))))
    table = np.array([10, 20, 30, 40], "float32")
    assert evaluate(again, [table, np.array([0, 5, 7], "int32")])[0].tolist() == [0, 20, 40]
    with pytest.raises(AxiscopeError, match="out of range"):
        evaluate(again, [table, np.array([0, 5, 8], "int32")])


def test_shared_subexpressions_are_printed_once():
    body = Load("float32", 0, spatial_loops((4,)))
    for _ in range(60):
        body = multiply(add(body, body), 0.5)
    program = nest_of(Form((VECTOR,), (4,), body))
    assert len(print_program(program)) < 10_000
    assert read_back(program).graph.outputs[0].form.body is body
