"""The graph IR, index forms, and the types that say where a tensor lives."""
