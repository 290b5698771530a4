"""The constants that `IRModule.script(show_meta=True)` prints before the module.

The JSON is a table of nodes that refer to each other by position. Its root maps a kind of object to a list of
them, and a constant's value is a DLTensor saved as base64.
"""

import base64
import json
import struct
from collections.abc import Mapping
from functools import cache

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.types import DTYPES, Array

# Magic number, 8 reserved bytes, the device, rank, type code, bits and lanes. The shape and a byte count follow.
_HEADER = struct.Struct("<Q16xiBBH")
_MAGIC = 0xDD5E40F096B4A13F
_TYPE_CODES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 6: "bool"}


def read_constants(text: str) -> Mapping[tuple[str, int], Array]:
    """The value of each `metadata[kind][number]` that is a tensor."""
    try:
        document = json.loads(text)
        nodes = [node.get("data") for node in document["nodes"]]
        root = nodes[document["root_index"]]
        decode = cache(_decode)  # many entries may refer to one value
        return {
            (nodes[kind], number): decode(nodes[nodes[item]["value"]])
            for kind, items in zip(root[::2], root[1::2], strict=True)
            if nodes[kind] == "ir.GenericConst"
            for number, item in enumerate(nodes[items])
        }
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, struct.error):
        raise AxiscopeError("This metadata is damaged, or is not in the format of TVM 0.27.") from None


def _decode(text: str) -> Array:
    saved = base64.b64decode(text, validate=True)
    magic, rank, code, bits, lanes = _HEADER.unpack_from(saved)
    if (magic, lanes) != (_MAGIC, 1):
        raise ValueError("not a saved tensor")
    shape = struct.unpack_from(f"<{rank}Q", saved, _HEADER.size)
    dtype = DTYPES[_TYPE_CODES[code].format(bits)]
    return np.frombuffer(saved, dtype, offset=_HEADER.size + 8 * (rank + 1)).reshape(shape).copy()
