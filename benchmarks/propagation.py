"""The bytes that propagation sends, against the least that brute force finds: python benchmarks/propagation.py

`tests/least_bytes.py` has the method. A seed whose graph has too many plans is passed over.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from least_bytes import excesses

BOUNDS = (1, 1.1, 1.5, 2, 4)
SHOWN_SEEDS = 10

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=2000, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds")
    options = parser.parse_args()
    found = excesses(range(options.first, options.first + options.count))
    ratios = np.array(list(found.values()))
    print(f"{len(ratios)} graphs:", ", ".join(f"{np.mean(ratios <= most):.1%} within {most}×" for most in BOUNDS))
    worst = sorted(found, key=found.get, reverse=True)[:SHOWN_SEEDS]
    print("The worst seeds:", ", ".join(f"{seed} ({found[seed]:.2f}×)" for seed in worst))
