"""The REST API. Each route's docstring is its entry in the OpenAPI description."""

from axiscope_web.routes import exports, jobs, links, listings, plans, uploads  # noqa: F401  (each adds its routes)
from axiscope_web.routes.blueprint import api

__all__ = ["api"]
