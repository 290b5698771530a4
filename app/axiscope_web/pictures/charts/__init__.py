"""Plotly figures of a plan, of a run, of tuning and of a search."""

from axiscope_web.pictures.charts import search
from axiscope_web.pictures.charts.losses import losses_chart
from axiscope_web.pictures.charts.memory import memory_chart
from axiscope_web.pictures.charts.pipeline import pipeline_chart
from axiscope_web.pictures.charts.predicted_timeline import predicted_timeline_chart
from axiscope_web.pictures.charts.roofline import roofline_chart
from axiscope_web.pictures.charts.serving import serving_chart
from axiscope_web.pictures.charts.step_memory import step_memory_chart
from axiscope_web.pictures.charts.timeline import timeline_chart
from axiscope_web.pictures.charts.traffic import traffic_chart
from axiscope_web.pictures.charts.tuning import best_so_far_chart, tuned_roofline_chart

__all__ = [
    "best_so_far_chart",
    "losses_chart",
    "memory_chart",
    "pipeline_chart",
    "predicted_timeline_chart",
    "roofline_chart",
    "search",
    "serving_chart",
    "step_memory_chart",
    "timeline_chart",
    "traffic_chart",
    "tuned_roofline_chart",
]
