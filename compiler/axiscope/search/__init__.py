"""Finds the fastest placements that fit in memory, and says them as a few rules."""
