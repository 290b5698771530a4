"""Axiscope's service. Its public faces are HTTP and `python -m axiscope_web.backup`; no Python name here is public."""
