"""Launch settings for the frameworks that train and serve language models, written and read."""

from axiscope.export.launch.frameworks import FRAMEWORKS, refusal_of
from axiscope.export.launch.job import Job
from axiscope.export.launch.reading import read_command
from axiscope.export.launch.writing import check_launch, write_launch

__all__ = ["FRAMEWORKS", "Job", "check_launch", "read_command", "refusal_of", "write_launch"]
