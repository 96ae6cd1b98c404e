"""Triton: its kernels run as Python, and issue PE commands. This is not the `triton` package, but stands in for it."""
