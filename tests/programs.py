"""Short ways to make plans in tests."""

import textwrap

import numpy as np

import axiscope
from axiscope.api.request import parse_request
from axiscope.examples import list_examples
from axiscope.ir.builder import GraphBuilder
from axiscope.ir.graph import Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.passes.attention import recognise_attention

BARE_REQUEST = parse_request({"program": {"source": ""}})  # for a plan of a graph that no front end has read


def script(body, **shapes):
    """A bare function with float32 parameters of these shapes. A parameter called `ids` is int64."""
    types = (
        f'{name}: R.Tensor({shape}, "{"int64" if name == "ids" else "float32"}")' for name, shape in shapes.items()
    )
    return f"@R.function\ndef main({', '.join(types)}):\n" + textwrap.indent(textwrap.dedent(body).strip(), "    ")


def plan(source, mesh=2, shard=None, **fields):
    mesh = {"tp": mesh} if isinstance(mesh, int) else mesh
    return axiscope.plan({"program": {"source": source}, "mesh": mesh, "shard": shard or {}, **fields})


def plan_graph(graph, mesh_shape=(1,), shard=()):
    rules = [(name, Placement.parse(text)) for name, text in shard]
    return axiscope.Plan(recognise_attention(Program(graph)), (DeviceMesh.create(mesh_shape),), rules, BARE_REQUEST)


def script_examples():
    return [example for example in list_examples() if "source" in example["request"]["program"]]


def single_op(case):
    """The graph of one of `op_cases`, and its inputs by name."""
    builder = GraphBuilder()
    operands = [builder.parameter(f"x{number}", type, "input") for number, type in enumerate(case.types)]
    graph = builder.finish([builder.apply(case.op, operands, "y", **case.attributes)])
    return graph, {operand.name: array for operand, array in zip(operands, case.arrays, strict=True)}


def kinds(planned):
    return [collective["kind"] for collective in planned.to_json()["collectives"]]


def placements(planned):
    return {name: tensor["placement"] for name, tensor in planned.to_json()["tensors"].items()}


def assert_right(planned):
    """Run on generated inputs, and compare with the unsharded reference."""
    report = planned.check()
    assert report.to_json()["matches"], report.to_json()
    assert all(np.isfinite(array).all() for array in report.arrays.values())
