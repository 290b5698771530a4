"""The checks that every request meets: who asks, how often, and how much."""
