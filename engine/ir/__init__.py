"""Kernel programs: the one IR that fusion emits and that `Builder` builds, and the tools that read it."""
