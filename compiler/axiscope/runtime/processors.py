"""The hardware that one process has opened."""

from collections.abc import Callable

from axiscope.runtime.executable import Site
from axiscope.targets.backend import Accelerator, Device
from axiscope.targets.target import Target, processors_of


class Processors:
    """Maps sites onto the hardware. On `cuda:k`, the machine's nth worker gets GPU k + n, wrapping around."""

    def __init__(self, worker_of: Callable[[int], int], threads: int) -> None:
        self._worker_of, self._threads = worker_of, threads
        self._counts: dict[Target, int] = {}
        self.opened: dict[tuple[str, int], Device] = {}
        self.compiled: set[tuple[Device, str]] = set()  # several executors may share a kernel

    def key(self, site: Site) -> tuple[str, int]:
        """The kind and the number of the processor. One that is missing is refused."""
        target = site.target
        if target not in self._counts:
            self._counts[target] = len(processors_of(target))
        return target.kind, (target.index + self._worker_of(site.device)) % self._counts[target]

    def __getitem__(self, site: Site) -> Device:
        kind, number = key = self.key(site)
        if key not in self.opened:
            self.opened[key] = Target(kind).backend.open(number, self._threads)
        return self.opened[key]

    def accelerator(self, site: Site) -> Accelerator:
        device = self[site]
        assert isinstance(device, Accelerator)
        return device

    def close(self) -> None:
        self.compiled.clear()
        while self.opened:
            self.opened.popitem()[1].close()
