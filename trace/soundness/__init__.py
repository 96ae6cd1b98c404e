"""Telling a trace that kprof wrote from a damaged or a forged one. `guard` says what is checked when."""
