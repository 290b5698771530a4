"""Reads the Relax and TIR subset of TVMScript. The text is parsed with `ast` and never executed."""

from axiscope.frontends.script.module import read_script
from axiscope.frontends.script.source import MAX_CHARACTERS

__all__ = ["MAX_CHARACTERS", "read_script"]
