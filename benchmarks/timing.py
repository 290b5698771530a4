"""Times rivals in alternation, so that a noisy machine slows them alike."""

import statistics
import time

PAUSE_SECONDS = 0.15  # lets the last rival's threads stop spinning


def race(rivals, rounds=9, burst_seconds=0.25):
    """The median time of one call of each function: of the medians of its bursts, one burst a round."""
    samples = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, function in rivals.items():
            time.sleep(PAUSE_SECONDS)
            function()
            times, end = [], time.perf_counter() + burst_seconds
            while time.perf_counter() < end or len(times) < 2:
                start = time.perf_counter()
                function()
                times.append(time.perf_counter() - start)
            samples[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in samples.items()}
