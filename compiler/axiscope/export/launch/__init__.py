"""Launch settings for the frameworks that train and serve language models."""

from axiscope.export.launch.frameworks import FRAMEWORKS, refusal_of

__all__ = ["FRAMEWORKS", "refusal_of"]
