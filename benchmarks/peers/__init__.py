"""The same work as lwot does, in PyTorch and in JAX, with every advantage that we know of."""
