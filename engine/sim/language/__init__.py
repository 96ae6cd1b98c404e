"""The tile language: what a `@kprof.kernel` function is written in."""
