"""Plotly figures of a plan and of a run."""

from axiscope_web.charts.memory import memory_chart
from axiscope_web.charts.roofline import roofline_chart
from axiscope_web.charts.timeline import timeline_chart
from axiscope_web.charts.traffic import traffic_chart

__all__ = ["memory_chart", "roofline_chart", "timeline_chart", "traffic_chart"]
