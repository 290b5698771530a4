"""Numbers and names as charts and the command line print them, which is as the page does."""

from collections.abc import Iterable, Sequence

BYTE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
TIME_UNITS = ("ns", "µs", "ms", "s")


def unit_for(value: float, step: int, units: Sequence[str]) -> tuple[int, str]:
    """The size and name of the largest unit that `value` reaches."""
    power = sum(value >= step**power for power in range(1, len(units)))
    return step**power, units[power]


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    size, name = unit_for(value, step, units)
    return f"{value / size:,.0f} {name}" if value >= 100 * size else f"{value / size:.3g} {name}"


def format_bytes(amount: float) -> str:
    return _scaled(amount, 1024, BYTE_UNITS)


def byte_size(amount: int) -> str:
    """With one more digit than `format_bytes`, for sentences in which two close sizes must differ."""
    size, name = unit_for(amount, 1024, BYTE_UNITS)
    return f"{amount / size:.4g} {name}"


def format_decimal(amount: float, unit: str) -> str:
    """In powers of ten, as hardware is sold."""
    return _scaled(amount, 1000, [prefix + unit for prefix in ("", "k", "M", "G", "T", "P", "E")])


def format_capacity(amount: float) -> str:
    """Both ways, since memory is sold in GB and counted in GiB."""
    return f"{format_bytes(amount)} ({format_decimal(amount, 'B')})"


def mesh_name(axes: Iterable[Sequence[object]]) -> str:
    return ", ".join(f"{name}={size}" for name, size in axes) or "1 device"


def format_seconds(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, TIME_UNITS)


def format_share(share: float) -> str:
    return "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}" if 0 < share < 0.1 else f"{share:,.0%}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 'es' if noun.endswith('x') else 's'}"


def shorten(text: str, length: int) -> str:
    """Keep the end, where dotted names differ."""
    return text if len(text) <= length else f"…{text[1 - length :]}"


def listing(items: Iterable[str]) -> str:
    """Each once, as in `a, b and c`."""
    *rest, last = dict.fromkeys(items) or [""]
    return f"{', '.join(rest)} and {last}" if rest else last
