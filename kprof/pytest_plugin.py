"""The `kprof` fixture for pytest."""
