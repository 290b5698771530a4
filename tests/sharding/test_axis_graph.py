"""The public AxisGroupGraph, with facts that have nothing to do with sharding."""

import doctest

import networkx
import pytest

import axiscope
from axiscope import AxiscopeError, AxisGroupGraph
from axiscope.sharding import axis_graph


def chain(length=5):
    graph = AxisGroupGraph()
    for axis in range(length - 1):
        graph.join(axis, axis + 1, label=f"op{axis}")
    return graph


def test_the_docstring_is_true():
    assert doctest.testmod(axis_graph) == (0, 5)


def test_a_cut_point_stops_a_fact():
    graph = chain()
    graph.add_source(0, "metres")
    graph.add_cut_point(3)
    graph.propagate()
    assert [graph.query(axis) for axis in range(5)] == ["metres"] * 3 + [None] * 2
    assert [edge.label for edge in graph.route(2)] == ["op0", "op1"]


def test_order_settles_where_two_facts_meet_and_nothing_is_overwritten():
    graph = chain()
    graph.add_source(0, "early")
    graph.add_source(4, "late")
    graph.propagate(order=lambda edge: edge.kind == "descend")
    assert [graph.query(axis) for axis in range(5)] == ["early"] + ["late"] * 4


def test_a_fact_can_change_on_its_way_and_need_not_be_truthy():
    graph = chain(20_000)
    graph.add_source(0, 0)
    graph.propagate(lambda edge, distance: distance + 1)
    assert (graph.query(0), graph.query(19_999)) == (0, 19_999)


def test_an_unknown_kind_of_edge_is_refused():
    with pytest.raises(AxiscopeError, match="descend, ascend or sibling"):
        chain().join(0, 1, "sideways")


def test_a_plans_graph_exports_to_networkx():
    graph = axiscope.plan({"program": {"example": "mlp"}}).axis_graph()
    graph.add_source(("w_down", 0), "hidden")
    graph.propagate()
    exported = graph.to_networkx()
    assert networkx.number_weakly_connected_components(exported) == 3
    assert exported.get_edge_data(("act", 1), ("w_down", 0)) == {0: {"kind": "sibling", "label": "down"}}
    assert {axis for axis, fact in exported.nodes(data="fact") if fact} == {
        *(("w_up", 1), ("up", 1), ("b_up", 0), ("biased", 1), ("act", 1), ("w_down", 0))
    }
