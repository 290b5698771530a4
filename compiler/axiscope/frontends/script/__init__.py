"""Reads the Relax and TIR subset of TVMScript. The text is parsed with `ast` and never executed."""

from axiscope.frontends.script.module import read_script

__all__ = ["read_script"]
