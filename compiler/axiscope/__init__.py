"""Axiscope: plan, explain, compile and run sharded tensor programs."""
