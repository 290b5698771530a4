"""The request, the plan and their documents, and the entry points that plan, search, tune and build."""
