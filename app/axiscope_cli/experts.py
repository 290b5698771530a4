"""Which devices hold which experts, and how many tokens the experts got in a run."""

from rich.console import Console

from axiscope.documents.plans import Experts
from axiscope.documents.runs import ExpertLoad
from axiscope.system.wording import byte_size
from axiscope_cli.terminal import print_table

MOST_ROWS, MOST_DEVICES = 16, 8


def print_experts(console: Console, experts: Experts) -> None:
    console.print(f"Each token meets {experts['chosen']} of a layer's {experts['count']} experts.")
    rows = [
        (
            ", ".join(f"{start}–{stop - 1}" if stop > start + 1 else str(start) for start, stop in group["experts"]),
            ", ".join(map(str, group["devices"][:MOST_DEVICES])) + ", …" * (len(group["devices"]) > MOST_DEVICES),
            byte_size(group["local_bytes"]),
        )
        for group in experts["groups"]
    ]
    print_table(console, ("Experts", "On devices", "Weights on each"), rows[:MOST_ROWS])
    if len(rows) > MOST_ROWS:
        console.print(f"--json has all {len(rows):,} groups.")


def print_expert_loads(console: Console, loads: list[ExpertLoad]) -> None:
    rows = [
        (load["tensor"], f"{min(load['tokens']):,} to {max(load['tokens']):,}", f"{load['imbalance']:.2f}")
        for load in loads
    ]
    print_table(console, ("Routing", "Tokens for an expert", "Imbalance"), rows)
