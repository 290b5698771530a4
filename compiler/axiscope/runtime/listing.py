"""The kernels of a program, for reading and for timing."""

from axiscope.documents import runs
from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.runtime.assembly import implementations
from axiscope.runtime.bench import LONG_SECONDS, Bench, BusyError, Timed, duel, race, refuse_if_too_slow
from axiscope.runtime.executable import Executable, Launch
from axiscope.targets.backend import Kernel
from axiscope.targets.records import TUNED, delete_record
from axiscope.targets.space import Trace, trace_text
from axiscope.targets.target import Target

TIMED_SECONDS = 0.4
EDITED = "edited"


def distinct_kernels(executable: Executable) -> dict[str, list[Launch]]:
    """The launches of each kernel, under the name of the first tensor that it makes."""
    by_source: dict[tuple[str, str, str], list[Launch]] = {}
    for launch in executable.launches:
        op = launch.group.op if launch.offered else ""
        by_source.setdefault((str(launch.site.target), op, launch.call.kernel.source), []).append(launch)
    named: dict[str, list[Launch]] = {}
    for same in by_source.values():
        name = same[0].name
        while name in named:  # devices with uneven shares have kernels of their own
            name += f" (device {same[0].site.device})"
        named[name] = same
    return named


def list_kernels(executable: Executable) -> list[runs.Kernel]:
    kernels: list[runs.Kernel] = []
    for name, same in distinct_kernels(executable).items():
        first, target = same[0], same[0].site.target
        nodes = [step.node for step in first.group.steps]
        chosen = implementations(target, first.workload)[first.implementation] if first.offered else None
        trace = getattr(chosen, "trace", None)
        kernels.append(
            {
                "name": name,
                "target": str(target),
                "ops": [node.name for node in nodes],
                "tensors": list(dict.fromkeys(step.node.name for launch in same for step in launch.group.steps)),
                "lines": sorted({node.span.line for node in nodes if node.span}),
                "op": first.group.op,
                "key": target.keys[0],
                "implementation": first.implementation,
                "implementations": list(first.offered),
                "launches": len(same),
                "trace": list(map(list, trace)) if trace is not None else None,
                "code": _code(target, first.call.kernel) | ({"schedule": trace_text(trace)} if trace else {}),
            }
        )
    return kernels


def time_kernel(executable: Executable, name: str, edited: Trace | None = None) -> list[runs.Timing]:
    """The median time of each implementation that suits a kernel, or of the chosen one and an edited schedule.

    A tuning record that proves slower than the default is deleted.
    """
    kernels = distinct_kernels(executable)
    if name not in kernels:
        raise AxiscopeError(f"There is no kernel `{name[:200]}`.{did_you_mean(name, kernels)}")
    launch = kernels[name][0]
    target, workload = launch.site.target, launch.workload
    rivals = implementations(target, workload)
    if edited is not None:
        rivals = {launch.implementation: rivals[launch.implementation], EDITED: target.backend.replay(workload, edited)}
    rows: dict[str, runs.Timing] = {each: {"implementation": each, "seconds": None, "error": None} for each in rivals}
    with Bench(target, workload) as bench:
        compiled = {}
        for each, schedule in rivals.items():
            try:
                refuse_if_too_slow(workload, schedule)
                compiled[each] = bench.compile(schedule)
            except AxiscopeError as error:
                rows[each]["error"] = error.message
        medians = dict(zip(compiled, _medians(list(compiled.values())), strict=True))
        for each, seconds in medians.items():
            rows[each]["seconds"] = seconds
        if compiled.keys() >= {EDITED, launch.implementation}:
            rows[EDITED]["code"] = _code(target, target.backend.kernels(rivals[EDITED])[-1])
            if not bench.agree(compiled[EDITED], compiled[launch.implementation]):
                rows[EDITED]["seconds"] = None
                rows[EDITED]["error"] = f"Its numbers differ from those of `{launch.implementation}`."
        default = next((each for each in launch.offered if each != TUNED), TUNED)
        is_behind = compiled.keys() >= {TUNED, default} and medians[TUNED] > medians[default]
        if is_behind and _always_loses(compiled[TUNED], compiled[default]):
            delete_record(target, workload)
            rows[TUNED]["error"] = f"It lost to `{default}` in every race, so its tuning record was deleted."
    return list(rows.values())


def _medians(rivals: list[Timed]) -> list[float]:
    """Slow kernels too get a few rounds, or one hiccup would name the wrong fastest. The slowest get only one."""
    first = race(rivals, 0)
    return race(rivals, TIMED_SECONDS, least_rounds=3) if sum(first) < LONG_SECONDS else first


def _always_loses(tuned: Timed, default: Timed) -> bool:
    try:
        return min(duel(tuned, default)) > 1
    except BusyError:
        return False


def _code(target: Target, kernel: Kernel) -> dict[str, str]:
    return dict.fromkeys(("loops", "schedule", "llvm", "asm"), "") | target.backend.listing(kernel)
