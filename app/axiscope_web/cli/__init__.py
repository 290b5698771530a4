"""The `axiscope` command."""

from axiscope_web.cli.commands import main

__all__ = ["main"]
