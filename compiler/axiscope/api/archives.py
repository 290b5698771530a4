"""Named arrays in .npz files. Nothing is ever pickled or unpickled."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from axiscope import AxiscopeError
from axiscope.system.storage import replacing


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Load every array of an .npz file, or raise AxiscopeError saying what is wrong with it."""
    with _opened(path) as archive:
        return {member.removesuffix(".npy"): _read_member(archive, member) for member in archive.namelist()}


def unpacked_bytes(path: Path) -> int:
    """The most memory that `read_arrays` would fill, found without unpacking anything."""
    with _opened(path) as archive:
        return sum(member.file_size for member in archive.infolist())


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise AxiscopeError(f"The inputs are not an .npz file as numpy.savez writes it ({error}).") from None


def _read_member(archive: zipfile.ZipFile, member: str) -> NDArray[Any]:
    try:
        with archive.open(member) as stream:
            array = np.lib.format.read_array(stream, allow_pickle=False)
    except ValueError as error:
        raise AxiscopeError(f"{member!r} in the inputs is not an array of numbers ({error}).") from None
    # The .npy format has no bfloat16, so numpy.savez writes one as two opaque bytes.
    return array.view(ml_dtypes.bfloat16) if array.dtype == np.dtype("V2") else array


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Save arrays for numpy.load, in order. bfloat16 is widened to float32, which changes no value."""
    # Not numpy.savez: it takes names as keyword arguments, where "file" and "allow_pickle" are its own.
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            portable = array.astype(np.float32) if array.dtype == ml_dtypes.bfloat16 else array
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, portable, allow_pickle=False)
