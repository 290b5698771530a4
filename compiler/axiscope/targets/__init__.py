"""Targets, the interface that every back end implements, and the choice of each op's target and implementation."""
