"""The ops of attention's backward pass, which compute its scores again and never store them."""

ATTENTION_BACKWARD = "nn.attention_backward"
STATISTICS, QUERIES, KEYS, VALUES = "statistics", "grad_queries", "grad_keys", "grad_values"
# A library's one backward kernel does five products to the forward kernel's two, and is handed the statistics.
# These are the shares of that which each op stands for, in forward passes.
PASSES = {STATISTICS: 0.0, QUERIES: 1.0, KEYS: 1.0, VALUES: 0.5}
USEFUL_SHARE = 0.8  # one of the five only makes the scores again
