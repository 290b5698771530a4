"""The JSON documents that Python, REST and the command line give, each as one typed class.

mypy checks the code that writes and reads them. The OpenAPI description, the page's types and the manual's reference
are generated from them, so a field's docstring is written for users.
"""
