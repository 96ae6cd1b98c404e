"""With `--check`: the lanes of a value that are undefined, have wrapped or hold a new NaN, in any kernel language.

`codes` has the marks, `rules` and `spreading` pass them through ops, `unwritten`, `wraps` and `floats` begin and
explain them, and `sinks` makes a finding of one that has come to matter.
"""
