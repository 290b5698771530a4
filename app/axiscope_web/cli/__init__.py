"""The `axiscope` command."""

from axiscope_web.cli import commands
from axiscope_web.cli.commands import main
from axiscope_web.cli.drawing import draw
from axiscope_web.cli.tuning import tune

__all__ = ["main"]

commands.commands.command()(draw)
commands.commands.command()(tune)
