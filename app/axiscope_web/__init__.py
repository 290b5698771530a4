"""Axiscope's service. Its public faces are HTTP and `python -m axiscope_web.backup`; no Python name here is public."""

from pathlib import Path

# A wheel has static/ and templates/ inside this package; a checkout has them at its top level.
_PACKAGE = Path(__file__).parent
PAGE_ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parents[1]
