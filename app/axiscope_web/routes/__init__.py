"""The REST API and the page's own addresses. Each route's docstring is its entry in the OpenAPI description."""
