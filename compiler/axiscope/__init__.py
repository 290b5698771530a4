"""Axiscope: plan, explain, compile and run sharded tensor programs."""

from axiscope.api.calibrating import calibrate
from axiscope.api.launching import read_launch
from axiscope.api.layouts import layouts
from axiscope.api.planning import Plan, annotate_device_placement, plan, tune
from axiscope.api.searching import search
from axiscope.api.torch_modules import from_torch
from axiscope.errors import AxiscopeError
from axiscope.sharding.axis_graph import AxisGroupGraph
from axiscope.targets.generic import generic_func
from axiscope.targets.strategies import TempOpStrategy, op_strategy
from axiscope.targets.target import Target

__all__ = [
    "AxisGroupGraph",
    "AxiscopeError",
    "Plan",
    "Target",
    "TempOpStrategy",
    "annotate_device_placement",
    "calibrate",
    "from_torch",
    "generic_func",
    "layouts",
    "op_strategy",
    "plan",
    "read_launch",
    "search",
    "tune",
]
