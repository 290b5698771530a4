"""Attention as one kernel with an online softmax, so that its scores never reach memory.

For each block of keys a task computes the scores of its queries, raises their running maxima, shrinks what it has
summed so far to match, and adds the block's weighted values. `running` and `skipping` serve all four lowerings:
`by_lanes` and `by_rows` on a CPU, and `by_threads` and `by_warps` on a GPU.

The same lowerings serve the backward pass. A gradient is a sum of values whose weights follow from one or two dot
products with no softmax, and the statistics are a softmax with no values.
"""
