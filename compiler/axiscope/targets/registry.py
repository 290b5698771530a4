"""Finds back ends by name. The built-in ones are entry points like any other."""

import contextlib
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import cast

from axiscope.documents.runs import Device, Devices
from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.targets.backend import Backend

GROUP = "axiscope.targets"
HOST = "llvm"
# Listed here and not in pyproject.toml, so that a checkout works without being installed.
_BUILT_IN = {
    HOST: "axiscope.backends.llvm:LlvmBackend",
    "blas": "axiscope.backends.blas:BlasBackend",
    "cuda": "axiscope.backends.cuda:CudaBackend",
    "vulkan": "axiscope.backends.vulkan:VulkanBackend",
}


@cache
def registered() -> dict[str, EntryPoint]:
    others = {point.name: point for point in entry_points(group=GROUP) if point.name not in _BUILT_IN}
    return {name: EntryPoint(name, value, GROUP) for name, value in _BUILT_IN.items()} | dict(sorted(others.items()))


@cache
def backend_of(name: str) -> Backend:
    if name not in registered():
        offer = did_you_mean(name, registered()) or f" There are {', '.join(registered())}."
        raise AxiscopeError(f"There is no target `{name[:80]}`.{offer}")
    try:
        backend: Backend = registered()[name].load()()
    except Exception as error:  # another package's code
        raise AxiscopeError(f"The target `{name}` cannot be loaded: {type(error).__name__}: {error}") from error
    return backend


def backends_with_key(key: str) -> list[Backend]:
    """The back end of that name, or those that share a wider key such as `gpu`."""
    if key not in registered():
        sharing = []
        for name in registered():
            with contextlib.suppress(AxiscopeError):  # one that cannot be loaded says so when it is asked for
                sharing += [backend_of(name)] if key in backend_of(name).keys else []
        if sharing:
            return sharing
    return [backend_of(key)]


def attached_devices() -> Devices:
    """What is really there, and why each other target cannot run. This loads every driver."""
    found: Devices = {"devices": [], "unavailable": []}
    for name in registered():
        try:
            backend = backend_of(name)
            for number, device in enumerate(backend.attached()):
                target = f"{name}:{number}" if backend.has_own_memory else name
                found["devices"].append(cast(Device, {"target": target, **device}))
        except AxiscopeError as error:
            found["unavailable"].append({"target": name, "reason": error.message})
    return found
