"""Reads the `.pt2` files of `torch.export.save`, without PyTorch and without ever loading a pickle."""

from axiscope.frontends.torch.archive import is_export
from axiscope.frontends.torch.reader import read_export

__all__ = ["is_export", "read_export"]
