"""Axiscope's service and command line. Their public faces are HTTP and `axiscope`; no Python name here is public."""
