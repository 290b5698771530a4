"""Axiscope: plan, explain, compile and run sharded tensor programs."""

from axiscope.errors import AxiscopeError
from axiscope.planning import Plan, plan
from axiscope.sharding.axis_graph import AxisGroupGraph

__all__ = ["AxisGroupGraph", "AxiscopeError", "Plan", "plan"]
